/* A flow is a connected socket on the host, so only the address that the guest sent to can answer. */
#include "egress/gateway/udp.h"

#include "common/stream.h"
#include "egress/gateway/dns.h"
#include "egress/gateway/packet.h"
#include "egress/gateway/report.h"

#define IDLE_TIMEOUT SECONDS(120)
#define BURST 64 /* Datagrams for one socket, before the others get a turn. */

struct udp_flow {
    struct flow flow;
    struct watch *socket;
    struct timer *idle;
};

struct dns_flow {
    struct flow flow;
    struct dns_query *query;
};

static void cut_dns(struct flow *flow)
{
    dns_query_cancel(((struct dns_flow *)flow)->query);
    flow_remove(flow);
    free(flow);
}

static void on_dns_answer(void *data, const struct buf *answer)
{
    struct dns_flow *self = data;
    self->query = NULL;
    packet_datagram(&self->flow.key, buf_data(answer), answer->size);
    cut_dns(&self->flow);
}

static void start_dns(struct guest *guest, const struct flow_key *key, const void *message, size_t size)
{
    static const struct flow_type type = {.cut = cut_dns};
    struct dns_flow *self = xzalloc(sizeof(*self));
    flow_add(&self->flow, &type, guest, key);
    self->query = dns_query_start(guest, key, message, size, on_dns_answer, self);
    if (!self->query)
        cut_dns(&self->flow);
}

static bool allows(struct guest *guest, const struct flow_key *key)
{
    const struct settings *settings = gateway.settings;
    struct destination destination = {
        .address = key->address, .on_host = host_has_address(key->address), .port = key->port};
    const struct binding *binding = bindings_next(&guest->bindings, key->address, NULL);
    struct error why = {.message = "it cannot pass the proxy"};
    if (!verdict_allows(settings, guest->policy, &destination, &why)) {
        destination.name = binding ? binding->name : NULL;
        destination.proof = binding ? binding->proof : PROOF_NONE;
        if (binding && verdict_allows(settings, guest->policy, &destination, NULL))
            TEXT_COPY(why.message, "only its name is allowed, which UDP cannot prove");
    } else if (!guest->policy->proxy &&
               (!settings->proxy || targets_have(&settings->no_proxy, NULL, key->address, key->port))) {
        return true;
    }
    report_denied(guest, key, binding ? binding->name : NULL, why.message);
    return false;
}

static bool review(struct flow *flow)
{
    return allows(flow->guest, &flow->key);
}

static void cut(struct flow *flow)
{
    struct udp_flow *self = (struct udp_flow *)flow;
    watch_free(self->socket);
    timer_free(self->idle);
    flow_remove(flow);
    free(self);
}

static void on_idle(void *flow)
{
    cut(flow);
}

static void on_reply(void *data, int events)
{
    struct udp_flow *self = data;
    for (int count = 0; count < BURST; count++) {
        ssize_t size = recv(watch_fd(self->socket), stream_scratch(), STREAM_WINDOW, 0);
        if (size < 0 && errno != EAGAIN)
            packet_port_unreachable(&self->flow.key);
        if (size < 0)
            break;
        self->flow.guest->forwarded += size;
        packet_datagram(&self->flow.key, stream_scratch(), (size_t)size);
    }
    timer_start(self->idle, IDLE_TIMEOUT);
}

static struct udp_flow *start_flow(struct guest *guest, const struct flow_key *key)
{
    static const struct flow_type type = {review, cut, true};
    struct sockaddr_in address = {AF_INET, htons(key->port), {htonl(key->address)}, {0}};
    cleanup_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return NULL;
    struct udp_flow *self = xzalloc(sizeof(*self));
    flow_add(&self->flow, &type, guest, key);
    self->socket = watch_new(take_fd(&fd), UV_READABLE, on_reply, self);
    self->idle = timer_new(on_idle, self);
    return self;
}

static void take_datagram(const struct flow_key *key, const void *data, size_t size)
{
    struct guest *guest = guest_find(key->link);
    struct udp_flow *self = (struct udp_flow *)flow_find(key);
    if (!guest || key->port == 0 || key->address == 0 || (!self && !guest_may_try(guest, key)))
        return;
    bool dns = key->port == DNS_PORT;
    bool allowed = self || ((dns ? dns_may_ask(guest, key) : allows(guest, key)) && guest_has_room(guest, key));
    if (allowed && dns) {
        start_dns(guest, key, data, size);
    } else if (allowed && (self || (self = start_flow(guest, key)))) {
        if (send(watch_fd(self->socket), data, size, 0) >= 0)
            guest->forwarded += (int64_t)size;
        timer_start(self->idle, IDLE_TIMEOUT);
    } else {
        packet_port_unreachable(key);
    }
}

static void on_datagrams(void *data, int events)
{
    struct watch *const *watch = data;
    for (int count = 0; count < BURST; count++) {
        struct sockaddr_in from, to;
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(to))];
        struct msghdr message = {
            &from, sizeof(from), &(struct iovec){stream_scratch(), STREAM_WINDOW}, 1, control, sizeof(control), 0};
        ssize_t size = recvmsg(watch_fd(*watch), &message, 0);
        if (size < 0 || !CMSG_FIRSTHDR(&message))
            return;
        memcpy(&to, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(to));
        struct flow_key key = flow_key_of(IPPROTO_UDP, &from, &to);
        take_datagram(&key, stream_scratch(), (size_t)size);
    }
}

void udp_listen(int fd)
{
    struct watch **watch = xzalloc(sizeof(struct watch *));
    *watch = watch_new(fd, UV_READABLE, on_datagrams, watch);
}
