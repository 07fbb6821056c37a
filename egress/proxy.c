#include "egress/proxy.h"

#include "common/encoding.h"
#include "common/tls.h"

#define CREDENTIAL_MAX 255
#define AUTHORITIES_MAX KIB(64)

static const struct scheme {
    const char *prefix;
    bool http, tls;
    uint16_t port;
} schemes[] = {
    {"socks5://", false, false, 1080},
    {"socks5h://", false, false, 1080},
    {"http://", true, false, 80},
    {"https://", true, true, 443},
};

void proxy_free(struct proxy *proxy)
{
    if (!proxy)
        return;
    free(proxy->username);
    free(proxy->password);
    free(proxy->server_name);
    free(proxy->authorities);
    free(proxy);
}

struct proxy *proxy_copy(const struct proxy *proxy)
{
    if (!proxy)
        return NULL;
    struct proxy *copy = xzalloc(sizeof(*copy));
    *copy = (struct proxy){proxy->http,
                           proxy->tls,
                           proxy->endpoint,
                           xstrdup(proxy->username),
                           xstrdup(proxy->password),
                           xstrdup(proxy->server_name),
                           xstrdup(proxy->authorities)};
    return copy;
}

static bool same_text(const char *a, const char *b)
{
    return a == b || streq(a, b);
}

bool proxy_equal(const struct proxy *a, const struct proxy *b)
{
    if (!a || !b)
        return a == b;
    return a->http == b->http && a->tls == b->tls && streq(a->endpoint.host, b->endpoint.host) &&
           a->endpoint.port == b->endpoint.port && same_text(a->username, b->username) &&
           same_text(a->password, b->password) && same_text(a->server_name, b->server_name) &&
           same_text(a->authorities, b->authorities);
}

static int set_credentials(struct proxy *proxy, const char *username, const char *password, struct error *err)
{
    if (isempty(username))
        return isempty(password) ? 0 : error_say(err, EINVAL, "a password needs a user name");
    if (strlen(username) > CREDENTIAL_MAX || (password && strlen(password) > CREDENTIAL_MAX))
        return error_say(err, EINVAL, "the username and the password may have at most %d bytes", CREDENTIAL_MAX);
    proxy->username = xstrdup(username);
    proxy->password = xstrdup(password ? password : "");
    return 0;
}

int proxy_parse_url(const char *url, struct proxy **ret, struct error *err)
{
    const struct scheme *scheme = schemes;
    while (!startswith(url, scheme->prefix))
        if (++scheme == schemes + ARRAY_SIZE(schemes))
            return error_say(err, EINVAL, "a proxy's URL must begin with socks5://, http:// or https://");
    CLEANUP(proxy_free) struct proxy *proxy = xzalloc(sizeof(*proxy));
    *proxy = (struct proxy){.http = scheme->http, .tls = scheme->tls};

    const char *start = url + strlen(scheme->prefix), *at = strrchr(start, '@'), *host = at ? at + 1 : start;
    size_t size = strlen(host);
    cleanup_free char *endpoint = xstrndup(host, size - (size > 0 && host[size - 1] == '/'));
    int r = endpoint_parse(endpoint, scheme->port, &proxy->endpoint, err);
    if (r >= 0 && at) {
        const char *colon = memchr(start, ':', (size_t)(at - start));
        cleanup_free char *username = url_decode(start, (size_t)((colon ? colon : at) - start), false);
        cleanup_free char *password = colon ? url_decode(colon + 1, (size_t)(at - colon - 1), false) : xstrdup("");
        r = username && password ? set_credentials(proxy, username, password, err)
                                 : error_say(err, EINVAL, "the user name or the password is not validly escaped");
    }
    if (r >= 0)
        *ret = TAKE(proxy);
    return r;
}

static int set_tls(struct proxy *proxy, const json_t *tls, struct error *err)
{
    const char *name = json_get_string(tls, "server_name"), *authorities = json_get_string(tls, "authorities");
    struct endpoint named;
    if (name && (strchr(name, ':') || endpoint_parse(name, 1, &named, NULL) < 0))
        return error_say(err, EINVAL, "'%.200s' is not a name to verify", name);
    CLEANUP(SSL_CTX_free) SSL_CTX *trial = authorities ? tls_client_context() : NULL;
    if (authorities && (strlen(authorities) > AUTHORITIES_MAX || tls_trust(trial, authorities) == 0))
        return error_say(err, EINVAL, "the CA must be up to %d KiB of certificates in PEM",
                         (int)(AUTHORITIES_MAX >> 10));
    proxy->tls = true;
    proxy->server_name = name ? xstrdup(named.host) : NULL;
    proxy->authorities = xstrdup(authorities);
    return 0;
}

int proxy_parse(const json_t *description, struct proxy **ret, struct error *err)
{
    const char *address = json_get_string(description, "address");
    if (!address || strchr(address, '@'))
        return error_say(err, EINVAL, "the address must be host:port, with no user name or password in it");
    CLEANUP(proxy_free) struct proxy *proxy = NULL;
    int r;
    if (strstr(address, "://")) {
        r = proxy_parse_url(address, &proxy, err);
    } else {
        proxy = xzalloc(sizeof(*proxy));
        r = endpoint_parse(address, 0, &proxy->endpoint, err);
    }
    if (r >= 0)
        r = set_credentials(proxy, json_get_string(description, "username"), json_get_string(description, "password"),
                            err);
    if (r >= 0 && json_object_get(description, "tls"))
        r = set_tls(proxy, json_object_get(description, "tls"), err);
    if (r >= 0)
        *ret = TAKE(proxy);
    return r;
}
