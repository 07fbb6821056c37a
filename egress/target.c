#include "egress/target.h"

#include <arpa/inet.h>
#include <ctype.h>

#define LABEL_MAX 63
#define DIGITS "0123456789"

int host_name_parse(const char *text, size_t size, char ret[static HOST_NAME_SIZE])
{
    size -= size > 0 && text[size - 1] == '.';
    if (size == 0 || size >= HOST_NAME_SIZE)
        return -EINVAL;
    size_t label = 0;
    for (size_t i = 0; i <= size; i++) {
        unsigned char c = i < size ? (unsigned char)text[i] : '.';
        if (c == '.' ? label == 0 || label > LABEL_MAX : c > 127 || !(isalnum(c) || c == '-' || c == '_'))
            return -EINVAL;
        label = c == '.' ? 0 : label + 1;
        ret[i] = (char)tolower(c);
    }
    ret[size] = '\0';
    /* Else a mistyped address would pass for a name. */
    const char *last = strrchr(ret, '.') ? strrchr(ret, '.') + 1 : ret;
    return last[strspn(last, DIGITS)] ? 0 : -EINVAL;
}

int ipv4_parse(const char *text, uint32_t *ret)
{
    struct in_addr address;
    if (!text || inet_pton(AF_INET, text, &address) != 1)
        return -EINVAL;
    *ret = ntohl(address.s_addr);
    return 0;
}

char *ipv4_format(uint32_t address, char text[static ADDRESS_TEXT_SIZE])
{
    inet_ntop(AF_INET, &(struct in_addr){htonl(address)}, text, ADDRESS_TEXT_SIZE);
    return text;
}

static int parse_number(const char *text, int64_t min, int64_t max, int64_t *ret)
{
    return text[strspn(text, DIGITS)] ? -EINVAL : parse_int(text, min, max, ret);
}

static int parse_ports(char *text, struct target *target)
{
    int64_t first, last;
    const char *from = strsep(&text, "-");
    if (parse_number(from, 1, UINT16_MAX, &first) < 0 || parse_number(text ? text : from, first, UINT16_MAX, &last) < 0)
        return -EINVAL;
    target->first_port = (uint16_t)first;
    target->last_port = (uint16_t)last;
    return 0;
}

static int parse_range(char *text, struct target *target)
{
    const char *host = strsep(&text, "/");
    struct in6_addr v6;
    bool is_v6 = inet_pton(AF_INET6, host, &v6) == 1;
    int64_t bits = is_v6 ? 128 : 32;
    if ((!is_v6 && ipv4_parse(host, &target->address) < 0) || (text && parse_number(text, 0, bits, &bits) < 0))
        return -EINVAL;
    if (is_v6 && (!IN6_IS_ADDR_V4MAPPED(&v6) || bits < 96)) {
        target->kind = TARGET_NOTHING;
        return 0;
    }
    if (is_v6) {
        target->address = ntohl(v6.s6_addr32[3]);
        bits -= 96;
    }
    target->mask = bits == 0 ? 0 : UINT32_MAX << (32 - bits);
    target->address &= target->mask;
    return 0;
}

static int parse_name(const char *text, struct target *target)
{
    const char *below = startswith(text, "*.");
    char name[HOST_NAME_SIZE] = "";
    if (!streq(text, "*")) {
        text = below ? below : text;
        if (host_name_parse(text, strlen(text), name) < 0 || (!below && !strchr(name, '.')) || name[0] == '-' ||
            strstr(name, "-.") || strstr(name, ".-") || name[strlen(name) - 1] == '-')
            return -EINVAL;
    }
    target->kind = below || isempty(name) ? TARGET_BELOW : TARGET_NAME;
    target->name = xasprintf("%s%s", below ? "." : "", name);
    return 0;
}

