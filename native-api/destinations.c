#include "native-api/destinations.h"

#include <ctype.h>

#define SPACES " \t\r\n"
#define ONE_KIND "each entry must be an object with one of 'ip', 'cidr', 'domain' and 'wildcard_domain'"

int domain_read(const char *text, char ret[static HOST_NAME_SIZE], struct error *err)
{
    const char *start = text + strspn(text, SPACES);
    size_t size = strlen(start);
    while (size > 0 && isspace((unsigned char)start[size - 1]))
        size--;
    while (size > 0 && start[size - 1] == '.')
        size--;
    struct target target = {0};
    bool valid = host_name_parse(start, size, ret) >= 0 && !strchr(ret, '_') && target_parse(ret, &target, NULL) >= 0;
    target_done(&target);
    return valid ? 0 : error_say(err, EINVAL, "'%.200s' is not a domain such as example.com", text);
}

/* Without its ports. NULL for an IPv6 range, of which a target keeps nothing. */
static char *format_host(const struct target *target, bool as_range)
{
    char address[ADDRESS_TEXT_SIZE];
    if (target->kind == TARGET_NOTHING)
        return NULL;
    if (target->name)
        return xasprintf("%s%s", target->kind == TARGET_BELOW ? "*" : "", target->name);
    ipv4_format(target->address, address);
    return as_range ? xasprintf("%s/%d", address, __builtin_popcount(target->mask)) : xstrdup(address);
}

static int read_address(const char *text, bool as_range, char **ret, struct error *err)
{
    struct target target = {0};
    bool valid = target_parse(text, &target, NULL) >= 0 && !target.name && target.first_port == 0 &&
                 as_range == (strchr(text, '/') != NULL);
    target_done(&target);
    if (!valid)
        return error_say(err, EINVAL, "'%.200s' is not %s", text,
                         as_range ? "a range such as 198.51.100.0/24" : "an IP address");
    *ret = format_host(&target, as_range) ?: xstrdup(text);
    return 0;
}

static int read_host(const char *kind, const char *text, char **ret, struct error *err)
{
    if (!text || !words_contain("ip cidr domain wildcard_domain", kind))
        return error_say(err, EDOM, ONE_KIND);
    if (streq(kind, "ip") || streq(kind, "cidr"))
        return read_address(text, streq(kind, "cidr"), ret, err);
    char name[HOST_NAME_SIZE];
    const char *below = startswith(text + strspn(text, SPACES), "*.");
    bool wildcard = streq(kind, "wildcard_domain");
    if (wildcard && (!below || domain_read(below, name, NULL) < 0))
        return error_say(err, EINVAL, "'%.200s' is not a wildcard such as *.example.com", text);
    if (!wildcard && domain_read(text, name, err) < 0)
        return -EINVAL;
    *ret = xasprintf("%s%s", wildcard ? "*." : "", name);
    return 0;
}

static int read_ports(const char *host, const json_t *ports, json_t *texts, struct error *err)
{
    if (!json_is_array(ports))
        return error_say(err, EDOM, "'ports' must be an array");
    if (json_array_size(ports) == 0 || strchr(host, ':'))
        return error_say(err, EINVAL, "'ports' must not be empty, nor come with an IPv6 address");
    for (size_t i = 0; i < json_array_size(ports) && json_array_size(texts) <= TARGETS_MAX; i++) {
        const json_t *port = json_array_get(ports, i);
        if (!json_is_integer(port) && !json_is_string(port))
            return error_say(err, EDOM, "'ports' must hold numbers, or ranges such as \"8000-8999\"");
        cleanup_free char *text = json_is_string(port)
                                      ? xasprintf("%s:%s", host, json_string_value(port))
                                      : xasprintf("%s:%" JSON_INTEGER_FORMAT, host, json_integer_value(port));
        struct target target;
        if (target_parse(text, &target, err) < 0)
            return -EINVAL;
        target_done(&target);
        json_array_append_new(texts, json_string(text));
    }
    return 0;
}

static bool has_nul(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) != json_string_length(value);
}

static int read_destination(json_t *destination, json_t *texts, struct error *err)
{
    cleanup_free char *host = NULL;
    const char *key;
    json_t *value, *ports = NULL;
    json_object_foreach(destination, key, value) {
        int r = 0;
        if (has_nul(value))
            r = error_say(err, EINVAL, "a destination must not hold a NUL");
        else if (streq(key, "ports"))
            ports = json_is_null(value) ? NULL : value;
        else
            r = host ? error_say(err, EDOM, ONE_KIND) : read_host(key, json_string_value(value), &host, err);
        if (r < 0)
            return r;
    }
    if (!host)
        return error_say(err, EDOM, ONE_KIND);
    return ports ? read_ports(host, ports, texts, err) : json_array_append_new(texts, json_string(host));
}

int destinations_read(const json_t *list, const char *field, json_t *into, const char *key, struct error *err)
{
    cleanup_json json_t *texts = json_array();
    int r = list && !json_is_array(list) ? error_say(err, EDOM, "it must be an array") : 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(list); i++) {
        r = read_destination(json_array_get(list, i), texts, err);
        if (r >= 0 && json_array_size(texts) > TARGETS_MAX)
            r = error_say(err, EINVAL, "it may have %d entries, and each of their ports counts as one", TARGETS_MAX);
    }
    if (r < 0)
        return error_wrap(err, r, "'%s'", field);
    return json_array_size(texts) > 0 ? json_object_set(into, key, texts) : 0;
}

/* Ports join the previous entry if that is for the same host. */
static void add(json_t *list, const struct target *target, const char *host)
{
    const char *kind = target->kind == TARGET_NAME    ? "domain"
                       : target->kind == TARGET_BELOW ? "wildcard_domain"
                       : strchr(host, '/')            ? "cidr"
                                                      : "ip";
    json_t *last = json_array_get(list, json_array_size(list) - 1), *ports = json_object_get(last, "ports");
    bool limited = target->first_port > 0;
    if (!limited || !ports || !streq(json_get_string(last, kind), host)) {
        ports = limited ? json_array() : NULL;
        json_array_append_new(list, json_pack("{s:s, s:o*}", kind, host, "ports", ports));
    }
    if (limited)
        json_array_append_new(ports, target->first_port == target->last_port
                                         ? json_integer(target->first_port)
                                         : json_sprintf("%u-%u", target->first_port, target->last_port));
}

void destinations_add_texts(json_t *list, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        struct target target;
        if (target_parse(text, &target, NULL) < 0)
            continue;
        cleanup_free char *host = format_host(&target, strchr(text, '/'));
        add(list, &target, host ? host : text);
        target_done(&target);
    }
}

void destinations_add_targets(json_t *list, const struct targets *targets)
{
    for (size_t i = 0; i < targets->count; i++) {
        cleanup_free char *host = format_host(&targets->items[i], targets->items[i].mask != UINT32_MAX);
        if (host)
            add(list, &targets->items[i], host);
    }
}
