#include "egress/gateway/rewrite.h"

#include <strings.h>

#include "common/encoding.h"
#include "egress/placeholder.h"

#define BASIC "Basic "
#define HEADER_MAX KIB(128)
#define FILLED_BODY_MAX MIB(2)

void rewrite_begin(struct rewrite *rewrite, const struct rules *rules, const struct rule_request *request,
                   const struct http_head *head)
{
    *rewrite = (struct rewrite){.templates = json_object(), .swaps = json_object()};
    rules_apply(rules, request, rewrite->templates, rewrite->swaps);
    if (json_object_size(rewrite->swaps) > 0 && head->length <= REWRITE_BODY_MAX)
        rewrite->syntax = swap_syntax(head);
}

static struct swap_text raw(const char *text)
{
    return (struct swap_text){text, strlen(text), SYNTAX_RAW};
}

static struct swap_text body_of(const struct rewrite *rewrite)
{
    return (struct swap_text){buf_data(&rewrite->body), rewrite->body.size, rewrite->syntax};
}

/* Only credentials: servers repeat other headers, such as Origin, in their replies. */
static bool is_credential(const char *name)
{
    return strcasecmp(name, "Authorization") == 0 ||
           ((strcasestr(name, "key") || strcasestr(name, "token")) && !strcasestr(name, "idempotency") &&
            strncasecmp(name, "Sec-", 4) != 0);
}

/* Returns the text to swap in, decoded if it is a Basic login; or NULL if there is nothing to swap. */
static char *swappable_text(const struct rewrite *rewrite, const struct http_head *head,
                            const struct http_header *header)
{
    const char *name, *login = startswith(header->value, BASIC);
    json_t *value;
    if (json_object_size(rewrite->swaps) == 0 || !is_credential(header->name) ||
        http_header(head, header->name) != header->value)
        return NULL;
    json_object_foreach(rewrite->templates, name, value)
        if (strcasecmp(name, header->name) == 0)
            return NULL;
    cleanup_buf struct buf text = {0};
    if (!login)
        buf_puts(&text, header->value);
    else if (base64_decode(&text, login, strlen(login)) < 0)
        return NULL;
    return strstr(buf_string(&text), PLACEHOLDER_START) ? buf_take_string(&text) : NULL;
}

json_t *rewrite_needs(const struct rewrite *rewrite, const struct http_head *head)
{
    cleanup_json json_t *found = json_object();
    const char *name;
    json_t *value, *list = json_array();
    json_object_foreach(rewrite->templates, name, value) {
        size_t size;
        for (const char *at = json_string_value(value); (at = placeholder_find(at, &size)); at += size)
            json_object_setn_new(found, at, size, json_true());
    }
    for (size_t i = 0; i < head->header_count; i++) {
        cleanup_free char *text = swappable_text(rewrite, head, &head->headers[i]);
        swap_find(raw(text ?: ""), rewrite->swaps, found);
    }
    swap_find(body_of(rewrite), rewrite->swaps, found);
    json_object_foreach(found, name, value)
        json_array_append_new(list, json_string(name));
    return list;
}

static int add_header(struct rewrite *rewrite, const char *name, const char *text, bool basic, json_t *wanted,
                      const json_t *values, struct error *err)
{
    cleanup_buf struct buf filled = {0};
    if (swap_fill(raw(text), wanted, values, HEADER_MAX, &filled) < 0)
        return error_say(err, EFBIG, "the header '%.100s' would be too long", name);
    if (!header_value_valid(buf_string(&filled)))
        return error_say(err, EINVAL,
                         "the secret for the header '%.100s' has a control character, such as a final newline", name);
    strv_push(&rewrite->strings, xstrdup(name));
    cleanup_buf struct buf login = {0};
    if (basic) {
        buf_puts(&login, BASIC);
        base64_encode(&login, buf_data(&filled), filled.size);
    }
    strv_push(&rewrite->strings, buf_take_string(basic ? &login : &filled));
    return 0;
}

int rewrite_fill(struct rewrite *rewrite, const struct http_head *head, json_t *values, struct error *err)
{
    int r = 0;
    const char *name;
    json_t *value;
    json_object_foreach(rewrite->templates, name, value)
        if (r >= 0)
            r = add_header(rewrite, name, json_string_value(value), false, values, values, err);
    for (const struct http_header *header = head->headers; r >= 0 && header < head->headers + head->header_count;
         header++) {
        cleanup_free char *text = swappable_text(rewrite, head, header);
        if (text)
            r = add_header(rewrite, header->name, text, startswith(header->value, BASIC), rewrite->swaps, values, err);
    }
    if (r < 0)
        return r;

    size_t count = strv_length(rewrite->strings) / 2;
    rewrite->headers = xzalloc((count + 1) * sizeof(*rewrite->headers));
    for (size_t i = 0; i < count; i++)
        rewrite->headers[i] = (struct http_header){rewrite->strings[2 * i], rewrite->strings[2 * i + 1]};
    struct buf filled = {0};
    r = swap_fill(body_of(rewrite), rewrite->swaps, values, FILLED_BODY_MAX, &filled);
    buf_done(&rewrite->body);
    rewrite->body = filled;
    return r < 0 ? error_say(err, r, "the body would be too large") : 0;
}

void rewrite_done(struct rewrite *rewrite)
{
    json_decref(rewrite->templates);
    json_decref(rewrite->swaps);
    explicit_bzero(buf_data(&rewrite->body), rewrite->body.size);
    for (char **string = rewrite->strings; string && *string; string++)
        explicit_bzero(*string, strlen(*string));
    buf_done(&rewrite->body);
    strv_free(rewrite->strings);
    free(rewrite->headers);
    *rewrite = (struct rewrite){0};
}
