/* The wire forms of states, ids, durations and variables. */
#pragma once

#include "common/json.h"
#include "engine/record.h"

#define PUBLIC_ID_SIZE 48

const char *public_state(const struct sandbox_record *sandbox);

/* A prefix such as "sbx_", or none, and the id as a hyphenated UUID. */
char *public_id(const char *prefix, const char *id, char text[static PUBLIC_ID_SIZE]);
json_t *json_id(const char *prefix, const char *id);
/* Fails with -EINVAL. */
int public_id_parse(const char *prefix, const char *text, char ret[static ID_SIZE], struct error *err);

/* "30s", "1.5m", "2h" or "7d", rounded up to milliseconds. Fails with -EINVAL, naming the field. */
int duration_parse(const char *field, const char *text, int64_t *ret, struct error *err);
json_t *json_duration(int64_t duration);
/* Null for 0. */
json_t *json_time_or_null(int64_t time);

/* The limits on a string map of variables, which may be NULL. Fails with -EINVAL. */
int variables_check(json_t *variables, struct error *err);
