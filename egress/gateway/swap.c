#include "egress/gateway/swap.h"

#include <ctype.h>
#include <strings.h>

#include "common/encoding.h"
#include "egress/placeholder.h"

#define PLACEHOLDER_MAX 1100

enum syntax swap_syntax(const struct http_head *head)
{
    const char *type = http_header(head, "Content-Type") ?: "";
    size_t size = strcspn(type, "; \t");
    if (head->length == 0 || http_header(head, "Content-Encoding"))
        return SYNTAX_NONE;
    if (http_has_type(head, "application/json") || (size > 5 && strncasecmp(type + size - 5, "+json", 5) == 0))
        return SYNTAX_JSON;
    if (http_has_type(head, "application/x-www-form-urlencoded"))
        return SYNTAX_FORM;
    if (http_has_type(head, "text/plain"))
        return SYNTAX_JSON; /* What fetch() calls a string, which from a login page is JSON. */
    return http_has_type(head, "multipart/form-data") ? SYNTAX_RAW : SYNTAX_NONE;
}

/* Reads one character of the text, as itself or escaped. Returns how many bytes it took. */
static size_t next_character(const struct swap_text *text, size_t at, int *ret)
{
    const char *here = text->data + at, *escape = text->syntax == SYNTAX_FORM ? "%" : "\\u00";
    size_t left = text->size - at, size = strlen(escape) + 2;
    *ret = (unsigned char)*here;
    if (text->syntax == SYNTAX_RAW || *here != *escape)
        return 1;
    if (left >= size && memcmp(here, escape, size - 2) == 0 && isxdigit((unsigned char)here[size - 2]) &&
        isxdigit((unsigned char)here[size - 1])) {
        *ret = (int)strtol((char[]){here[size - 2], here[size - 1], '\0'}, NULL, 16);
        return size;
    }
    *ret = -1;
    return text->syntax == SYNTAX_JSON && left > 1 ? 2 : 1;
}

/* Returns the placeholder that begins there, or NULL. Either way *ret_size says how far to move on. It reads no further
 * than the next brace, so a whole text is read at most twice. */
static const char *match_at(const struct swap_text *text, size_t at, json_t *wanted, size_t *ret_size)
{
    char found[PLACEHOLDER_MAX];
    size_t size = 0, start = strlen(PLACEHOLDER_START);
    int character;
    *ret_size = next_character(text, at, &character);
    for (size_t end = at; end < text->size && size < sizeof(found) - 1;) {
        end += next_character(text, end, &character);
        if (size < start ? character != PLACEHOLDER_START[size] : character <= 0 || character == '{')
            break;
        found[size++] = (char)character;
        if (character != '}')
            continue;
        found[size] = '\0';
        void *entry = json_object_iter_at(wanted, found);
        if (entry)
            *ret_size = end - at;
        return json_object_iter_key(entry);
    }
    return NULL;
}

void swap_find(struct swap_text text, json_t *wanted, json_t *found)
{
    for (size_t at = 0, size; at < text.size; at += size) {
        const char *placeholder = match_at(&text, at, wanted, &size);
        if (placeholder)
            json_object_set_new(found, placeholder, json_true());
    }
}

static void put_value(struct buf *out, enum syntax syntax, const json_t *value)
{
    cleanup_free char *quoted = syntax == SYNTAX_JSON ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
    if (quoted)
        buf_append(out, quoted + 1, strlen(quoted) - 2);
    else if (syntax == SYNTAX_FORM)
        url_encode(out, json_string_value(value));
    else
        buf_puts(out, json_string_value(value));
}

int swap_fill(struct swap_text text, json_t *wanted, const json_t *values, size_t limit, struct buf *out)
{
    for (size_t at = 0, size; at < text.size && out->size <= limit; at += size) {
        const char *placeholder = match_at(&text, at, wanted, &size);
        const json_t *value = placeholder ? json_object_get(values, placeholder) : NULL;
        if (json_is_string(value))
            put_value(out, text.syntax, value);
        else
            buf_append(out, text.data + at, size);
    }
    return out->size > limit ? -EFBIG : 0;
}
