#include "e2b-compat/destination.h"

#include <ctype.h>
#include <strings.h>

#include "envd/protocol.h"

static int parse_port(const char *text)
{
    int64_t port;
    return parse_int(text, 1, UINT16_MAX, &port) < 0 ? 0 : (int)port;
}

/* Ports do not count, since a proxy or an SSH tunnel may have changed them. */
static bool is_domain(const char *host, const char *domain)
{
    size_t size = strcspn(domain, ":");
    return strncasecmp(host, domain, size) == 0 && strchr(":", host[size + (host[size] == '.')]);
}

/* "<port>-<id>.<domain>". Old SDKs put "-<clientID>" after the id. */
static bool parse_host(const char *host, const char *domain, struct destination *ret)
{
    size_t digits = strspn(host, "0123456789");
    const char *dot = strchr(host, '.');
    if (digits == 0 || host[digits] != '-' || !dot || !is_domain(dot + 1, domain))
        return false;

    cleanup_free char *port = xstrndup(host, digits);
    *ret = (struct destination){.named = NAMED_BY_HOST, .port = parse_port(port)};
    const char *id = host + digits + 1;
    for (size_t i = 0; i < sizeof(ret->id) - 1 && !strchr("-.", id[i]); i++)
        ret->id[i] = (char)tolower((unsigned char)id[i]);
    return true;
}

/* The name comes first: a page must not be able to make its own origin serve another sandbox. */
bool destination_of(const struct http_head *head, const char *domain, bool by_host_only, struct destination *ret)
{
    const char *host = http_header(head, "Host"), *id = http_header(head, ID_HEADER);
    if (host && parse_host(host, domain, ret))
        return true;
    /* A signed URL comes with no header at all. */
    if (by_host_only || (!id && !streq(head->path, "/files")))
        return false;

    const char *port = id ? http_header(head, PORT_HEADER) : NULL;
    *ret = (struct destination){.named = id ? NAMED_BY_HEADERS : NAMED_BY_SIGNATURE,
                                .port = port ? parse_port(port) : ENVD_PORT};
    TEXT_COPY(ret->id, id ? id : "");
    return true;
}
