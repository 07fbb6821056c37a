/* A request goes through these steps, each of which may wait, or be needless:
 *
 *     catch up   so that a key which another node has revoked is not believed
 *     identify   a stranger's request is refused here, and costs no more
 *     spend      against the tenant's rate, once, where the request came in
 *     read       a create's body, which says where it can go; or ask all nodes
 *     locate     again and again, while the thing is on the move or its node does not answer
 *     connect    and only then send, so that up to here it can still go elsewhere
 *
 * All steps run from the exchange's own callback. */
#include "server/cluster/switchboard.h"

#include "common/clock.h"
#include "common/http/relay.h"
#include "server/cluster/canvass.h"

#define PATIENCE SECONDS(30) /* The SDKs give up after 60. */
#define CONNECT_PATIENCE SECONDS(2)
#define PAUSE_MIN 25
#define PAUSE_MAX 250
#define HOPS_MAX 4
#define BODY_MAX MIB(2)
#define BODY_TIMEOUT SECONDS(30)
#define VALUES_MAX 100000

struct routing;
typedef void step(struct routing *routing);

struct routing {
    struct journey *journey; /* NULL once the client has left. */
    struct engine *engine;
    step *next; /* NULL while it waits. */
    step *then; /* What follows the wait. */
    bool lent;  /* The engine has yet to call back. */
    struct timer *timer;
    int64_t deadline, pause;

    struct bearing bearing;
    struct caller caller;
    struct buf body;
    bool has_body, fresh;
    struct canvass *canvass;
    struct heading heading;
    struct node_record node; /* A copy of the heading's. */
    struct stream *upstream;
    struct error error;
};

static const struct error unreachable = {EAGAIN, "the node that has this does not answer"};

static step locate, choose_way;

static void routing_free(void *data)
{
    struct routing *routing = data;
    routing->journey = NULL;
    if (routing->lent)
        return;
    timer_free(routing->timer);
    canvass_free(routing->canvass);
    stream_free(routing->upstream);
    buf_done(&routing->body);
    free(routing);
}

static void advance(void *data)
{
    struct routing *routing = data;
    if (routing->next)
        routing->next(routing);
}

static void await(struct routing *routing, step *then)
{
    routing->next = NULL;
    routing->then = then;
}

static void wake(void *data)
{
    struct routing *routing = data;
    routing->next = routing->then;
    http_wake(routing->journey->exchange);
}

static void lend(struct routing *routing, step *then)
{
    await(routing, then);
    routing->lent = true;
}

static void on_returned(void *data, const struct error *error)
{
    struct routing *routing = data;
    routing->lent = false;
    if (error)
        routing->error = *error;
    if (routing->journey)
        wake(routing);
    else
        routing_free(routing);
}

/* This and relay() end the routing. */
static void serve_here(struct routing *routing)
{
    struct journey *journey = routing->journey;
    struct error error = routing->error;
    http_attach(journey->exchange, NULL, NULL, NULL);
    routing_free(routing);
    journey->serve(journey->data, error.code != 0 ? &error : NULL);
    http_wake(journey->exchange);
}

static void refuse(struct routing *routing, const struct error *error)
{
    routing->error = *error;
    serve_here(routing);
}

/* What the node that serves a request would have added to its reply. */
static void add_own_headers(const struct journey *journey)
{
    if (journey->is_api)
        http_reply_header(journey->exchange, REQUEST_ID_HEADER, "%s", journey->ticket->record.request_id);
    if (http_header(http_request(journey->exchange), "Origin")) {
        http_reply_header(journey->exchange, "Access-Control-Allow-Origin", "*");
        http_reply_header(journey->exchange, "Access-Control-Expose-Headers", "*");
    }
}

static void on_relay_failed(struct http_exchange *exchange, void *data)
{
    const struct journey *journey = data;
    http_finish(exchange);
    add_own_headers(journey);
    if (journey->is_native)
        native_refuse(exchange, journey->ticket, &unreachable);
    else
        http_reply_error(exchange, 503, "%s", unreachable.message);
}

