#include "engine/image/public.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#include "egress/host.h"
#include "egress/verdict.h"

DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)

static bool ipv4_is_public(in_addr_t address)
{
    return !ipv4_is_private(ntohl(address)) && !host_has_address(ntohl(address));
}

static bool host_has_ipv6(const struct in6_addr *address)
{
    CLEANUP(freeifaddrs) struct ifaddrs *list = NULL;
    if (getifaddrs(&list) < 0)
        return true;
    for (const struct ifaddrs *item = list; item; item = item->ifa_next)
        if (item->ifa_addr && item->ifa_addr->sa_family == AF_INET6 &&
            IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)item->ifa_addr)->sin6_addr, address))
            return true;
    return false;
}

static bool ipv6_is_public(const struct in6_addr *address)
{
    static const uint8_t nat64[12] = {0x00, 0x64, 0xff, 0x9b};
    if (memcmp(address, nat64, sizeof(nat64)) == 0)
        return ipv4_is_public(address->s6_addr32[3]);
    /* Global unicast, less Teredo and 6to4, which lead to IPv4 addresses of any kind. */
    uint32_t prefix = ntohl(address->s6_addr32[0]);
    return prefix >> 29 == 1 && prefix != 0x20010000 && prefix >> 16 != 0x2002 && !host_has_ipv6(address);
}

bool address_is_public(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ipv4_is_public(((const struct sockaddr_in *)address)->sin_addr.s_addr);
    return address->sa_family == AF_INET6 && ipv6_is_public(&((const struct sockaddr_in6 *)address)->sin6_addr);
}
