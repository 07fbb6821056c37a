/* The way is a list of hops. We connect to the first, and ask each proxy in turn for a tunnel to the next. */
#include "egress/gateway/dial.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "egress/gateway/handshake.h"
#include "egress/gateway/lookup.h"
#include "egress/gateway/trust.h"

#define DIAL_TIMEOUT SECONDS(130) /* Just past the guest's own, so that its connect() fails as it would anywhere. */
#define KEEPALIVE_SECONDS 60

enum hop {
    HOP_OPERATOR,
    HOP_SANDBOX,
    HOP_DESTINATION
};

struct dial {
    struct proxy *proxies[HOP_DESTINATION]; /* Copies, since a policy can change meanwhile. Either may be NULL. */
    struct endpoint destination;
    uint32_t address; /* Of the destination, if it is known. */
    enum hop hop;     /* The one that is being reached or spoken to. */

    struct task start;
    struct timer *timer;
    struct lookup *lookup;
    struct watch *connecting;
    struct stream *stream;
    int64_t *meter;
    bool bare;
    struct handshake handshake;
    dial_callback *done;
    void *data;
};

void tune_socket(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    task_cancel(&dial->start);
    timer_free(dial->timer);
    lookup_cancel(dial->lookup);
    watch_free(dial->connecting);
    stream_free(dial->stream);
    handshake_done(&dial->handshake);
    proxy_free(dial->proxies[HOP_OPERATOR]);
    proxy_free(dial->proxies[HOP_SANDBOX]);
    free(dial);
}

/* The operator's proxy is not named, since the message reaches callers. */
static void fail(struct dial *dial, int code, const char *why)
{
    struct error err;
    error_format(&err, code, false, "%s", why ?: strerror(code));
    if (dial->hop != HOP_DESTINATION)
        error_prepend(&err, "%s", dial->hop == HOP_OPERATOR ? "the operator's proxy" : "the egress proxy");
    dial->done(dial->data, NULL, false, &err);
    dial_cancel(dial);
}

static enum hop next_hop(const struct dial *dial)
{
    return dial->hop == HOP_OPERATOR && dial->proxies[HOP_SANDBOX] ? HOP_SANDBOX : HOP_DESTINATION;
}

static const struct endpoint *endpoint_of(const struct dial *dial, enum hop hop)
{
    return hop == HOP_DESTINATION ? &dial->destination : &dial->proxies[hop]->endpoint;
}

static void on_news(void *data);

/* The stream has reached the present hop. */
static void arrive(struct dial *dial)
{
    if (dial->hop == HOP_DESTINATION) {
        stream_set_owner(dial->stream, NULL, NULL);
        dial->done(dial->data, TAKE(dial->stream), dial->bare, NULL);
        dial_cancel(dial);
        return;
    }
    const struct proxy *proxy = dial->proxies[dial->hop];
    if (proxy->tls)
        dial->stream = trust_verify(dial->stream, proxy->server_name ?: proxy->endpoint.host, proxy->authorities);
    dial->bare &= !proxy->tls;
    handshake_done(&dial->handshake);
    dial->handshake = (struct handshake){.proxy = proxy, .to = endpoint_of(dial, next_hop(dial))};
    stream_set_owner(dial->stream, on_news, dial);
    on_news(dial);
}

static void on_news(void *data)
{
    struct dial *dial = data;
    struct error err;
    int r = handshake_advance(&dial->handshake, dial->stream, &err);
    if (r < 0) {
        fail(dial, -r, (dial->handshake.proxy->tls ? tls_failure(dial->stream) : NULL) ?: err.message);
    } else if (r > 0) {
        dial->hop = next_hop(dial);
        arrive(dial);
    }
}

static void on_connected(void *data, int events)
{
    struct dial *dial = data;
    int error = 0;
    getsockopt(watch_fd(dial->connecting), SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error != 0) {
        fail(dial, error, NULL);
        return;
    }
    dial->stream = stream_new_socket(watch_release(TAKE(dial->connecting)));
    dial->stream->meter = dial->meter;
    dial->bare = true;
    arrive(dial);
}

static void connect_to(struct dial *dial, uint32_t to)
{
    struct sockaddr_in address = {AF_INET, htons(endpoint_of(dial, dial->hop)->port), {htonl(to)}, {0}};
    if (to == 0) { /* To the kernel, that is the host itself. */
        fail(dial, EHOSTUNREACH, "its name does not resolve");
        return;
    }
    cleanup_close int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 && errno != EINPROGRESS)) {
        fail(dial, errno, NULL);
        return;
    }
    tune_socket(fd);
    dial->connecting = watch_new(take_fd(&fd), UV_WRITABLE, on_connected, dial);
}

