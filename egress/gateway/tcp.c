/* Two things must come together, in either order: the name that the guest's first bytes claim, and the far side. Then
 * the flow is relayed as it is, or inspected. Its first bytes are looked at even where no rule needs that, so that a
 * later policy can judge it by its name. */
#include "egress/gateway/tcp.h"

#include "egress/addresses.h"
#include "egress/gateway/dns.h"
#include "egress/gateway/inspect.h"
#include "egress/gateway/report.h"
#include "egress/gateway/splice.h"
#include "egress/wire.h"

#define PROOF_TIMEOUT SECONDS(10)
#define NAME_WAIT \
    200 /* Before a proxy is asked for an address, in case this is a protocol whose server speaks first. */
#define DNS_IDLE_TIMEOUT SECONDS(30)
#define SNIFFS_MAX 64

struct destination tcp_destination(const struct tcp_flow *self, const char *name)
{
    const struct flow_key *key = &self->flow.key;
    /* A proof lasts as long as the flow, though the lookup may expire. */
    enum proof proof =
        streq(name, self->name) ? self->proof : bindings_prove(&self->flow.guest->bindings, name, key->address);
    return (struct destination){name, proof, self->aim == AIM_WORLD ? key->address : 0, self->on_host, key->port};
}

bool tcp_allows(const struct tcp_flow *self, const char *name, struct error *why)
{
    const struct policy *policy = self->flow.guest->policy;
    struct destination destination = tcp_destination(self, name);
    if (self->aim == AIM_DOOR &&
        (!is_public_name(name) || destination.proof == PROOF_NONE || destination.port != gateway.public.port))
        return error_say(why, EACCES, "the gateway serves only DNS and sandboxes' public URLs") >= 0;
    if (self->aim == AIM_STAND_IN && !self->dialled_name)
        return error_say(why, EACCES, "the sandbox has not looked up a name with this address") >= 0;
    /* Where a proxy takes it counts too, whichever name it claims. */
    struct destination dialled = tcp_destination(self, self->dialled_name);
    return verdict_allows(gateway.settings, policy, &destination, why) &&
           (!dialled.name || streq(dialled.name, name) || verdict_allows(gateway.settings, policy, &dialled, why));
}

void tcp_set_name(struct tcp_flow *self, const char *name)
{
    self->proof = tcp_destination(self, name).proof;
    free(self->name);
    self->name = xstrdup(name);
}

static void reset(struct stream *stream)
{
    if (stream)
        stream->reset = true;
    stream_free(stream);
}

void tcp_free(struct tcp_flow *self)
{
    if (!self->accepted)
        packet_reset(&self->flow.key, &self->syn);
    flow_remove(&self->flow);
    timer_free(self->timer);
    dial_cancel(self->dial);
    dns_query_cancel(self->query);
    splice_free(self->splice);
    reset(self->near);
    reset(self->far);
    proxy_free(self->proxy);
    free(self->name);
    free(self->dialled_name);
    free(self);
}

static void on_end(void *self)
{
    tcp_free(self);
}

static void cut(struct flow *flow)
{
    struct tcp_flow *self = (struct tcp_flow *)flow;
    if (self->inspector)
        inspector_cut(self->inspector);
    else
        tcp_free(self);
}

static bool needs_interception(const struct tcp_flow *self)
{
    struct destination to = tcp_destination(self, self->name);
    /* The door trusts the Host of what we hand it, and TLS would hide that from us. */
    return self->speech == SPEECH_TLS &&
           (self->aim == AIM_DOOR || verdict_intercepts(gateway.settings, self->flow.guest->policy, &to));
}

/* Each request on a connection can name another host. */
static bool needs_each_host(const struct tcp_flow *self)
{
    return self->speech == SPEECH_HTTP &&
           (!self->by_address || verdict_heeds_names(gateway.settings, self->flow.guest->policy));
}

static bool review(struct flow *flow)
{
    struct tcp_flow *self = (struct tcp_flow *)flow;
    if (self->aim == AIM_DNS)
        return true; /* Each query is judged. */
    self->by_address = tcp_allows(self, NULL, NULL);
    struct error why;
    /* One that has yet to show its name will be judged then, but it must not keep a far side that it could not get. */
    if ((self->speech != SPEECH_UNCLEAR || self->dialled) && !tcp_allows(self, self->name, &why)) {
        report_denied(flow->guest, &flow->key, self->name, why.message);
        return false;
    }
    bool relayed = self->splice || self->joined;
    if (relayed && needs_each_host(self)) {
        self->sealed = true; /* The reply under way may finish. */
        if (self->splice)
            splice_seal(self->splice);
    }
    return !(relayed && needs_interception(self)) &&
           (!self->dialled || self->aim == AIM_DOOR || proxy_equal(self->proxy, flow->guest->policy->proxy));
}

