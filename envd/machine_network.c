/* The old ioctls do all that one fixed link needs, and spare envd a netlink library. */
#include "envd/machine_network.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "common/file.h"
#include "egress/addresses.h"

#define DEVICE "eth0"

static struct sockaddr ipv4(uint32_t address)
{
    union {
        struct sockaddr_in in;
        struct sockaddr any;
    } both = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(address)}}};
    return both.any;
}

int machine_network_raise(struct error *err)
{
    const struct {
        const char *what;
        unsigned long request;
        void *argument;
    } steps[] = {
        {"raise the loopback interface", SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}},
        {"set the MTU of " DEVICE, SIOCSIFMTU, &(struct ifreq){.ifr_name = DEVICE, .ifr_mtu = LINK_MTU}},
        {"set the address", SIOCSIFADDR, &(struct ifreq){.ifr_name = DEVICE, .ifr_addr = ipv4(GUEST_ADDRESS)}},
        {"set the netmask", SIOCSIFNETMASK,
         &(struct ifreq){.ifr_name = DEVICE, .ifr_netmask = ipv4(~0U << (32 - LINK_PREFIX_LENGTH))}},
        {"raise " DEVICE, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = DEVICE, .ifr_flags = IFF_UP | IFF_MULTICAST}},
        /* The hub answers no ARP. */
        {"add the gateway as a neighbour", SIOCSARP,
         &(struct arpreq){.arp_pa = ipv4(GATEWAY_ADDRESS),
                          .arp_ha = {ARPHRD_ETHER, {GATEWAY_MAC}},
                          .arp_flags = ATF_COM | ATF_PERM,
                          .arp_dev = DEVICE}},
        {"add the default route", SIOCADDRT,
         &(struct rtentry){.rt_dst = ipv4(INADDR_ANY),
                           .rt_genmask = ipv4(INADDR_ANY),
                           .rt_gateway = ipv4(GATEWAY_ADDRESS),
                           .rt_flags = RTF_UP | RTF_GATEWAY}},
    };

    /* Its solicitations would wake an idle guest. A kernel without IPv6 refuses this, which is as good. */
    file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/" DEVICE "/disable_ipv6", NULL, "1");
    cleanup_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
        if (fd < 0 || ioctl(fd, steps[i].request, steps[i].argument) < 0)
            return error_set(err, errno, "%s", steps[i].what);
    return 0;
}
