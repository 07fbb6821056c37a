#include "server/address.h"

#include <arpa/inet.h>

int address_parse(const char *text, struct address *ret, struct error *err)
{
    const char *colon = strrchr(text, ':');
    int64_t port;
    if (colon && parse_int(colon + 1, 0, UINT16_MAX, &port) >= 0) {
        bool bracketed = text[0] == '[' && colon[-1] == ']';
        cleanup_free char *host = xstrndup(text + bracketed, (size_t)(colon - text) - (bracketed ? 2 : 0));
        *ret = (struct address){0};
        ret->v4 = (struct sockaddr_in){.sin_family = bracketed ? AF_INET6 : AF_INET, .sin_port = htons((uint16_t)port)};
        if (bracketed ? inet_pton(AF_INET6, host, &ret->v6.sin6_addr)
                      : inet_pton(AF_INET, streq(host, "localhost") ? "127.0.0.1" : host, &ret->v4.sin_addr))
            return 0;
    }
    return error_say(err, EINVAL, "'%s' is not an IP address and a port, such as 127.0.0.1:4780 or [::1]:4780", text);
}

bool address_is_loopback(const struct address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

int address_listen(struct address *address, struct error *err)
{
    socklen_t size = address->any.sa_family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
    cleanup_close int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && address->any.sa_family == AF_INET6) /* [::] takes IPv4 too, whatever the host's default. */
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, &address->any, size) < 0 || listen(fd, SOMAXCONN) < 0 || getsockname(fd, &address->any, &size) < 0)
        return error_set(err, errno, "cannot listen on port %u", ntohs(address->v4.sin_port));
    return take_fd(&fd);
}

char *address_for_clients(const struct address *address)
{
    char host[INET6_ADDRSTRLEN];
    unsigned port = ntohs(address->v4.sin_port);
    if (address->any.sa_family == AF_INET6) {
        const struct in6_addr *own = &address->v6.sin6_addr;
        inet_ntop(AF_INET6, IN6_IS_ADDR_UNSPECIFIED(own) ? &in6addr_loopback : own, host, sizeof(host));
        return xasprintf("[%s]:%u", host, port);
    }
    inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
    return xasprintf("%s:%u", address->v4.sin_addr.s_addr == INADDR_ANY ? "127.0.0.1" : host, port);
}

char *address_of_peer(int fd, char text[static INET6_ADDRSTRLEN])
{
    struct address peer = {0};
    getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)});
    const struct in6_addr *v6 = &peer.v6.sin6_addr;
    if (peer.any.sa_family != AF_INET6)
        inet_ntop(AF_INET, &peer.v4.sin_addr, text, INET6_ADDRSTRLEN);
    else if (IN6_IS_ADDR_V4MAPPED(v6))
        inet_ntop(AF_INET, &v6->s6_addr32[3], text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET6, v6, text, INET6_ADDRSTRLEN);
    return text;
}
