/* What the backends that speak JSON over HTTP share. Any thread. */
#pragma once

#include "common/json.h"
#include "engine/web.h"

/* A member of the backend's section, or else the variable that its own tools read. NULL if neither is set. */
const char *remote_setting(const json_t *section, const char *key, const char *variable);

/* Completes and sends the request that `curl` holds. Returns the status, and the body if that is JSON; or -EAGAIN.
 * Redirects are not followed, since the credentials would go with them. */
int remote_call(CURL *curl, const char *url, struct curl_slist *headers, int64_t deadline, json_t **ret_body,
                struct error *err);
/* Copies a member that must be a string. */
int remote_field(const json_t *object, const char *field, char **ret, struct error *err);
