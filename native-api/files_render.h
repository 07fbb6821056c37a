/* envd's replies to the file verbs (envd/protocol.h), as this API's. Each is built anew from values that have been
 * checked, so a guest cannot make the server say what the API's schema does not allow. */
#pragma once

#include "common/json.h"

/* `asked` is the request's body, and `reply` only a view. Fails with -EAGAIN if the reply makes no sense. */
typedef int file_renderer(const json_t *asked, struct buf reply, json_t **ret, struct error *err);

file_renderer files_render_stat, files_render_list, files_render_write, files_render_batch, files_render_ok;
file_renderer files_render_monitoring, files_render_modified;

/* Reads a reply whose status is not 200, and fails with the errno that reply_error() needs; or with -EKEYREJECTED for
 * an unknown user. */
int files_read_failure(int status, struct buf reply, struct error *err);
int files_refuse_reply(struct error *err);

bool files_cursor_valid(const char *cursor);
/* Of what padded base64 stands for. */
size_t files_data_size(const json_t *data);
