#include "egress/host.h"

#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>
#include <pthread.h>

/* In doubt, it is the host's. An error for an answer means that there is no route, and a local one always has that. */
static bool ask_kernel(uint32_t address)
{
    static int routes = -1;
    if (routes < 0)
        routes = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    _Alignas(struct nlmsghdr) char buffer[KIB(4)];
    struct nlmsghdr *message = mnl_nlmsg_put_header(buffer);
    message->nlmsg_type = RTM_GETROUTE;
    message->nlmsg_flags = NLM_F_REQUEST;
    struct rtmsg *route = mnl_nlmsg_put_extra_header(message, sizeof(*route));
    *route = (struct rtmsg){.rtm_family = AF_INET, .rtm_dst_len = 32};
    mnl_attr_put_u32(message, RTA_DST, htonl(address));
    if (send(routes, buffer, message->nlmsg_len, 0) < 0 ||
        recv(routes, buffer, sizeof(buffer), MSG_DONTWAIT) < (ssize_t)NLMSG_LENGTH(sizeof(*route)))
        return true;
    if (message->nlmsg_type == NLMSG_ERROR) {
        int error = -((const struct nlmsgerr *)mnl_nlmsg_get_payload(message))->error;
        return error == ENOBUFS || error == ENOMEM;
    }
    return route->rtm_type != RTN_UNICAST;
}

bool host_has_address(uint32_t address)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    bool own = ask_kernel(address);
    pthread_mutex_unlock(&lock);
    return own;
}
