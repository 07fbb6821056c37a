/* Both ends of a link have permanent neighbours, which spare a first packet the wait for ARP and do not count towards
 * the limit on neighbours that all namespaces of the host share. */
#include "egress/hub.h"

#include <arpa/inet.h>
#include <linux/if_link.h>
#include <linux/magic.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "common/file.h"
#include "common/netlink.h"
#include "egress/addresses.h"

#define LOOPBACK_INDEX 1
#define CREATE (NLM_F_CREATE | NLM_F_REPLACE)

static const uint8_t guest_mac[ETH_ALEN] = {GUEST_MAC};
static const uint8_t gateway_mac[ETH_ALEN] = {GATEWAY_MAC};

static struct nlmsghdr *add_route(struct batch *batch, int device, uint8_t type, uint8_t scope, uint32_t host)
{
    struct rtmsg route = {.rtm_family = AF_INET,
                          .rtm_dst_len = host ? 32 : 0,
                          .rtm_table = RT_TABLE_MAIN,
                          .rtm_protocol = RTPROT_STATIC,
                          .rtm_scope = scope,
                          .rtm_type = type};
    struct nlmsghdr *message = batch_add(batch, RTM_NEWROUTE, CREATE, &route, sizeof(route));
    mnl_attr_put_u32(message, RTA_DST, htonl(host));
    mnl_attr_put_u32(message, RTA_OIF, (uint32_t)device);
    return message;
}

static void add_neighbour(struct batch *batch, int device, uint32_t address, const uint8_t mac[static ETH_ALEN])
{
    struct ndmsg neighbour = {.ndm_family = AF_INET, .ndm_ifindex = device, .ndm_state = NUD_PERMANENT};
    struct nlmsghdr *message = batch_add(batch, RTM_NEWNEIGH, CREATE, &neighbour, sizeof(neighbour));
    mnl_attr_put_u32(message, NDA_DST, htonl(address));
    mnl_attr_put(message, NDA_LLADDR, ETH_ALEN, mac);
}

/* Runs in the new namespace, so these are its own knobs. It is pinned last, and so is whole if it is there. */
static int furnish_and_pin(void *path, struct error *err)
{
    int r = file_set(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", err, "1");
    if (r < 0 && r != -ENOENT)
        return r;
    cleanup_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct batch batch = {0};
    batch_add_up(&batch, LOOPBACK_INDEX);
    add_route(&batch, LOOPBACK_INDEX, RTN_LOCAL, RT_SCOPE_HOST, 0);
    r = fd < 0 ? -errno : batch_send(&batch, fd);
    if (r < 0)
        return error_set(err, r, "route the hub");
    r = file_write(AT_FDCWD, path, 0600, "", err);
    if (r >= 0 && mount("/proc/thread-self/ns/net", path, NULL, MS_BIND, NULL) < 0)
        return error_set(err, errno, "pin the hub at %s", (char *)path);
    return r;
}

int hub_open(const char *path, bool create, struct error *err)
{
    struct statfs st;
    bool pinned = statfs(path, &st) == 0 && st.f_type == NSFS_MAGIC;
    int r = pinned   ? 0
            : create ? netns_run(-1, furnish_and_pin, (char *)path, err)
                     : error_set(err, ENOENT, "%s", path);
    if (r < 0)
        return r;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open %s", path) : fd;
}

int hub_unpin(const char *path, struct error *err)
{
    if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 && errno != EINVAL && errno != ENOENT)
        return error_set(err, errno, "unmount %s", path);
    return 0;
}

/* With more queues, which veth makes for every CPU, a link is slow to make on a large host. */
static void put_device(struct nlmsghdr *message, const char *name, const uint8_t mac[static ETH_ALEN])
{
    mnl_attr_put_strz(message, IFLA_IFNAME, name);
    mnl_attr_put(message, IFLA_ADDRESS, ETH_ALEN, mac);
    mnl_attr_put_u32(message, IFLA_MTU, LINK_MTU);
    mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

static int make_pair(int guest, int hub, const char *name)
{
    struct batch batch = {0};
    int stale = device_find(guest, GUEST_DEVICE); /* It leads to a hub that has lost its pin. */
    if (stale > 0)
        batch_add(&batch, RTM_DELLINK, 0, &(struct ifinfomsg){.ifi_index = stale}, sizeof(struct ifinfomsg));

    struct nlmsghdr *message =
        batch_add(&batch, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &(struct ifinfomsg){0}, sizeof(struct ifinfomsg));
    put_device(message, GUEST_DEVICE, guest_mac);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    put_device(message, name, gateway_mac);
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, (uint32_t)hub);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return batch_send(&batch, guest);
}

