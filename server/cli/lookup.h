/* From what a person calls a thing to its id. */
#pragma once

#include "server/cli/client.h"

/* The one item whose member `naming` is that word; or else whose id, in either API's form, begins or ends with it. What
 * it returns belongs to `items`. Fails with -ENOENT or -ENOTUNIQ. */
int lookup_among(const json_t *items, const char *noun, const char *naming, const char *word, json_t **ret,
                 struct error *err);
/* Returns the 32 digits. A whole id is taken on trust. */
int lookup_sandbox(struct client *client, const char *word, char ret[static ID_SIZE], struct error *err);
/* The native path of a sandbox, and then `rest`. */
char *sandbox_path(const char *id, const char *rest);
