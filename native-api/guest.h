/* One request to a sandbox's envd on behalf of a client, and its whole reply. */
#pragma once

#include "native-api/request.h"

/* The reply is the guest's, so nothing in it can be trusted. This must answer, or fail as a handler does. */
typedef int guest_handler(struct request *request, int status, const struct buf *reply, struct error *err);

/* Posts JSON to a path, and takes the JSON. It first waits for the sandbox to run, as engine_use() does. If it does
 * not, or envd gives no whole reply of at most `reply_max` bytes, the request is answered with the reason; so is one
 * for a path that the sandbox's envd is too old to have. It leaves the request's `data` alone. */
void guest_call(struct request *request, const char *path, json_t *body, size_t reply_max, guest_handler *on_reply);