static bool is_quiet(const struct stream *stream)
{
    return stream->in.size == 0 && stream->out.size == 0 && !stream->gone && !stream->shutdown;
}

/* Copies until all that was read so far has left, and then leaves the rest to the kernel. */
static void relay(struct tcp_flow *self)
{
    if ((self->sealed && self->near->in.size > 0) || stream_join(self->near, self->far)) {
        tcp_free(self);
    } else if (self->bare && is_quiet(self->near) && is_quiet(self->far)) {
        self->splice = splice_new(stream_release_socket(TAKE(self->near)), stream_release_socket(TAKE(self->far)),
                                  &self->flow.guest->forwarded, on_end, self);
        if (self->sealed)
            splice_seal(self->splice);
    }
}

static void advance(void *self);

static void on_dialled(void *data, struct stream *stream, bool bare, const struct error *error)
{
    struct tcp_flow *self = data;
    self->dial = NULL;
    if (error) {
        report_failed(self->flow.guest, &self->flow.key, self->name, error->message);
        tcp_free(self);
        return;
    }
    self->far = stream;
    self->bare = bare;
    stream_set_owner(stream, advance, self);
    advance(self);
}

static void dial_door(struct tcp_flow *self)
{
    struct sockaddr_un address;
    socklen_t size = abstract_address(gateway.door, &address);
    struct error err;
    struct ucred peer = {.uid = (uid_t)-1};
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* While there is no server, anyone on the host could take its name. */
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0)
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    struct stream *door = peer.uid == 0 ? stream_new_socket(take_fd(&fd)) : NULL;
    if (door)
        door->meter = &self->flow.guest->forwarded;
    else
        error_format(&err, ECONNREFUSED, false, "the server does not answer");
    on_dialled(self, door, true, door ? NULL : &err);
}

static void dial(struct tcp_flow *self)
{
    const struct policy *policy = self->flow.guest->policy;
    struct destination destination = tcp_destination(self, self->proof != PROOF_NONE ? self->name : self->dialled_name);
    self->dialled = true;
    if (self->aim == AIM_DOOR) {
        dial_door(self);
        return;
    }
    self->direct = dial_is_direct(policy, &destination);
    self->proxy = proxy_copy(policy->proxy);
    self->dial = dial_start(policy, &destination, &self->flow.guest->forwarded, on_dialled, self);
    char *name = policy->proxy || self->aim == AIM_STAND_IN ? xstrdup(destination.name) : NULL;
    free(self->dialled_name);
    self->dialled_name = name;
}

/* Returns false while it is worth waiting for more. */
static bool identify(struct tcp_flow *self, bool overdue)
{
    const struct policy *policy = self->flow.guest->policy;
    const struct buf *first = &self->near->in;
    char name[HOST_NAME_SIZE] = "";
    if (first->size > self->sniffed_size && self->sniffs++ < SNIFFS_MAX)
        self->speech = sniff(first, name);
    self->sniffed_size = first->size;
    if (!isempty(name))
        tcp_set_name(self, name);

    /* What looks like the start of TLS or HTTP may be all that another protocol sends, before it waits for an answer.
     */
    bool names_matter = !self->by_address || !self->direct || policy->intercept || policy->rules.count > 0 ||
                        verdict_heeds_names(gateway.settings, policy);
    bool far_spoke = self->far && (self->far->in.size > 0 || self->far->eof);
    if (self->speech == SPEECH_UNCLEAR &&
        (overdue || far_spoke || self->near->eof || (first->size > 0 && !names_matter)))
        self->speech = SPEECH_OTHER;
    if (self->speech == SPEECH_UNCLEAR && first->size > 0 && timer_left(self->timer) == 0)
        timer_start(self->timer, PROOF_TIMEOUT);
    return self->speech != SPEECH_UNCLEAR;
}

/* A refusal of plain HTTP is left to the inspector, which can say why. */
static bool refuse(struct tcp_flow *self)
{
    struct error why;
    if (tcp_allows(self, self->name, &why))
        return false;
    if (self->speech == SPEECH_HTTP) {
        dial_cancel(TAKE(self->dial));
        reset(TAKE(self->far));
        inspect(self);
        return true;
    }
    tcp_explain(self, self->name, &why);
    report_denied(self->flow.guest, &self->flow.key, self->name, why.message);
    tcp_free(self);
    return true;
}