static bool skips_operators_proxy(const struct destination *destination)
{
    const char *name = destination->proof == PROOF_VOUCHED ? destination->name : NULL;
    return !gateway.settings->proxy ||
           (destination->address != 0 &&
            targets_have(&gateway.settings->no_proxy, name, destination->address, destination->port));
}

bool dial_is_direct(const struct policy *policy, const struct destination *destination)
{
    return !policy->proxy && skips_operators_proxy(destination);
}

static void on_operators_proxy_found(void *data, struct lookup_result *result)
{
    struct dial *dial = data;
    dial->lookup = NULL;
    connect_to(dial, result->addresses[0]);
}

/* `address` is that of the present hop, if it is known. */
static void set_out(struct dial *dial, uint32_t address)
{
    const struct proxy *proxy = dial->proxies[HOP_OPERATOR];
    if (proxy)
        dial->hop = HOP_OPERATOR;
    if (proxy && !proxy->endpoint.address)
        dial->lookup =
            lookup_host(&gateway.settings->dns_servers, proxy->endpoint.host, on_operators_proxy_found, dial);
    else
        connect_to(dial, proxy ? proxy->endpoint.address : address);
}

/* A caller chose this proxy, so the operator's rules hold for it as for any destination. */
static void check_sandboxs_proxy(struct dial *dial, uint32_t address)
{
    const struct endpoint *proxy = endpoint_of(dial, HOP_SANDBOX);
    struct destination destination = {proxy->address ? NULL : proxy->host, PROOF_VOUCHED, address,
                                      address != 0 && host_has_address(address), proxy->port};
    struct error why;
    if (!operator_allows(gateway.settings, &destination, &why)) {
        fail(dial, EACCES, why.message);
        return;
    }
    if (!skips_operators_proxy(&destination))
        dial->proxies[HOP_OPERATOR] = proxy_copy(gateway.settings->proxy);
    dial->proxies[HOP_SANDBOX]->endpoint.address = address;
    set_out(dial, address);
}

static void on_sandboxs_proxy_found(void *data, struct lookup_result *result)
{
    struct dial *dial = data;
    dial->lookup = NULL;
    if (result->addresses[0] == 0)
        connect_to(dial, 0);
    else
        check_sandboxs_proxy(dial, result->addresses[0]);
}

static void start(void *data)
{
    struct dial *dial = data;
    const struct endpoint *first = endpoint_of(dial, dial->hop);
    if (dial->hop == HOP_DESTINATION)
        set_out(dial, dial->address);
    else if (first->address || proxy_resolves(first->host))
        check_sandboxs_proxy(dial, first->address);
    else
        dial->lookup = lookup_host(&gateway.settings->dns_servers, first->host, on_sandboxs_proxy_found, dial);
}

static void on_timeout(void *dial)
{
    fail(dial, ETIMEDOUT, NULL);
}

struct dial *dial_start(const struct policy *policy, const struct destination *destination, int64_t *meter,
                        dial_callback *done, void *data)
{
    /* The operator's proxy could resolve a name to another address than was judged, and it can reach private ones. */
    bool by_name = destination->name && (policy->proxy || destination->address == 0);
    struct dial *dial = xzalloc(sizeof(*dial));
    *dial = (struct dial){
        .proxies[HOP_SANDBOX] = proxy_copy(policy->proxy),
        .destination = {.address = by_name ? 0 : destination->address, .port = destination->port},
        .address = destination->address,
        .hop = policy->proxy ? HOP_SANDBOX : HOP_DESTINATION,
        .start = {.run = start, .data = dial},
        .timer = timer_new(on_timeout, dial),
        .meter = meter,
        .done = done,
        .data = data,
    };
    if (!policy->proxy && !skips_operators_proxy(destination))
        dial->proxies[HOP_OPERATOR] = proxy_copy(gateway.settings->proxy);
    if (by_name)
        TEXT_COPY(dial->destination.host, destination->name);
    else
        ipv4_format(destination->address, dial->destination.host);
    timer_start(dial->timer, DIAL_TIMEOUT);
    task_queue(&dial->start);
    return dial;
}
