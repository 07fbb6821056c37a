/* The hub shows us each SYN and drops it. One that is refused is answered with a reset, and never costs a socket. For
 * one that its address allows, we dial first, and pass the outcome on. One that needs a name is let in to show it. */
#include "egress/gateway/gate.h"

#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <netinet/ip_icmp.h>

#include "common/listener.h"
#include "egress/gateway/dns.h"
#include "egress/gateway/report.h"
#include "egress/gateway/tcp.h"

#define HANDSHAKE_TIMEOUT SECONDS(15)
#define BURST 64

static struct watch *log_watch;

static void admit(struct tcp_flow *self)
{
    self->admitted = true;
    timer_start(self->timer, HANDSHAKE_TIMEOUT);
    packet_admit(&self->flow.key, &self->syn);
}

static void on_dialled(void *data, struct stream *stream, bool bare, const struct error *error)
{
    struct tcp_flow *self = data;
    self->dial = NULL;
    self->far = stream;
    self->bare = bare;
    if (!error) {
        admit(self);
        return;
    }
    if (error->code != ECONNREFUSED && error->code != ECONNRESET)
        packet_unreachable(&self->flow.key, &self->syn,
                           error->code == ENETUNREACH ? ICMP_NET_UNREACH : ICMP_HOST_UNREACH);
    tcp_free(self);
}

/* Whether it is allowed as it is, or could be under some name that the guest has looked up. */
static bool could_be_allowed(struct tcp_flow *self)
{
    struct guest *guest = self->flow.guest;
    const struct binding *latest = bindings_next(&guest->bindings, self->flow.key.address, NULL);
    if (self->aim == AIM_STAND_IN && latest)
        self->dialled_name = xstrdup(latest->name);
    struct error why;
    if ((self->by_address = tcp_allows(self, NULL, &why)))
        return true;
    for (const struct binding *binding = latest; binding;
         binding = bindings_next(&guest->bindings, self->flow.key.address, binding)) {
        if (tcp_allows(self, binding->name, binding == latest ? &why : NULL))
            return true;
        guest_charge(guest, binding != latest);
    }
    report_denied(guest, &self->flow.key, latest ? latest->name : NULL, why.message);
    return false;
}

static void take_syn(struct guest *guest, const struct flow_key *key, const struct headers *syn)
{
    struct tcp_flow *self = (struct tcp_flow *)flow_find(key);
    if (self && packet_sequence(&self->syn) == packet_sequence(syn)) {
        if (self->admitted && !self->accepted)
            packet_admit(key, syn);
        return;
    }
    if (!guest_may_try(guest, key))
        return; /* It will send the SYN again, a little later. */
    if (self)
        self->flow.type->cut(&self->flow); /* The guest has forgotten it, and uses the port anew. */
    if (!guest_has_room(guest, key)) {
        packet_reset(key, syn);
        return;
    }

    self = tcp_new(guest, key, syn);
    struct destination destination = tcp_destination(self, NULL);
    if (self->aim == AIM_DNS ? !dns_may_ask(guest, key) : !could_be_allowed(self)) {
        tcp_free(self);
    } else if (self->by_address && dial_is_direct(guest->policy, &destination)) {
        self->dialled = self->direct = true;
        self->dial = dial_start(guest->policy, &destination, &guest->forwarded, on_dialled, self);
    } else {
        admit(self);
    }
}

static void take_packet(uint32_t link, const void *packet, size_t size)
{
    struct guest *guest = guest_find(link);
    struct headers headers;
    struct flow_key key;
    if (!guest || !packet_parse(link, packet, size, &headers, &key) || key.address == 0)
        return;
    if (key.protocol == IPPROTO_TCP) {
        if (packet_is_syn(&headers))
            take_syn(guest, &key, &headers);
    } else if (key.protocol != IPPROTO_ICMP || headers.bytes[sizeof(struct iphdr)] != ICMP_DEST_UNREACH) {
        /* That exception is the guest's kernel turning down a late datagram of ours. */
        report_denied(guest, &key, NULL, "only TCP and UDP pass the gateway");
        packet_unreachable(&key, &headers, ICMP_PKT_FILTERED);
    }
}

static void take_message(const struct nlmsghdr *message)
{
    uint32_t link = 0;
    const struct nlattr *attribute, *payload = NULL;
    mnl_attr_for_each(attribute, message, sizeof(struct nfgenmsg))
    {
        if (mnl_attr_get_type(attribute) == NFULA_IFINDEX_INDEV)
            link = ntohl(mnl_attr_get_u32(attribute));
        else if (mnl_attr_get_type(attribute) == NFULA_PAYLOAD)
            payload = attribute;
    }
    if (payload)
        take_packet(link, mnl_attr_get_payload(payload), mnl_attr_get_payload_len(payload));
}

static void on_log(void *data, int events)
{
    _Alignas(struct nlmsghdr) char buffer[KIB(16)];
    for (int count = 0, left; count < BURST && (left = (int)recv(watch_fd(log_watch), buffer, sizeof(buffer), 0)) > 0;
         count++)
        for (const struct nlmsghdr *message = (void *)buffer; mnl_nlmsg_ok(message, left);
             message = mnl_nlmsg_next(message, &left))
            if (message->nlmsg_type == (NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_PACKET))
                take_message(message);
}

static void on_connection(void *data, int fd)
{
    struct sockaddr_in from = {0}, to = {0};
    getpeername(fd, (struct sockaddr *)&from, &(socklen_t){sizeof(from)});
    getsockname(fd, (struct sockaddr *)&to, &(socklen_t){sizeof(to)});
    struct flow_key key = flow_key_of(IPPROTO_TCP, &from, &to);
    struct tcp_flow *self = (struct tcp_flow *)flow_find(&key);
    if (self && self->admitted && !self->accepted) {
        tcp_start(self, fd);
    } else {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        close(fd);
    }
}

void gate_open(int log, int listener)
{
    log_watch = watch_new(log, UV_READABLE, on_log, NULL);
    tune_socket(listener);
    listener_new(listener, on_connection, NULL);
}
