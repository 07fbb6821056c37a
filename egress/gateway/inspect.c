/* The guest's connection and the far one live and end together, so a client's own handling of idle connections and of
 * retries works as it would with nothing between. No reply is ever waited for with a timeout. */
#include "egress/gateway/inspect.h"

#include "common/http/relay.h"
#include "egress/gateway/report.h"
#include "egress/gateway/rewrite.h"
#include "egress/gateway/trust.h"
#include "egress/gateway/uplink.h"

#define HEAD_TIMEOUT SECONDS(120)
#define BODY_TIMEOUT SECONDS(60)
#define HELD_BODIES_MAX 32
#define BYTES_PER_COST KIB(16) /* Of a body to swap, for one new flow. */
#define HANDSHAKES_COST 9      /* Two handshakes, in new flows. */

struct inspector {
    struct tcp_flow *flow;
    struct http_service service;
    struct http_exchange *connection;
    struct stream *far; /* NULL while a relay has it. */
    bool far_is_tls;

    /* Of the request that is being prepared. */
    bool preparing;
    struct rewrite rewrite;
    struct ask *ask;
};

static void reply(struct inspector *self, int status, const char *why)
{
    http_reply_error(self->connection, status, "alcove's gateway: %s", why);
}

static void deny(struct inspector *self, int status, const char *name, const char *why)
{
    report_denied(self->flow->flow.guest, &self->flow->flow.key, name, why);
    reply(self, status, why);
}

static void fail(struct inspector *self, int status, const char *why)
{
    report_failed(self->flow->flow.guest, &self->flow->flow.key, self->flow->name, why);
    reply(self, status, why);
}

static void end_preparing(void *data)
{
    struct inspector *self = data;
    self->preparing = false;
    self->flow->flow.guest->held_bodies -= self->rewrite.syntax != SYNTAX_NONE;
    ask_cancel(TAKE(self->ask));
    rewrite_done(&self->rewrite);
}

static const char *far_failure(const struct inspector *self)
{
    return self->far && self->far_is_tls && !tls_established(self->far) ? tls_failure(self->far) : NULL;
}

/* A failed handshake is kept, to answer the first request with. */
static void on_far_news(void *data)
{
    struct inspector *self = data;
    if (self->preparing)
        http_wake(self->connection);
    else if (!far_failure(self) && (self->far->gone || self->far->in.size > 0))
        http_finish(self->connection);
}

static void on_far_idle(struct stream *far, void *data)
{
    struct inspector *self = data;
    self->far = far;
    stream_set_owner(far, on_far_news, self);
    if (far->gone || far->in.size > 0)
        http_finish(self->connection);
}

/* If the server has hung up, so do we: a client retries that on a connection that had been idle, and not a 502. */
static void on_far_failure(struct http_exchange *exchange, void *data)
{
    http_reply_abort(exchange);
}

static void send_on(struct inspector *self, json_t *values)
{
    struct error err;
    int r = rewrite_fill(&self->rewrite, http_request(self->connection), values, &err);
    if (r < 0) {
        fail(self, r == -EFBIG ? 413 : 403, err.message);
        return;
    }
    http_relay(self->connection, TAKE(self->far),
               &(struct http_relay_options){
                   .added = self->rewrite.headers,
                   .body = self->rewrite.syntax != SYNTAX_NONE ? &self->rewrite.body : NULL,
                   .upgrades = true,
                   .on_failure = on_far_failure,
                   .on_idle = on_far_idle,
                   .data = self,
               });
    end_preparing(self);
    http_wake(self->connection);
}

static void on_values(void *data, json_t *values, int status, const char *message)
{
    struct inspector *self = data;
    self->ask = NULL;
    if (values)
        send_on(self, values);
    else if (status == 503)
        fail(self, status, message);
    else
        deny(self, status, self->flow->name, message);
}

