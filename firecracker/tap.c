#include "firecracker/tap.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>
#include <linux/tc_act/tc_mirred.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "common/netlink.h"
#include "egress/addresses.h"

#define INGRESS_HANDLE TC_H_MAKE(TC_H_INGRESS, 0)

static int make_tap(void *owner, struct error *err)
{
    struct ifreq request = {.ifr_name = TAP_DEVICE, .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    cleanup_close int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (tun < 0 || ioctl(tun, TUNSETIFF, &request) < 0 || ioctl(tun, TUNSETOWNER, *(uid_t *)owner) < 0 ||
        ioctl(tun, TUNSETPERSIST, 1) < 0)
        return error_set(err, errno, "make the tap device");

    cleanup_close int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    int tap = fd < 0 ? -errno : device_find(fd, TAP_DEVICE);
    if (tap < 0)
        return error_set(err, tap, "find the tap device");
    device_keep_ipv6_off(fd, tap);
    struct batch batch = {0};
    mnl_attr_put_u32(batch_add_up(&batch, tap), IFLA_MTU, LINK_MTU);
    int r = batch_send(&batch, fd);
    return r < 0 ? error_set(err, r, "raise the tap device") : netns_open_own(NULL, err);
}

int tap_make(uid_t owner, struct error *err)
{
    return netns_run(-1, make_tap, &owner, err);
}

static int set_ingress(int fd, uint16_t type, int device)
{
    struct batch batch = {0};
    struct tcmsg queue = {.tcm_ifindex = device, .tcm_handle = INGRESS_HANDLE, .tcm_parent = TC_H_INGRESS};
    mnl_attr_put_strz(
        batch_add(&batch, type, type == RTM_NEWQDISC ? NLM_F_CREATE | NLM_F_EXCL : 0, &queue, sizeof(queue)), TCA_KIND,
        "ingress");
    return batch_send(&batch, fd);
}

static void add_redirect(struct batch *batch, int from, int to)
{
    struct tcmsg filter = {
        .tcm_ifindex = from, .tcm_parent = INGRESS_HANDLE, .tcm_info = TC_H_MAKE(1U << 16, htons(ETH_P_IP))};
    struct tc_mirred redirect = {.action = TC_ACT_STOLEN, .eaction = TCA_EGRESS_REDIR, .ifindex = (uint32_t)to};
    struct nlmsghdr *message = batch_add(batch, RTM_NEWTFILTER, NLM_F_CREATE | NLM_F_EXCL, &filter, sizeof(filter));
    mnl_attr_put_strz(message, TCA_KIND, "matchall");
    struct nlattr *nests[4];
    nests[0] = mnl_attr_nest_start(message, TCA_OPTIONS);
    nests[1] = mnl_attr_nest_start(message, TCA_MATCHALL_ACT);
    nests[2] = mnl_attr_nest_start(message, 1);
    mnl_attr_put_strz(message, TCA_ACT_KIND, "mirred");
    nests[3] = mnl_attr_nest_start(message, TCA_ACT_OPTIONS);
    mnl_attr_put(message, TCA_MIRRED_PARMS, sizeof(redirect), &redirect);
    for (size_t i = ARRAY_SIZE(nests); i-- > 0;)
        mnl_attr_nest_end(message, nests[i]);
}

int tap_join(int namespace, const char *device, struct error *err)
{
    cleanup_close int fd = netns_socket(namespace, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE, err);
    if (fd < 0)
        return fd;
    int link = device_find(fd, device), tap = device_find(fd, TAP_DEVICE);
    int r = MIN(link, tap) < 0 ? MIN(link, tap) : set_ingress(fd, RTM_NEWQDISC, link);
    if (r == -EEXIST)
        return 0;
    /* A tap that has one already leads to a link that is gone. */
    if (r >= 0 && (r = set_ingress(fd, RTM_NEWQDISC, tap)) == -EEXIST && (r = set_ingress(fd, RTM_DELQDISC, tap)) >= 0)
        r = set_ingress(fd, RTM_NEWQDISC, tap);
    struct batch batch = {0};
    add_redirect(&batch, link, tap);
    add_redirect(&batch, tap, link);
    if (r >= 0)
        r = batch_send(&batch, fd);
    if (r >= 0)
        return 0;
    r = error_set(err, r, "join the tap device to the link");
    return error_advise(err, r, "The kernel needs sch_ingress, cls_matchall and act_mirred");
}
