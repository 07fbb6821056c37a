#include "egress/gateway/rewrite.h"

#include <strings.h>

#include "egress/placeholder.h"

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

/* Only credentials: servers repeat other headers, such as Origin, in their replies. And only the first of a name. */
static bool is_swappable(const struct rewrite *rewrite, const struct http_head *head, const struct http_header *header)
{
    const char *name;
    json_t *value;
    json_object_foreach(rewrite->templates, name, value)
        if (strcasecmp(name, header->name) == 0)
            return false;
    return strstr(header->value, "${") && http_header(head, header->name) == header->value &&
           (strcasecmp(header->name, "Authorization") == 0 || strcasestr(header->name, "key") ||
            strcasestr(header->name, "token"));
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
    for (size_t i = 0; i < head->header_count; i++)
        if (is_swappable(rewrite, head, &head->headers[i]))
            swap_find(raw(head->headers[i].value), rewrite->swaps, found);
    swap_find(body_of(rewrite), rewrite->swaps, found);
    json_object_foreach(found, name, value)
        json_array_append_new(list, json_string(name));
    return list;
}

static int add_header(struct rewrite *rewrite, const char *name, const char *text, json_t *wanted, const json_t *values,
                      struct error *err)
{
    cleanup_buf struct buf filled = {0};
    if (swap_fill(raw(text), wanted, values, HEADER_MAX, &filled) < 0)
        return error_say(err, EFBIG, "the header '%.100s' would be too long", name);
    if (!header_value_valid(buf_string(&filled)))
        return error_say(err, EINVAL, "the secret for the header '%.100s' has a control character", name);
    strv_push(&rewrite->strings, xstrdup(name));
    strv_push(&rewrite->strings, buf_take_string(&filled));
    return 0;
}

int rewrite_fill(struct rewrite *rewrite, const struct http_head *head, json_t *values, struct error *err)
{
    int r = 0;
    const char *name;
    json_t *value;
    json_object_foreach(rewrite->templates, name, value)
        if (r >= 0)
            r = add_header(rewrite, name, json_string_value(value), values, values, err);
    for (const struct http_header *header = head->headers; r >= 0 && header < head->headers + head->header_count;
         header++)
        if (json_object_size(rewrite->swaps) > 0 && is_swappable(rewrite, head, header))
            r = add_header(rewrite, header->name, header->value, rewrite->swaps, values, err);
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
