/* Fills in placeholders, in whichever way the text around them escapes things. */
#pragma once

#include "common/http/reader.h"
#include "common/json.h"

enum syntax {
    SYNTAX_NONE,
    SYNTAX_RAW,
    SYNTAX_FORM,
    SYNTAX_JSON
};

struct swap_text {
    const char *data;
    size_t size;
    enum syntax syntax;
};

/* Of a request's body. */
enum syntax swap_syntax(const struct http_head *head);

/* `wanted` has placeholders as its keys. Adds those that the text has to the keys of `found`. */
void swap_find(struct swap_text text, json_t *wanted, json_t *found);
/* Appends the text with those replaced by their `values`, which are not searched in turn. Fails with -EFBIG once `out`
 * is over the limit. */
int swap_fill(struct swap_text text, json_t *wanted, const json_t *values, size_t limit, struct buf *out);
