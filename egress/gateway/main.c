/* The server runs this as root, with the hub as a descriptor. It opens its sockets in there, and confines itself. */
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "common/netlink.h"
#include "egress/firewall.h"
#include "egress/gateway/confine.h"
#include "egress/gateway/control.h"
#include "egress/gateway/gate.h"
#include "egress/gateway/packet.h"
#include "egress/gateway/udp.h"
#include "egress/wire.h"

#define QUEUE_SIZE MIB(16)

static int open_socket(int family, int type, int protocol)
{
    int fd = socket(family, type | SOCK_CLOEXEC, protocol);
    if (fd >= 0 && type != SOCK_STREAM) {
        setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){QUEUE_SIZE}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){QUEUE_SIZE}, sizeof(int));
    }
    return fd;
}

static int open_transparent(int type, uint16_t port)
{
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    cleanup_close int fd = open_socket(AF_INET, type, 0);
    if (fd < 0 || setsockopt(fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_IP, IP_RECVORIGDSTADDR, &(int){type == SOCK_DGRAM}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){type == SOCK_STREAM}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return -errno;
    return take_fd(&fd);
}

static int open_log(void)
{
    cleanup_close int fd = open_socket(AF_NETLINK, SOCK_RAW, NETLINK_NETFILTER);
    if (fd < 0 || setsockopt(fd, SOL_NETLINK, NETLINK_NO_ENOBUFS, &(int){1}, sizeof(int)) < 0)
        return -errno;
    struct batch batch = {0};
    struct nfgenmsg group = {AF_INET, NFNETLINK_V0, htons(GATEWAY_LOG_GROUP)};
    struct nfulnl_msg_config_cmd command = {NFULNL_CFG_CMD_BIND};
    struct nfulnl_msg_config_mode mode = {htonl(sizeof(struct headers)), NFULNL_COPY_PACKET, 0};
    struct nlmsghdr *message = batch_add(&batch, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0, &group, sizeof(group));
    mnl_attr_put(message, NFULA_CFG_CMD, sizeof(command), &command);
    mnl_attr_put(message, NFULA_CFG_MODE, sizeof(mode), &mode);
    int r = batch_send(&batch, fd);
    return r < 0 ? r : take_fd(&fd);
}

static int open_control(void)
{
    struct sockaddr_un address;
    socklen_t size = abstract_address(WIRE_SOCKET, &address);
    cleanup_close int fd = open_socket(AF_UNIX, SOCK_STREAM, 0);
    return fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ? -errno
                                                                                                  : take_fd(&fd);
}

static int open_in_hub(void *data, struct error *err)
{
    int control = open_control(), log = open_log(), listener = open_transparent(SOCK_STREAM, GATEWAY_TCP_PORT);
    int udp = open_transparent(SOCK_DGRAM, GATEWAY_UDP_PORT), dns = open_transparent(SOCK_DGRAM, GATEWAY_DNS_PORT);
    int raw = open_socket(AF_INET, SOCK_RAW, IPPROTO_RAW);
    int r = raw < 0 ? -errno : MIN(MIN(control, log), MIN(listener, MIN(udp, dns)));
    if (r < 0)
        return error_set(err, r, "open the sockets in the hub");
    packet_open(raw);
    gate_open(log, listener);
    udp_listen(udp);
    udp_listen(dns);
    control_listen(control);
    return 0;
}

static int start(struct error *err)
{
    prctl(PR_SET_NAME, "alcove-gateway");
    signal(SIGPIPE, SIG_IGN);
    OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL); /* That could name modules, which it can no longer load. */
    host_has_address(INADDR_LOOPBACK);                   /* While it may still open that kind of socket. */
    int r = netns_run(GATEWAY_HUB_FD, open_in_hub, NULL, err);
    close(GATEWAY_HUB_FD);
    return r < 0 ? r : confine(err);
}

int main(int argc, char **argv)
{
    struct error err = {.message = "alcove starts this program by itself"};
    gateway.program = argv[argc - 1];
    if (argc != 2 || start(&err) < 0 || write(STDERR_FILENO, "", 1) < 0) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return EXIT_FAILURE;
}