static int set_up_guest_end(int guest)
{
    int device = device_find(guest, GUEST_DEVICE);
    if (device < 0)
        return device;
    device_keep_ipv6_off(guest, device);
    struct batch batch = {0};
    batch_add_up(&batch, device);
    struct ifaddrmsg address = {
        .ifa_family = AF_INET, .ifa_prefixlen = LINK_PREFIX_LENGTH, .ifa_index = (uint32_t)device};
    mnl_attr_put_u32(batch_add(&batch, RTM_NEWADDR, CREATE, &address, sizeof(address)), IFA_LOCAL,
                     htonl(GUEST_ADDRESS));
    mnl_attr_put_u32(add_route(&batch, device, RTN_UNICAST, RT_SCOPE_UNIVERSE, 0), RTA_GATEWAY, htonl(GATEWAY_ADDRESS));
    add_neighbour(&batch, device, GATEWAY_ADDRESS, gateway_mac);
    return batch_send(&batch, guest);
}

/* The kernel looks for a neighbour by the packet's final address, but by the routed one for a raw socket's. */
static int set_up_hub_end(int hub, int device)
{
    if ((uint32_t)device > HUB_LINK_MASK)
        return -EOVERFLOW;
    struct batch batch = {0};
    batch_add_up(&batch, device);
    add_route(&batch, device, RTN_UNICAST, RT_SCOPE_LINK, HUB_NETWORK | (uint32_t)device);
    add_neighbour(&batch, device, GUEST_ADDRESS, guest_mac);
    add_neighbour(&batch, device, HUB_NETWORK | (uint32_t)device, guest_mac);
    return batch_send(&batch, hub);
}

/* Each step can be repeated, so this also finishes what a server that died had begun. */
int hub_link(int hub, const char *slot, int namespace, struct error *err)
{
    cleanup_close int inside = netns_socket(namespace, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE, err);
    if (inside < 0)
        return inside;
    cleanup_close int outside = netns_socket(hub, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE, err);
    if (outside < 0)
        return outside;

    char name[IF_NAMESIZE];
    TEXT_COPY(name, slot);
    int r = device_find(outside, name) > 0 ? 0 : make_pair(inside, hub, name);
    int device = r < 0 ? r : device_find(outside, name);
    /* The end that comes up first learns of its carrier at once. The other may show none for a second. */
    r = device < 0 ? device : set_up_guest_end(inside);
    if (r >= 0)
        r = set_up_hub_end(outside, device);
    return r < 0 ? error_set(err, r, "make the guest's link") : device;
}

static int read_counts(int fd, int device, struct rtnl_link_stats64 *ret)
{
    struct batch batch = {0};
    struct if_stats_msg query = {.ifindex = (uint32_t)device, .filter_mask = IFLA_STATS_FILTER_BIT(IFLA_STATS_LINK_64)};
    const struct nlmsghdr *message = batch_add(&batch, RTM_GETSTATS, 0, &query, sizeof(query));
    if (send(fd, message, message->nlmsg_len, 0) < 0 || recv(fd, batch.buffer, sizeof(batch.buffer), MSG_DONTWAIT) < 0)
        return -errno;
    if (message->nlmsg_type != RTM_NEWSTATS)
        return -ENODEV;
    const struct nlattr *counts = mnl_nlmsg_get_payload_offset(message, sizeof(query));
    memcpy(ret, mnl_attr_get_payload(counts), MIN(mnl_attr_get_payload_len(counts), sizeof(*ret)));
    return 0;
}

int hub_count(int hub, const char *slot, int64_t *ret_sent, int64_t *ret_received, struct error *err)
{
    cleanup_close int fd = netns_socket(hub, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE, err);
    if (fd < 0)
        return fd;
    struct rtnl_link_stats64 ours = {0};
    int device = device_find(fd, slot), r = device < 0 ? device : read_counts(fd, device, &ours);
    if (r < 0)
        return error_set(err, r, "read the counts of the guest's link");
    *ret_sent = (int64_t)ours.rx_bytes;
    *ret_received = (int64_t)ours.tx_bytes;
    return device;
}
