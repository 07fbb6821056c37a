#include "egress/rules.h"

#include <strings.h>

#include "common/http/relay.h"
#include "egress/placeholder.h"

#define PATH_SIZE_MAX 2048
#define TOKEN_CHARACTERS "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct rule {
    struct target host;
    const char *path_prefix;
    json_t *methods, *headers, *swap;
};

bool header_value_valid(const char *value)
{
    for (; *value; value++)
        if (((unsigned char)*value < ' ' && *value != '\t') || *value == 0x7f)
            return false;
    return true;
}

/* Servers differ on what any other path means, so a prefix would be no limit. */
static bool path_is_plain(const char *path)
{
    if (path[0] != '/' || strlen(path) > PATH_SIZE_MAX || strpbrk(path, "\\?#%") || strstr(path, "//"))
        return false;
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        size_t dots = strspn(slash + 1, ".");
        if ((dots == 1 || dots == 2) && strchr("/;", slash[1 + dots]))
            return false;
    }
    return true;
}

static int check_placeholders(const char *text, const json_t *tokens, struct error *err)
{
    size_t size;
    for (const char *at = text; (at = strstr(at, PLACEHOLDER_START)); at += size) {
        if (placeholder_find(at, &size) != at)
            return error_say(err, EINVAL,
                             "a placeholder must be " PLACEHOLDER_SECRET "NAME} or " PLACEHOLDER_TOKEN "NAME}");
        cleanup_free char *placeholder = xstrndup(at, size), *token = placeholder_name(placeholder, PLACEHOLDER_TOKEN);
        if (token && !json_object_get(tokens, token))
            return error_say(err, EINVAL, "the sandbox has no identity token '%.100s'", token);
    }
    return 0;
}

static bool has_header(json_t *headers, const char *name, const char *before)
{
    const char *other;
    json_t *value;
    json_object_foreach(headers, other, value) {
        if (other == before)
            break;
        if (strcasecmp(other, name) == 0)
            return true;
    }
    return false;
}

static int check_rule(const struct rule *rule, const json_t *tokens, struct error *err)
{
    if (isempty(rule->host.name))
        return error_say(err, EINVAL, "it needs a domain, or a wildcard such as *.example.com");
    if (rule->path_prefix && !path_is_plain(rule->path_prefix))
        return error_say(err, EINVAL, "'%.100s' is not a plain path", rule->path_prefix);
    const char *name;
    json_t *value;
    json_object_foreach(rule->headers, name, value) {
        const char *text = json_string_value(value);
        if (isempty(name) || name[strspn(name, TOKEN_CHARACTERS)])
            return error_say(err, EINVAL, "'%.100s' is not a header's name", name);
        if (http_is_hop_header(name) || strcasecmp(name, "Host") == 0)
            return error_say(err, EINVAL, "the header '%s' cannot be set", name);
        if (has_header(rule->headers, name, name))
            return error_say(err, EINVAL, "the header '%.100s' is set twice", name);
        if (!text || !header_value_valid(text))
            return error_say(err, EINVAL, "the header '%.100s' must be text with no control characters", name);
        if (check_placeholders(text, tokens, err) < 0)
            return -EINVAL;
    }
    size_t i, size;
    json_array_foreach(rule->swap, i, value) {
        const char *text = json_string_value(value) ?: "";
        if (placeholder_find(text, &size) != text || text[size])
            return error_say(err, EINVAL, "only placeholders such as " PLACEHOLDER_SECRET "name} can be swapped");
        if (check_placeholders(text, tokens, err) < 0)
            return -EINVAL;
    }
    return 0;
}

int rules_parse(const json_t *source, const json_t *tokens, struct rules *ret, struct error *err)
{
    *ret = (struct rules){xzalloc(json_array_size(source) * sizeof(struct rule)), json_array_size(source)};
    for (size_t i = 0; i < ret->count; i++) {
        const json_t *given = json_array_get(source, i);
        const char *host = json_get_string(given, "host") ?: "";
        struct rule *rule = &ret->items[i];
        *rule = (struct rule){
            .path_prefix = json_get_string(given, "path_prefix"),
            .methods = json_object_get(given, "methods"),
            .headers = json_object_get(given, "headers"),
            .swap = json_object_get(given, "swap"),
        };
        if (target_parse(host, &rule->host, err) < 0 || check_rule(rule, tokens, err) < 0) {
            rules_done(ret);
            return error_wrap(err, -EINVAL, "the rule for '%.130s'", host);
        }
    }
    return 0;
}

void rules_done(struct rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        target_done(&rules->items[i].host);
    free(rules->items);
    *rules = (struct rules){0};
}

/* 0 if it does not match. A name is longer than any wildcard over it. */
static size_t specificity(const struct rule *rule, const struct rule_request *request)
{
    bool matches = target_has_name(&rule->host, request->host) && target_has_port(&rule->host, request->port) &&
                   (rule->host.kind == TARGET_NAME || !request->to_sandbox);
    return matches ? strlen(rule->host.name) : 0;
}

/* Walks the rules that apply to a host. Start with NULL. */
static const struct rule *next_for(const struct rules *rules, const struct rule *previous,
                                   const struct rule_request *request)
{
    size_t best = 1;
    for (size_t i = 0; i < rules->count; i++)
        best = MAX(best, specificity(&rules->items[i], request));
    for (size_t i = previous ? (size_t)(previous - rules->items) + 1 : 0; i < rules->count; i++)
        if (specificity(&rules->items[i], request) == best)
            return &rules->items[i];
    return NULL;
}

bool rules_cover(const struct rules *rules, const char *host, uint16_t port)
{
    return next_for(rules, NULL, &(struct rule_request){.host = host, .port = port});
}

static bool array_has(const json_t *array, const char *text)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (streq(json_string_value(json_array_get(array, i)), text))
            return true;
    return false;
}

bool rules_grant(const struct rules *rules, const struct rule_request *request, const char *placeholder)
{
    for (const struct rule *rule = NULL; (rule = next_for(rules, rule, request));) {
        const char *name;
        json_t *value;
        json_object_foreach(rule->headers, name, value)
            if (strstr(json_string_value(value), placeholder))
                return true;
        if (array_has(rule->swap, placeholder))
            return true;
    }
    return false;
}

static bool has_prefix(const char *path, const char *prefix)
{
    const char *rest = startswith(path, prefix);
    return rest && path_is_plain(path) && (rest[-1] == '/' || strchr("/", *rest));
}

void rules_apply(const struct rules *rules, const struct rule_request *request, json_t *headers, json_t *swaps)
{
    for (const struct rule *rule = NULL; (rule = next_for(rules, rule, request));) {
        if ((rule->methods && !array_has(rule->methods, request->method)) ||
            (rule->path_prefix && !has_prefix(request->path, rule->path_prefix)))
            continue;
        const char *name;
        json_t *value;
        json_object_foreach(rule->headers, name, value)
            if (!has_header(headers, name, NULL))
                json_object_set(headers, name, value);
        size_t i;
        json_array_foreach(rule->swap, i, value)
            json_object_set_new(swaps, json_string_value(value), json_true());
    }
}