/* No secret is asked for until the server has proved who it is. */
static void prepare(void *data)
{
    struct inspector *self = data;
    const struct http_head *head = http_request(self->connection);
    if (self->ask)
        return;
    if (far_failure(self)) {
        cleanup_free char *why = xasprintf("%s: %s",
                                           SSL_get_verify_result(tls_session(self->far)) != X509_V_OK
                                               ? "the server's certificate does not verify"
                                               : "TLS to the server failed",
                                           far_failure(self));
        http_finish(self->connection);
        fail(self, 502, why);
        return;
    }
    if ((self->far_is_tls && !tls_established(self->far)) ||
        (self->rewrite.syntax != SYNTAX_NONE && http_body_read(self->connection, &self->rewrite.body) <= 0))
        return;

    cleanup_json json_t *needs = rewrite_needs(&self->rewrite, head);
    const struct flow *flow = &self->flow->flow;
    guest_charge(flow->guest, (int64_t)self->rewrite.body.size / BYTES_PER_COST);
    if (json_array_size(needs) > 0)
        self->ask = uplink_ask(flow->guest->sandbox, self->flow->name, flow->key.port, needs, on_values, self);
    else
        send_on(self, NULL);
}

static bool admit_request(struct inspector *self, const struct http_head *head)
{
    struct tcp_flow *flow = self->flow;
    char text[HOST_NAME_SIZE];
    bool clear = request_host(head, text) >= 0;
    const char *name = isempty(text) ? NULL : text;
    /* Then the far side is that name's alone, and so is any secret. */
    bool tied = flow->intercepted || flow->aim == AIM_DOOR || flow->dialled_name;
    struct error why;
    if (!clear) {
        deny(self, 400, flow->name, "a request must have a path as its target, and one Host");
    } else if (self->far && tied && !streq(name, flow->name) && (name || flow->name)) {
        deny(self, 421, name, "the Host is not the name that this connection was made to");
    } else if (!tcp_allows(flow, name, &why)) {
        tcp_explain(flow, name, &why);
        if (!self->far)
            http_finish(self->connection);
        deny(self, 403, name, why.message);
    } else if (flow->intercepted && streq(head->method, "TRACE")) {
        deny(self, 403, name, "TRACE would show the headers that a rule sets");
    } else if (!self->far) {
        http_reply_abort(self->connection);
    } else if (flow->intercepted && !guest_may_try(flow->flow.guest, &flow->flow.key)) {
        reply(self, 429, "the sandbox sends too many requests");
    } else {
        tcp_set_name(flow, name); /* A later policy judges the flow by the request under way. */
        return true;
    }
    return false;
}

static void handle(struct http_exchange *exchange, void *data)
{
    struct inspector *self = data;
    const struct tcp_flow *flow = self->flow;
    const struct http_head *head = http_request(exchange);
    if (!admit_request(self, head))
        return;
    self->preparing = true;
    http_attach(exchange, prepare, end_preparing, self);

    const struct policy *policy = flow->flow.guest->policy;
    struct destination to = tcp_destination(flow, flow->name);
    if (flow->intercepted && verdict_intercepts(gateway.settings, policy, &to))
        rewrite_begin(&self->rewrite, &policy->rules,
                      &(struct rule_request){to.name, head->method, head->path, to.port, is_public_name(to.name)},
                      head);
    if (self->rewrite.syntax == SYNTAX_NONE)
        return;
    if (++flow->flow.guest->held_bodies > HELD_BODIES_MAX)
        reply(self, 429, "the sandbox is sending too many bodies to swap at once");
    else
        http_limit_body(exchange, REWRITE_BODY_MAX, BODY_TIMEOUT);
}

static void on_close(void *data)
{
    struct inspector *self = data;
    stream_free(self->far);
    tcp_free(self->flow);
    free(self);
}

void inspector_cut(struct inspector *inspector)
{
    http_disconnect(inspector->connection);
}

void inspect(struct tcp_flow *flow)
{
    struct inspector *self = flow->inspector = xzalloc(sizeof(*self));
    *self = (struct inspector){
        .flow = flow,
        .service =
            {.handle = handle, .data = self, .head_timeout = HEAD_TIMEOUT, .on_close = on_close, .half_close = true},
        .far = TAKE(flow->far),
        .far_is_tls = flow->intercepted && flow->aim != AIM_DOOR,
    };
    struct stream *near = TAKE(flow->near);
    if (flow->intercepted) {
        guest_charge(flow->flow.guest, HANDSHAKES_COST);
        near = trust_pose_as(near, flow->name);
    }
    if (self->far_is_tls)
        self->far = trust_verify(self->far, flow->name, NULL);
    if (self->far)
        stream_set_owner(self->far, on_far_news, self);
    self->connection = http_serve(&self->service, near);
}
