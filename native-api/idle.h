/* SPACE's idle policies, as the engine's (engine/activity.h). */
#pragma once

#include "native-api/shape.h"

/* The members of an "auto_lifecycle". */
extern const struct field idle_fields[];

/* These take JSON of the right shape, and fail with -EINVAL. NULL stands for the default policy. */
int idle_read(json_t *policy, json_t **ret, struct error *err);
/* From a create's "auto_lifecycle", or its "idle_timeout" and "idle_action". */
int idle_read_create(const json_t *body, json_t **ret, struct error *err);
int idle_read_delay(const char *field, const char *text, int64_t *ret, struct error *err);

/* As an "auto_lifecycle". The policy may be NULL. */
json_t *idle_render(const json_t *idle);
