/* Conveniences over jansson, and field readers whose errors name the field. */
#pragma once

#include <jansson.h>

#include "common/buf.h"
#include "common/error.h"

DEFINE_CLEANUP(json_t *, json_decref)
#define cleanup_json CLEANUP(json_decref)

/* Parsed, a value can take 250 bytes however short its text. Returns whether a text may hold more than that many. */
bool json_has_more_values(const char *text, size_t size, size_t limit);

/* Parses an object. No text at all counts as {}. */
int json_parse_object(const char *text, size_t size, json_t **ret, struct error *err);
void json_write(struct buf *out, const json_t *value);

/* A string from bytes that need not be UTF-8, such as a file name. */
json_t *json_text(const char *text);
json_t *json_text_sized(const char *text, size_t size);
json_t *json_time(int64_t time);

/* The member if it is a string, else NULL. */
const char *json_get_string(const json_t *object, const char *key);

/* Whether it is that string, or another value that is written so. It may be NULL. */
bool json_reads_as(const json_t *value, const char *text);

/* Fails with -EINVAL if a member that is not null is not among these words. The error names it, after `path`. */
int json_refuse_others(json_t *object, const char *path, const char *served, struct error *err);

/* Each reader returns 1 and sets *ret; or returns 0 and leaves it, if the member is absent or null; or fails with
 * -EINVAL. What it hands out belongs to `object`. */
int json_read_string(const json_t *object, const char *key, const char **ret, struct error *err);
int json_read_bool(const json_t *object, const char *key, bool *ret, struct error *err);
int json_read_int(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *ret, struct error *err);
int json_read_object(const json_t *object, const char *key, json_t **ret, struct error *err);
int json_read_string_map(const json_t *object, const char *key, json_t **ret, struct error *err);
int json_read_string_array(const json_t *object, const char *key, json_t **ret, struct error *err);
/* A string map whose keys can name environment variables. */
int json_read_variables(const json_t *object, const char *key, json_t **ret, struct error *err);
