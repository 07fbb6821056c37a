/* The SDKs can send nothing but headers in a rule, so swapping is asked for by one that is never sent on. Its value is
 * placeholders, and perhaps one path to keep it to, with spaces between. */
#include "e2b-compat/transforms.h"

#include <ctype.h>
#include <strings.h>

#include "engine/secret/secrets.h"

#define SWAP_HEADER "Alcove-Swap"
#define DOMAINS_MAX 10
#define DOMAIN_SIZE_MAX 128
#define HEADERS_MAX 20
#define NAME_SIZE_MAX 64
#define VALUE_SIZE_MAX 2048
#define SECRETS_MAX 32

static int read_swap(const char *host, const char *text, json_t *rules, struct error *err)
{
    json_t *swap = json_array(), *rule = json_pack("{s:s, s:o}", "host", host, "swap", swap);
    json_array_append_new(rules, rule);
    cleanup_free char *words = xstrdup(text);
    for (char *rest = words, *word; (word = strsep(&rest, " ,"));) {
        if (word[0] == '/' && !json_object_get(rule, "path_prefix"))
            json_object_set_new(rule, "path_prefix", json_string(word));
        else if (!isempty(word))
            json_array_append_new(swap, json_string(word));
    }
    return json_array_size(swap) > 0 ? 0 : error_say(err, EINVAL, SWAP_HEADER " needs a placeholder");
}

static int read_headers(const char *host, json_t *given, json_t *rules, struct error *err)
{
    if (json_object_size(given) > HEADERS_MAX)
        return error_say(err, EINVAL, "it may have at most %d headers", HEADERS_MAX);
    json_t *headers = json_object(), *value;
    json_array_append_new(rules, json_pack("{s:s, s:o}", "host", host, "headers", headers));
    cleanup_json json_t *secrets = json_object();
    const char *name;
    json_object_foreach(given, name, value) {
        if (strlen(name) > NAME_SIZE_MAX || json_string_length(value) > VALUE_SIZE_MAX)
            return error_say(err, EINVAL, "the header '%.64s' may have a name of %d bytes and a value of %d", name,
                             NAME_SIZE_MAX, VALUE_SIZE_MAX);
        if (strstr(json_string_value(value), SECRET_BY_ID))
            return error_say(err, EINVAL, "a placeholder needs the secret's name, not its id");
        size_t size;
        for (const char *at = json_string_value(value); (at = placeholder_find(at, &size)); at += size)
            json_object_setn_new(secrets, at, size, json_true());
        if (strcasecmp(name, SWAP_HEADER) != 0)
            json_object_set(headers, name, value);
        else if (read_swap(host, json_string_value(value), rules, err) < 0)
            return -EINVAL;
    }
    return json_object_size(secrets) > SECRETS_MAX
               ? error_say(err, EINVAL, "it may use at most %d secrets", SECRETS_MAX)
               : 0;
}

static int read_domain(const char *host, json_t *list, json_t *rules, struct error *err)
{
    json_t *rule = json_array_get(list, 0), *transform = NULL, *headers = NULL;
    if (strlen(host) > DOMAIN_SIZE_MAX)
        return error_say(err, EINVAL, "its domain may have at most %d characters", DOMAIN_SIZE_MAX);
    if (!json_is_array(list) || json_array_size(list) > 1 || (rule && !json_is_object(rule)))
        return error_say(err, EINVAL, "it must be a list of at most one object");
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (streq(json_get_string(json_array_get(rules, i), "host"), host))
            return error_say(err, EINVAL, "it is given twice");
    if (json_refuse_others(rule, "", "transform", err) < 0 ||
        json_read_object(rule, "transform", &transform, err) < 0 ||
        json_refuse_others(transform, "transform.", "headers", err) < 0 ||
        json_read_string_map(transform, "headers", &headers, err) < 0)
        return -EINVAL;
    return read_headers(host, headers, rules, err);
}

int transforms_read(json_t *given, json_t *rules, struct error *err)
{
    if (json_object_size(given) > DOMAINS_MAX)
        return error_say(err, EINVAL, "'rules' may have at most %d domains", DOMAINS_MAX);
    const char *key;
    json_t *list;
    json_object_foreach(given, key, list) {
        cleanup_free char *host = xstrdup(key);
        for (char *c = host; *c; c++)
            *c = (char)tolower((unsigned char)*c);
        if (read_domain(host, list, rules, err) < 0)
            return error_wrap(err, -EINVAL, "the rule for '%.130s'", key);
    }
    return 0;
}

static json_t *render_swap(const json_t *rule)
{
    cleanup_buf struct buf text = {0};
    buf_puts(&text, json_get_string(rule, "path_prefix") ?: "");
    const json_t *swap = json_object_get(rule, "swap");
    for (size_t i = 0; i < json_array_size(swap); i++)
        buf_printf(&text, "%s%s", text.size > 0 ? " " : "", json_string_value(json_array_get(swap, i)));
    return json_string(buf_string(&text));
}

json_t *transforms_render(const json_t *rules)
{
    cleanup_json json_t *by_host = json_object();
    json_t *rendered = json_object(), *rule;
    size_t i;
    json_array_foreach(rules, i, rule) {
        const char *host = json_get_string(rule, "host");
        if (!json_object_get(by_host, host)) {
            json_object_set_new(by_host, host, json_object());
            json_object_set_new(rendered, host,
                                json_pack("[{s:{s:O}}]", "transform", "headers", json_object_get(by_host, host)));
        }
        json_t *headers = json_object_get(by_host, host);
        json_object_update_missing(headers, json_object_get(rule, "headers"));
        if (json_object_get(rule, "swap"))
            json_object_set_new(headers, SWAP_HEADER, render_swap(rule));
    }
    return rendered;
}
