/* Requests to one Firecracker's API. They block until a monotonic deadline. */
#pragma once

#include "firecracker/jail.h"

/* Takes the body, which may be NULL, as may `ret_reply`. It waits for a Firecracker that is still starting. */
int api_call(const struct jail *jail, const char *method, const char *path, json_t *body, json_t **ret_reply,
             int64_t deadline, struct error *err);
