/* Base64, hex and URL encodings. They are written here because envd links no crypto library. */
#pragma once

#include "common/buf.h"

void base64_encode(struct buf *out, const void *data, size_t size);
/* Takes the standard and the URL alphabet, padded or not, as proto JSON asks. */
int base64_decode(struct buf *out, const char *text, size_t size);

/* Writes 2 * size lowercase digits and a NUL. */
char *hex_encode(char *text, const void *data, size_t size);
/* Fills an array with random digits and a NUL. */
char *hex_random(char *text, size_t array_size);
bool hex_valid(const char *text, size_t digits);

/* Escapes all but letters, digits and "-._~". */
void url_encode(struct buf *out, const char *text);
/* Returns an allocated string, or NULL for a broken escape or an escaped NUL. In a `form`, "+" is a space. */
char *url_decode(const char *text, size_t size, bool form);

/* Splits "a=1&b=2" into the strv {"a", "1", "b", "2"}. */
int query_parse(const char *query, char ***ret);
/* The first value of that name, or NULL. */
const char *query_get(char *const *query, const char *name);

/* Replaces whatever is not UTF-8 with U+FFFD. */
void utf8_repair(struct buf *out, const char *text, size_t size);
