#include "common/netlink.h"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

char *batch_next(struct batch *batch)
{
    if (batch->last && (batch->last->nlmsg_flags & NLM_F_ACK))
        batch->expected++;
    char *next = batch->last ? mnl_nlmsg_get_payload_tail(batch->last) : batch->buffer;
    if (next > batch->buffer + sizeof(batch->buffer) - KIB(2))
        abort();
    batch->last = (struct nlmsghdr *)next;
    return next;
}

struct nlmsghdr *batch_add(struct batch *batch, uint16_t type, uint16_t flags, const void *header, size_t size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(batch_next(batch));
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

/* The kernel has done it all by the time that send() returns, so the answers are there. */
int batch_send(struct batch *batch, int fd)
{
    size_t size = (size_t)(batch_next(batch) - batch->buffer);
    if (send(fd, batch->buffer, size, 0) < 0)
        return -errno;
    while (batch->expected > 0) {
        int left = (int)recv(fd, batch->buffer, sizeof(batch->buffer), MSG_DONTWAIT);
        if (left < 0)
            return -errno;
        for (const struct nlmsghdr *message = (void *)batch->buffer; mnl_nlmsg_ok(message, left);
             message = mnl_nlmsg_next(message, &left)) {
            const struct nlmsgerr *answer = mnl_nlmsg_get_payload(message);
            if (message->nlmsg_type == NLMSG_ERROR && answer->error < 0)
                return answer->error;
            batch->expected -= message->nlmsg_type == NLMSG_ERROR;
        }
    }
    batch->last = NULL;
    return 0;
}

struct nlmsghdr *batch_add_up(struct batch *batch, int device)
{
    struct ifinfomsg link = {.ifi_index = device, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    return batch_add(batch, RTM_SETLINK, 0, &link, sizeof(link));
}

int device_find(int fd, const char *name)
{
    struct ifreq request = {0};
    TEXT_COPY(request.ifr_name, name);
    return ioctl(fd, SIOCGIFINDEX, &request) < 0 ? -errno : request.ifr_ifindex;
}

/* Without a link-local address there are no solicitations, and so no timers in an idle guest. A kernel without IPv6
 * refuses this, which is as good. */
void device_keep_ipv6_off(int fd, int device)
{
    struct batch batch = {0};
    struct nlmsghdr *message =
        batch_add(&batch, RTM_SETLINK, 0, &(struct ifinfomsg){.ifi_index = device}, sizeof(struct ifinfomsg));
    struct nlattr *families = mnl_attr_nest_start(message, IFLA_AF_SPEC);
    struct nlattr *ipv6 = mnl_attr_nest_start(message, AF_INET6);
    mnl_attr_put_u8(message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(message, ipv6);
    mnl_attr_nest_end(message, families);
    batch_send(&batch, fd);
}

int netns_open_own(void *unused, struct error *err)
{
    int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open the network namespace") : fd;
}

int netns_run(int namespace, int (*function)(void *data, struct error *err), void *data, struct error *err)
{
    cleanup_close int home = netns_open_own(NULL, err);
    if (home < 0)
        return home;
    if ((namespace < 0 ? unshare(CLONE_NEWNET) : setns(namespace, CLONE_NEWNET)) < 0)
        return error_set(err, errno, "enter a network namespace");
    int r = function(data, err);
    if (setns(home, CLONE_NEWNET) < 0)
        abort(); /* This thread must do nothing more from in there. */
    return r;
}

static int make_socket(void *data, struct error *err)
{
    const int *kind = data;
    int fd = socket(kind[0], kind[1] | SOCK_CLOEXEC, kind[2]);
    return fd < 0 ? error_set(err, errno, "make a socket") : fd;
}

int netns_socket(int namespace, int family, int type, int protocol, struct error *err)
{
    return netns_run(namespace, make_socket, (int[]){family, type, protocol}, err);
}
