#include "engine/provision/registry.h"

#include "common/log.h"

#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define TOKEN_SIZE_MIN 16
#define HTTP_PORT 80
#define HTTPS_PORT 443

/* Some hosted registries take their token as a part of the path. Words are seldom so long, and then in lower case. */
static bool has_token(const char *path)
{
    for (size_t size; *path; path += MAX(size, 1)) {
        size = strspn(path, UPPER LOWER DIGITS);
        if (size >= TOKEN_SIZE_MIN && strspn(path, LOWER) < size)
            return true;
    }
    return false;
}

static int parse_host(const char *host, struct registry *registry, struct error *err)
{
    struct endpoint *endpoint = &registry->endpoint;
    struct target target = {0};
    int r = endpoint_parse(host, registry->secure ? HTTPS_PORT : HTTP_PORT, endpoint, NULL);
    if (r >= 0)
        r = target_parse(endpoint->host, &target, NULL);
    target_done(&target);
    if (r < 0)
        return error_say(err, EINVAL, "its host is neither a full domain name nor an IPv4 address");
    if (endpoint->address >> 24 == 127)
        return error_say(err, EINVAL, "it is on the loopback, which in a sandbox is the sandbox's own");
    return 0;
}

int registry_parse(const char *url, struct registry *ret, struct error *err)
{
    struct registry registry = {.secure = startswith(url, "https://")};
    const char *scheme = registry.secure ? "https://" : "http://", *start = startswith(url, scheme);
    if (!start)
        return error_say(err, EINVAL, "it is not an HTTP or HTTPS URL");

    const char *end = start + strcspn(start, "/?#"), *at = memrchr(start, '@', (size_t)(end - start));
    start = at ? at + 1 : start;
    cleanup_free char *host = xstrndup(start, (size_t)(end - start)), *path = xstrndup(end, strcspn(end, "?#"));
    registry.had_credentials = at || end[strlen(path)];
    /* A later "@" may be the end of a password with a "/" in it. */
    if (strchr(end, '@') || path[strspn(path, UPPER LOWER DIGITS "/-._~+%")] || has_token(path))
        return error_say(err, EINVAL, "its path may hold a credential");
    int r = parse_host(host, &registry, err);
    if (r < 0)
        return r;
    if ((size_t)snprintf(registry.url, sizeof(registry.url), "%s%s%s", scheme, host, path) >= sizeof(registry.url))
        return error_say(err, EINVAL, "it is too long");
    *ret = registry;
    return 0;
}

static void allow_port(const char *host, unsigned port, json_t *destinations)
{
    cleanup_json json_t *destination = json_sprintf("%s:%u", host, port);
    for (size_t i = 0; i < json_array_size(destinations); i++)
        if (json_equal(json_array_get(destinations, i), destination))
            return;
    json_array_append(destinations, destination);
}

void registry_allow(const struct registry *registry, json_t *destinations)
{
    const struct endpoint *endpoint = &registry->endpoint;
    bool usual = endpoint->port == HTTP_PORT || endpoint->port == HTTPS_PORT;
    allow_port(endpoint->host, usual ? HTTP_PORT : endpoint->port, destinations);
    if (usual)
        allow_port(endpoint->host, HTTPS_PORT, destinations);
}

bool registry_share(const char *client, const char *url, json_t *destinations, struct registry *ret)
{
    struct error err;
    if (!url)
        return false;
    if (registry_parse(url, ret, &err) < 0) {
        log_warn("sandboxes do not get this host's mirror for %s: %s", client, err.message);
        return false;
    }
    if (ret->had_credentials)
        log_warn("sandboxes get this host's mirror for %s, %s, without its credentials", client, ret->endpoint.host);
    registry_allow(ret, destinations);
    return true;
}