static void on_relay_idle(struct stream *upstream, void *data)
{
    const struct journey *journey = data;
    peers_keep(journey->switchboard->peers, journey->peer, upstream);
}

static void on_relay_end(void *data)
{
    struct journey *journey = data;
    journey->peer[0] = '\0';
}

static void relay(struct routing *routing)
{
    struct journey *journey = routing->journey;
    enum errand errand = routing->heading.way != HEADING_PEER      ? ERRAND_SERVE
                         : routing->bearing.kind == BEARING_CREATE ? ERRAND_PLACED
                                                                   : ERRAND_ROUTE;
    const struct http_header added[] = {
        {WAYBILL_HEADER, waybill_format(&journey->waybill, errand, (char[WAYBILL_SIZE]){0})},
        {journey->is_api ? REQUEST_ID_HEADER : NULL, journey->ticket->record.request_id},
        {0},
    };
    TEXT_COPY(journey->peer, routing->node.id);
    journey->ticket->api = "relay";
    http_relay(journey->exchange, TAKE(routing->upstream),
               &(struct http_relay_options){.added = added,
                                            .body = routing->has_body ? &routing->body : NULL,
                                            .upgrades = true,
                                            .on_failure = on_relay_failed,
                                            .on_idle = on_relay_idle,
                                            .on_end = on_relay_end,
                                            .data = journey});
    routing_free(routing);
    http_wake(journey->exchange);
}

static void try_later(struct routing *routing, step *then, const struct error *why)
{
    if (clock_left(routing->deadline) == 0) {
        refuse(routing, why);
        return;
    }
    routing->fresh = true;
    routing->pause = MIN(MAX(routing->pause * 3 / 2, PAUSE_MIN), PAUSE_MAX);
    await(routing, then);
    timer_start(routing->timer, routing->pause);
}

static void try_again(struct routing *routing, const struct error *why)
{
    try_later(routing, locate, why);
}

static void miss_node(struct routing *routing)
{
    cluster_note_silence(routing->engine, routing->node.id);
    try_again(routing, &unreachable);
}

static void meet(struct routing *routing)
{
    if (peers_have_met(routing->journey->switchboard->peers, routing->node.id, routing->upstream)) {
        relay(routing);
    } else if (routing->upstream->gone || timer_left(routing->timer) == 0) {
        stream_free(TAKE(routing->upstream));
        miss_node(routing);
    }
}

static void connect_node(struct routing *routing)
{
    routing->upstream = peers_connect(routing->journey->switchboard->peers, &routing->node);
    if (!routing->upstream) {
        miss_node(routing);
        return;
    }
    routing->next = routing->then = meet;
    stream_set_owner(routing->upstream, wake, routing);
    timer_start(routing->timer, CONNECT_PATIENCE);
    meet(routing);
}

/* The APIs read a body for themselves, so one that has been read goes to them by a connection of this node's own. */
static void follow_heading(struct routing *routing)
{
    const struct heading *heading = &routing->heading;
    static const struct error astray = {EAGAIN, "the nodes do not agree yet on which of them has this"};
    if (heading->way == HEADING_NOWHERE)
        refuse(routing, &heading->error);
    else if (heading->way == HEADING_SOON || heading->way == HEADING_SOON_HERE)
        try_again(routing, &heading->error);
    else if (heading->way == HEADING_PEER && routing->journey->waybill.hops >= HOPS_MAX)
        refuse(routing, &astray);
    else if (heading->way == HEADING_PEER || routing->has_body)
        connect_node(routing);
    else
        serve_here(routing);
}

static void on_located(void *data, const struct heading *heading)
{
    struct routing *routing = data;
    struct journey *journey = routing->journey;
    routing->heading = *heading;
    if (heading->way == HEADING_SOON_HERE && routing->deadline - clock_monotonic() <= 2L * PAUSE_MAX)
        routing->heading.way = HEADING_HERE;
    if (heading->way == HEADING_SOON_HERE)
        routing->heading.error = (struct error){EAGAIN, "this is moving to another node"};
    routing->node = heading->way == HEADING_PEER ? *heading->peer : *cluster_self(routing->engine);
    if (journey && routing->heading.way == HEADING_HERE && !journey->pinned) {
        TEXT_COPY(journey->subject, heading->subject);
        cluster_pin(routing->engine, journey->subject);
        journey->pinned = true;
    }
    on_returned(routing, NULL);
}