void tcp_explain(const struct tcp_flow *self, const char *name, struct error *why)
{
    if (self->by_address || self->aim == AIM_DOOR)
        return;
    if (!name)
        TEXT_COPY(
            why->message,
            "it is allowed only by name, and shows none as a TLS server name or an HTTP Host; allow its address too");
    else if (tcp_destination(self, name).proof == PROOF_NONE &&
             verdict_allows_lookup(gateway.settings, self->flow.guest->policy, name, NULL))
        TEXT_COPY(why->message, "the sandbox's lookup of that name did not give this address");
}

static void proceed(struct tcp_flow *self, bool overdue)
{
    if (self->speech == SPEECH_UNCLEAR) {
        if (!identify(self, overdue))
            return;
        timer_stop(self->timer);
        if (refuse(self))
            return;
    }
    if (!self->dialled) {
        dial(self);
    } else if (self->far && !self->joined &&
               ((self->intercepted = needs_interception(self)) || needs_each_host(self))) {
        inspect(self);
    } else if (self->far) {
        self->joined = true;
        relay(self);
    } else if (self->near->broken) {
        tcp_free(self);
    }
}

static void advance(void *self)
{
    proceed(self, false);
}

static void serve_dns(void *data);

static void on_dns_answer(void *data, const struct buf *answer)
{
    struct tcp_flow *self = data;
    self->query = NULL;
    buf_append(&self->near->out, &(uint16_t){htons((uint16_t)answer->size)}, sizeof(uint16_t));
    buf_append(&self->near->out, buf_data(answer), answer->size);
    serve_dns(self);
}

/* One query at a time, each behind its length. */
static void serve_dns(void *data)
{
    struct tcp_flow *self = data;
    struct stream *near = self->near;
    const uint8_t *bytes = (const uint8_t *)buf_data(&near->in);
    size_t size = near->in.size < 2 ? SIZE_MAX : 2U + (size_t)(bytes[0] << 8 | bytes[1]);
    stream_kick(near);
    if (self->query || stream_congested(near))
        return;
    if (near->in.size >= size) {
        if (guest_may_try(self->flow.guest, &self->flow.key))
            self->query = dns_query_start(self->flow.guest, &self->flow.key, bytes + 2, size - 2, on_dns_answer, self);
        buf_consume(&near->in, size);
        timer_start(self->timer, DNS_IDLE_TIMEOUT);
        if (!self->query)
            tcp_free(self);
    } else if (near->eof && near->out.size == 0) {
        stream_free(TAKE(self->near));
        tcp_free(self);
    }
}

static void on_timer(void *data)
{
    struct tcp_flow *self = data;
    if (!self->accepted || self->aim == AIM_DNS)
        tcp_free(self);
    else if (self->by_address && !self->dialled)
        dial(self);
    else
        proceed(self, true);
}

struct tcp_flow *tcp_new(struct guest *guest, const struct flow_key *key, const struct headers *syn)
{
    static const struct flow_type type = {review, cut, true};
    struct tcp_flow *self = xzalloc(sizeof(*self));
    flow_add(&self->flow, &type, guest, key);
    self->syn = *syn;
    self->timer = timer_new(on_timer, self);
    if (key->port == DNS_PORT)
        self->aim = AIM_DNS;
    else if (key->address == GATEWAY_ADDRESS)
        self->aim = AIM_DOOR;
    else if (gateway.settings->proxy_resolves && (key->address & STAND_IN_MASK) == STAND_IN_NETWORK)
        self->aim = AIM_STAND_IN;
    else
        self->on_host = host_has_address(key->address);
    return self;
}

void tcp_start(struct tcp_flow *self, int fd)
{
    self->accepted = true;
    self->flow.guest->connections += self->aim != AIM_DNS;
    self->near = stream_new_socket(fd);
    stream_set_owner(self->near, self->aim == AIM_DNS ? serve_dns : advance, self);
    if (self->far) {
        timer_stop(self->timer);
        stream_set_owner(self->far, advance, self);
        advance(self);
    } else {
        timer_start(self->timer, self->aim == AIM_DNS ? DNS_IDLE_TIMEOUT
                                 : self->by_address   ? NAME_WAIT
                                                      : PROOF_TIMEOUT);
    }
}
