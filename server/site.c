#include "server/site.h"

#include <arpa/inet.h>
#include <ctype.h>

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define LABEL_MAX 63

static bool is_address(int family, const char *host)
{
    return inet_pton(family, host, &(struct in6_addr){0}) == 1;
}

static bool is_host_name(const char *host)
{
    for (;; host++) {
        size_t size = strspn(host, LABEL_CHARACTERS);
        if (size == 0 || size > LABEL_MAX || host[0] == '-' || host[size - 1] == '-')
            return false;
        if (host[size] != '.')
            return host[size] == '\0' && strspn(host, "0123456789") < size;
        host += size;
    }
}

static unsigned default_port(const struct site *site)
{
    return site->https ? 443 : 80;
}

/* Takes apart "host", "host:port" or "[address]:port", in place. */
static bool parse_authority(char *text, struct site *site)
{
    bool bracketed = text[0] == '[';
    char *end = text + strcspn(text, bracketed ? "]" : ":");
    if (bracketed && *end != ']')
        return false;
    const char *host = text + bracketed, *rest = end + bracketed;
    int64_t port = default_port(site);
    if (*rest && (*rest != ':' || parse_int(rest + 1, 0, UINT16_MAX, &port) < 0))
        return false;
    *end = '\0';
    site->port = (unsigned)port;
    TEXT_COPY(site->host, host);
    return strlen(host) < sizeof(site->host) &&
           (bracketed ? is_address(AF_INET6, host) : is_address(AF_INET, host) || is_host_name(host));
}

int site_parse(const char *url, struct site *ret, struct error *err)
{
    cleanup_free char *text = xstrdup(url);
    for (char *c = text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    struct site site = {.https = startswith(text, "https://")};
    if (!site.https && !startswith(text, "http://"))
        return error_say(err, EINVAL, "'%.200s' must begin with https:// or http://", url);

    char *path = strchr(text, ':') + strlen("://"), *authority = strsep(&path, "/");
    if (!isempty(path))
        return error_say(err, EINVAL, "'%.200s' must have no path: the SDKs would drop it", url);
    if (!parse_authority(authority, &site))
        return error_say(err, EINVAL, "'%.200s' is not a URL such as https://sandbox.example.com:8443", url);
    if (streq(site.host, "0.0.0.0") || streq(site.host, "::"))
        return error_say(err, EINVAL, "'%.200s' must name the server as its clients do", url);
    /* No client accepts a certificate for "*.localhost", or a wildcard over any other single label. */
    bool single = site.https && !strpbrk(site.host, ".:");
    snprintf(site.parent, sizeof(site.parent), "%s%s", single ? "alcove." : "", site.host);
    *ret = site;
    return 0;
}

int site_from_config(const struct config *config, struct site *ret, struct error *err)
{
    int r = site_parse(config->public_url ? config->public_url : "http://localhost:0", ret, err);
    if (r < 0)
        return error_wrap(err, r, "--public-url");
    if (config->behind_proxy && ret->port == 0)
        return error_say(err, EINVAL, "behind a proxy, 'public_url' or --public-url must give the proxy's URL");
    if (!config->tls_certificate != !config->tls_key)
        return error_say(err, EINVAL, "'tls.certificate' and 'tls.key' must be set together");
    if (config->tls_certificate && !site_serves_tls(ret, config))
        return error_say(err, EINVAL, "'tls.certificate' would go unused: %s",
                         config->behind_proxy ? "behind a proxy, the server speaks plain HTTP"
                                              : "it needs a --public-url that begins with https://");
    return 0;
}

bool site_is_address(const struct site *site)
{
    return !is_host_name(site->host);
}

bool site_is_local(const struct site *site)
{
    if (site_is_address(site))
        return startswith(site->host, "127.") || streq(site->host, "::1");
    const char *dot = strrchr(site->host, '.');
    return streq(dot ? dot + 1 : site->host, "localhost");
}

bool site_serves_tls(const struct site *site, const struct config *config)
{
    return site->https && !config->behind_proxy;
}

static char *join_port(const char *host, unsigned port)
{
    return strchr(host, ':') ? xasprintf("[%s]:%u", host, port) : xasprintf("%s:%u", host, port);
}

static bool host_has_ipv6(void)
{
    cleanup_close int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return fd >= 0;
}

/* Not only where the name points: a cloud or a router may map that address to another. */
char *site_listener(const struct site *site, const struct config *config)
{
    if (config->listen || !config->public_url || config->behind_proxy)
        return xstrdup(config->listen ? config->listen : DEFAULT_LISTEN);
    if (site_is_local(site))
        return join_port(site_is_address(site) ? site->host : "127.0.0.1", site->port);
    return join_port(host_has_ipv6() ? "::" : "0.0.0.0", site->port);
}

char *site_authority(const struct site *site, const char *host)
{
    char *text = join_port(host, site->port);
    if (site->port == default_port(site))
        *strrchr(text, ':') = '\0';
    return text;
}

const char *site_scheme(const struct site *site)
{
    return site->https ? "https" : "http";
}