static void locate(struct routing *routing)
{
    lend(routing, follow_heading);
    cluster_locate(routing->engine, &routing->bearing, routing->fresh, on_located, routing);
}

static void read_create(struct routing *routing)
{
    const struct journey *journey = routing->journey;
    if (http_body_read(journey->exchange, &routing->body) <= 0)
        return;
    const struct buf *text = &routing->body;
    cleanup_json json_t *body = json_has_more_values(buf_data(text), text->size, VALUES_MAX)
                                    ? NULL
                                    : json_loadb(buf_data(text), text->size, JSON_ALLOW_NUL, NULL);
    routing->has_body = true;
    if (journey->is_native)
        native_bearing_of_create(journey->switchboard->native, body, &routing->bearing);
    else
        e2b_bearing_of_create(journey->switchboard->e2b, body, &routing->bearing);
    locate(routing);
}

static void begin_create(struct routing *routing)
{
    struct journey *journey = routing->journey;
    struct waybill *waybill = &journey->waybill;
    const struct node_record *self = cluster_self(routing->engine);
    bool has_room = cluster_has_room(routing->engine), is_back = strstr(waybill->full, node_mark(self));
    size_t size = strlen(waybill->full);
    if (!has_room && !is_back && node_runs_sandboxes(self))
        snprintf(waybill->full + size, sizeof(waybill->full) - size, "%s,", node_mark(self));
    TEXT_COPY(routing->bearing.full, waybill->full);
    if (waybill->errand == ERRAND_PLACED && (has_room || is_back || waybill->hops >= HOPS_MAX)) {
        serve_here(routing);
    } else if (http_request(journey->exchange)->length > BODY_MAX) {
        routing->bearing.kind = BEARING_WORKER; /* For its API to refuse. */
        locate(routing);
    } else if (http_limit_body(journey->exchange, BODY_MAX, BODY_TIMEOUT)) {
        routing->next = read_create;
        read_create(routing);
    }
}

static void canvass(struct routing *routing, enum errand errand, step *then)
{
    const struct journey *journey = routing->journey;
    static const struct error overloaded = {EAGAIN, "the server is overloaded"};
    routing->canvass = canvass_new(routing->engine, journey->switchboard->peers, http_request(journey->exchange),
                                   &journey->waybill, errand, wake, routing);
    if (routing->canvass)
        await(routing, then);
    else
        try_later(routing, choose_way, &overloaded);
}

static void reply_for_all(struct routing *routing)
{
    const struct journey *journey = routing->journey;
    const struct answers *answers = canvass_answers(routing->canvass);
    if (!answers->body && json_object_size(answers->merged) == 0) {
        refuse(routing, &unreachable);
        return;
    }
    await(routing, NULL);
    journey->ticket->api = "relay";
    add_own_headers(journey);
    http_reply_json(journey->exchange, answers->body ? answers->status : 200,
                    json_incref(answers->body ?: answers->merged));
}

static void locate_signer(struct routing *routing, const char *sandbox)
{
    routing->bearing.kind = sandbox ? BEARING_SANDBOX : BEARING_WORKER;
    TEXT_COPY(routing->bearing.id, sandbox ?: "");
    locate(routing);
}

static void follow_signer(struct routing *routing)
{
    const struct answers *answers = canvass_answers(routing->canvass);
    const char *sandbox = json_get_string(answers->merged, "sandbox");
    bool complete = answers->complete;
    cleanup_free char *id = xstrdup(sandbox);
    canvass_free(TAKE(routing->canvass));
    if (id || complete)
        locate_signer(routing, id);
    else
        refuse(routing, &unreachable);
}

static void find_signer(struct routing *routing)
{
    const struct journey *journey = routing->journey;
    const char *own = e2b_find_signer(journey->switchboard->e2b, journey->exchange);
    if (own || !strstr(http_request(journey->exchange)->query ?: "", "signature="))
        locate_signer(routing, own);
    else
        canvass(routing, ERRAND_FIND_SIGNER, follow_signer);
}