int target_parse(const char *text, struct target *ret, struct error *err)
{
    const char *start = text + strspn(text, " ");
    size_t size = strlen(start);
    while (size > 0 && start[size - 1] == ' ')
        size--;
    cleanup_free char *host = xstrndup(start, size);
    struct target target = {.first_port = 0, .last_port = UINT16_MAX};

    char *colon = strchr(host, ':');
    bool has_ports = colon && colon == strrchr(host, ':') && !startswith(colon, "://");
    if (has_ports)
        *colon = '\0';
    cleanup_free char *range = xstrdup(host);
    if (parse_range(range, &target) < 0 && parse_name(host, &target) < 0)
        return error_say(err, EINVAL,
                         "'%.200s' is not an address, a CIDR range, a domain or a wildcard such as *.example.com",
                         text);
    if (has_ports && parse_ports(colon + 1, &target) < 0) {
        target_done(&target);
        return error_say(err, EINVAL,
                         "'%.200s' needs a port from 1 to 65535, or a range such as 8000-8999, after its colon", text);
    }
    *ret = target;
    return 0;
}

void target_done(struct target *target)
{
    free(TAKE(target->name));
}

bool target_has_port(const struct target *target, uint16_t port)
{
    return port >= target->first_port && port <= target->last_port;
}

bool target_has_all_ports(const struct target *target)
{
    return target->first_port <= 1 && target->last_port == UINT16_MAX;
}

bool target_has_name(const struct target *target, const char *name)
{
    if (!name || !target->name)
        return false;
    size_t size = strlen(name), suffix = strlen(target->name);
    return target->kind == TARGET_NAME ? streq(name, target->name)
                                       : size > suffix && streq(name + size - suffix, target->name);
}

bool target_has_address(const struct target *target, uint32_t address)
{
    return target->kind == TARGET_RANGE && (address & target->mask) == target->address &&
           (address != 0 || target->mask == 0);
}

int targets_add(struct targets *targets, const json_t *texts, struct error *err)
{
    size_t count = json_array_size(texts);
    if (count > TARGETS_MAX)
        return error_say(err, EINVAL, "a list may have at most %d entries", TARGETS_MAX);
    if (count > 0)
        targets->items = xrealloc(targets->items, (targets->count + count) * sizeof(struct target));
    for (size_t i = 0; i < count; i++, targets->count++) {
        const char *text = json_string_value(json_array_get(texts, i));
        int r = target_parse(text ? text : "", &targets->items[targets->count], err);
        if (r < 0)
            return r;
    }
    return 0;
}

void targets_done(struct targets *targets)
{
    for (size_t i = 0; i < targets->count; i++)
        target_done(&targets->items[i]);
    free(targets->items);
    *targets = (struct targets){0};
}

bool targets_have(const struct targets *targets, const char *name, uint32_t address, uint16_t port)
{
    for (size_t i = 0; i < targets->count; i++) {
        const struct target *target = &targets->items[i];
        if (target_has_port(target, port) && (target_has_name(target, name) || target_has_address(target, address)))
            return true;
    }
    return false;
}

bool targets_have_name(const struct targets *targets, const char *name)
{
    for (size_t i = 0; i < targets->count; i++)
        if (name ? target_has_name(&targets->items[i], name) : targets->items[i].name != NULL)
            return true;
    return false;
}

bool name_is_public(const char *name, const char *host)
{
    size_t digits = name ? strspn(name, "0123456789") : 0;
    const char *dot = digits > 0 && name[digits] == '-' ? strchr(name, '.') : NULL;
    return dot && streq(dot + 1, host);
}

int endpoint_parse(const char *text, uint16_t default_port, struct endpoint *ret, struct error *err)
{
    const char *colon = strchr(text, ':');
    cleanup_free char *host = xstrndup(text, strcspn(text, ":"));
    int64_t port = default_port;
    *ret = (struct endpoint){0};
    if (ipv4_parse(host, &ret->address) >= 0 && ret->address != 0)
        TEXT_COPY(ret->host, host);
    else if (host_name_parse(host, strlen(host), ret->host) < 0)
        port = -1;
    if (port < 0 || (colon && parse_number(colon + 1, 1, UINT16_MAX, &port) < 0) || port == 0)
        return error_say(err, EINVAL, "'%.200s' is not a host name or an IPv4 address%s", text,
                         default_port ? ", with a port if wanted" : " with a port, such as proxy.example.com:1080");
    ret->port = (uint16_t)port;
    return 0;
}