static void choose_way(struct routing *routing)
{
    if (routing->error.code != 0)
        serve_here(routing);
    else if (routing->bearing.kind == BEARING_UNREAD)
        begin_create(routing);
    else if (routing->bearing.kind == BEARING_ALL)
        canvass(routing, ERRAND_SERVE, reply_for_all);
    else if (routing->bearing.kind == BEARING_SIGNED)
        find_signer(routing);
    else
        locate(routing);
}

static void identify(struct routing *routing)
{
    struct journey *journey = routing->journey;
    struct bearing *bearing = &routing->bearing;
    if (routing->error.code != 0) {
        refuse(routing, &DATABASE_UNREACHABLE);
        return;
    }
    if (journey->waybill.errand == ERRAND_SERVE ||
        caller_identify(routing->engine, bearing->token, bearing->behalf, &routing->caller, NULL) < 0) {
        serve_here(routing);
        return;
    }
    journey->waybill.version = cluster_version(routing->engine);
    journey->ticket->caller = routing->caller;
    TEXT_COPY(bearing->tenant, routing->caller.tenant);
    if (bearing->kind == BEARING_HOME)
        TEXT_COPY(bearing->id, bearing->tenant);
    if (journey->waybill.hops == 0 && cluster_spend(routing->engine, &routing->caller, on_returned, routing))
        lend(routing, choose_way);
    else
        choose_way(routing);
}

static void set_out(struct routing *routing)
{
    const struct waybill *waybill = &routing->journey->waybill;
    if (!routing->bearing.shows_key) {
        (waybill->errand == ERRAND_SERVE ? serve_here : choose_way)(routing);
    } else if (!routing->bearing.token && routing->bearing.kind != BEARING_ANY) {
        serve_here(routing);
    } else if (waybill->version != 0 && waybill->version <= cluster_version(routing->engine)) {
        identify(routing);
    } else {
        lend(routing, identify);
        cluster_catch_up(routing->engine, on_returned, routing);
    }
}

static void name_signer(const struct journey *journey)
{
    const char *sandbox = e2b_find_signer(journey->switchboard->e2b, journey->exchange);
    journey->ticket->api = "relay";
    if (sandbox)
        http_reply_json(journey->exchange, 200, json_pack("{s:s}", "sandbox", sandbox));
    else
        http_reply_empty(journey->exchange, 404);
}

void journey_begin(struct journey *journey)
{
    const struct switchboard *switchboard = journey->switchboard;
    const struct http_head *head = http_request(journey->exchange);
    if (journey->waybill.errand == ERRAND_FIND_SIGNER) {
        name_signer(journey);
        return;
    }
    struct routing *routing = xzalloc(sizeof(*routing));
    *routing = (struct routing){
        .journey = journey,
        .engine = switchboard->e2b->engine,
        .next = set_out,
        .timer = timer_new(wake, routing),
        .deadline = clock_monotonic() + PATIENCE,
        .fresh = journey->waybill.hops > 0,
    };
    if (journey->is_native)
        native_bearing(head, &routing->bearing);
    else
        e2b_bearing(switchboard->e2b, journey->client, head, &routing->bearing);
    http_attach(journey->exchange, advance, routing_free, routing);
}

void journey_settle(struct journey *journey)
{
    if (journey->pinned)
        cluster_unpin(journey->switchboard->e2b->engine, journey->subject);
    journey->pinned = false;
}

void journey_review(struct journey *journey)
{
    if (!journey->switchboard)
        return;
    const struct engine *engine = journey->switchboard->e2b->engine;
    bool orphaned = !isempty(journey->peer) && !cluster_member(engine, journey->peer);
    bool left_behind = !isempty(journey->subject) && !cluster_holds(engine, journey->subject);
    if ((orphaned || left_behind) && http_reply_streams(journey->exchange))
        http_reply_abort(journey->exchange);
    else if (orphaned && !http_reply_begun(journey->exchange))
        on_relay_failed(journey->exchange, journey);
}
