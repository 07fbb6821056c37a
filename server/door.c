/* Clients come in by the port, over TLS if there is a certificate. Sandboxes come in through the gateway, in plain
 * HTTP, and for them there is nothing here but other sandboxes.
 *
 * Nobody can shut the API's clients out by holding connections. One that only waits for its client gives way to a new
 * one. Requests that may last for ever are refused before they take the last quarter, and those to sandboxes' ports,
 * which anyone may make, before they take more than half. */
#include "server/door.h"

#include <netinet/tcp.h>
#include <sys/queue.h>

#include "common/clock.h"
#include "common/http/relay.h"
#include "common/listener.h"
#include "server/address.h"
#include "server/cluster/switchboard.h"
#include "server/dashboard.h"
#include "server/monitor.h"
#include "server/passage.h"

#define CALM_AFTER 1500 /* Longer than other nodes take to hear of a drain. */
#define CALM_PATIENCE SECONDS(10)
#define CALM_REVIEW_INTERVAL 50
#define HEAD_TIMEOUT SECONDS(20)
#define IDLE_TIMEOUT SECONDS(620) /* Longer than any SDK keeps an idle connection, so the client closes first. */
#define KEEPALIVE_SECONDS 60
#define CONNECTIONS_MAX 16384
#define SANDBOX_STREAMS_MAX 1024
#define HEADERS_MAX 100 /* h2o's limit. It would refuse more in plain text, which no SDK can read. */
#define TLS_HANDSHAKE_RECORD 22

struct door {
    struct listener *listener; /* NULL once closed. */
    struct certificate *certificate;
    bool behind_proxy;
    struct call_server *api;
    struct e2b *e2b;
    struct native *native;
    struct switchboard switchboard;  /* It has peers only in a cluster. */
    TAILQ_HEAD(, connection) by_age; /* Of their latest requests, oldest first. */
    size_t connections, max_connections;
    size_t visitors;    /* Those of the connections that sandboxes have made. */
    struct task review; /* Of the keys that requests under way have shown, and of the nodes that they went to. */
    struct {
        struct task *task;
        struct timer *timer;
        int64_t from, deadline;
    } calm;
};

struct connection {
    struct door *door;
    struct http_service service;
    struct e2b_client client;
    enum {
        FROM_CLIENT,
        FROM_SANDBOX,
        FROM_NODE
    } from; /* A node passes on requests of both the others. */
    char address[INET6_ADDRSTRLEN];
    struct http_exchange *http; /* NULL while it is undecided. */
    enum e2b_target target;     /* Of its latest request. */
    struct ticket ticket;       /* Likewise. */
    struct journey journey;     /* Likewise, in a cluster. */
    TAILQ_ENTRY(connection) link;

    /* Until its first byte shows whether it speaks TLS. */
    struct stream *undecided;
    struct timer *patience;
};

/* Any origin may call: credentials travel in headers, which a browser never adds by itself. */
static bool answer_cors(struct http_exchange *exchange)
{
    const struct http_head *head = http_request(exchange);
    if (!http_header(head, "Origin"))
        return false;
    http_reply_header(exchange, "Access-Control-Allow-Origin", "*");
    const char *method = http_header(head, "Access-Control-Request-Method");
    if (!streq(head->method, "OPTIONS") || !method) {
        http_reply_header(exchange, "Access-Control-Expose-Headers", "*");
        return false;
    }
    const char *headers = http_header(head, "Access-Control-Request-Headers");
    http_reply_header(exchange, "Access-Control-Allow-Methods", "%s", method);
    http_reply_header(exchange, "Access-Control-Allow-Headers", "%s", headers ? headers : "*");
    http_reply_header(exchange, "Access-Control-Max-Age", "7200");
    http_reply_empty(exchange, 204);
    return true;
}

static void reply_api_failed(struct http_exchange *exchange, void *data)
{
    http_reply_error(exchange, 500, "the API did not answer");
}

static void relay_to_api(struct door *door, struct http_exchange *exchange, const struct ticket *ticket)
{
    const struct http_header added[] = {
        {REQUEST_ID_HEADER, ticket->record.request_id}, {CLIENT_HEADER, ticket->record.address}, {0}};
    /* Two that the API does not read make room for those. */
    const struct http_head *head = http_request(exchange);
    const char *unread[3] = {0};
    for (size_t i = 0, count = 0; head->header_count + 2 > HEADERS_MAX && i < head->header_count && count < 2; i++)
        if (!e2b_reads_header(head->headers[i].name))
            unread[count++] = head->headers[i].name;
    struct http_relay_options how = {.withheld = unread, .added = added, .on_failure = reply_api_failed};
    int fd = call_server_dial(door->api);
    if (fd < 0)
        http_reply_error(exchange, 503, "the server is overloaded: %s", strerror(-fd));
    else
        http_relay(exchange, stream_new_socket(fd), &how);
}

static bool is_waiting(const struct connection *connection)
{
    return !connection->http || http_awaits_client(connection->http);
}

static void make_youngest(struct connection *connection)
{
    TAILQ_REMOVE(&connection->door->by_age, connection, link);
    TAILQ_INSERT_TAIL(&connection->door->by_age, connection, link);
}

static bool may_last(enum e2b_target target, const struct http_head *head)
{
    return target != E2B_CONTROL_PLANE || native_may_last(head->path) || startswith(head->path, E2B_VOLUME_PREFIX) ||
           startswith(head->path, E2B_UPLOAD_PREFIX);
}

static bool is_too_busy(const struct door *door, bool for_port)
{
    size_t quarter = door->max_connections / 4, busy = 0, on_ports = 0;
    if (door->connections <= 2 * quarter)
        return false;
    const struct connection *connection;
    TAILQ_FOREACH(connection, &door->by_age, link) {
        busy += !is_waiting(connection);
        on_ports += !is_waiting(connection) && connection->target == E2B_PORT;
    }
    return busy > 3 * quarter || (for_port && on_ports > 2 * quarter);
}

static void refuse(struct http_exchange *exchange, const struct error *refusal)
{
    if (refusal->code == EMFILE)
        http_reply_header(exchange, "Retry-After", "1");
    http_reply_error(exchange, refusal->code == EMFILE ? 429 : 503, "%s", refusal->message);
}

static void serve_here(void *data, const struct error *refusal)
{
    struct connection *connection = data;
    struct door *door = connection->door;
    struct http_exchange *exchange = connection->http;
    const struct http_head *head = http_request(exchange);
    struct ticket *ticket = &connection->ticket;
    enum e2b_target target = connection->target;
    /* Who may call a sandbox's own server is for that to say. */
    if (target != E2B_PORT && answer_cors(exchange))
        return;

    bool is_native = target == E2B_CONTROL_PLANE && native_owns(head->path);
    ticket->api = is_native ? "native" : target == E2B_CONTROL_PLANE ? "e2b" : target == E2B_ENVD ? "envd" : "port";
    if (target == E2B_CONTROL_PLANE && !is_native)
        http_reply_header(exchange, REQUEST_ID_HEADER, "%s", ticket->record.request_id);

    if (is_native)
        native_serve(door->native, exchange, ticket, refusal);
    else if (target == E2B_CONTROL_PLANE && monitor_owns(head->path, refusal))
        monitor_serve(exchange, ticket, door->native->server.version);
    else if (refusal)
        refuse(exchange, refusal);
    else if (head->header_count > HEADERS_MAX)
        http_reply_error(exchange, 431, "more than %d headers", HEADERS_MAX);
    else if (target != E2B_CONTROL_PLANE) /* First, since a sandbox has a /health too. */
        e2b_serve_sandbox(door->e2b, &connection->client, exchange, ticket);
    else if (dashboard_owns(head->path))
        dashboard_serve(exchange, ticket);
    else if (startswith(head->path, E2B_VOLUME_PREFIX))
        e2b_serve_volume(door->e2b, exchange, ticket);
    else if (!e2b_serve_upload(door->e2b, exchange, ticket) && e2b_admit(door->e2b, exchange, ticket))
        relay_to_api(door, exchange, ticket);
}

/* Returns false if a node has not said whose request this is. */
static bool prepare_journey(struct connection *connection, struct http_exchange *exchange)
{
    struct journey *journey = &connection->journey;
    struct waybill *waybill = &journey->waybill;
    *journey = (struct journey){.switchboard = &connection->door->switchboard,
                                .exchange = exchange,
                                .ticket = &connection->ticket,
                                .client = &connection->client,
                                .serve = serve_here,
                                .data = connection};
    if (connection->from != FROM_NODE) {
        http_drop_header(exchange, WAYBILL_HEADER);
        waybill->from_proxy = connection->client.is_proxy;
        TEXT_COPY(waybill->address, connection->client.address ?: "");
        return true;
    }
    bool told = waybill_read(exchange, waybill);
    connection->client = (struct e2b_client){isempty(waybill->address) ? NULL : waybill->address, waybill->from_proxy};
    return told;
}

static bool needs_no_other_node(const struct connection *connection, const struct http_head *head)
{
    return !connection->door->switchboard.peers ||
           (connection->target == E2B_CONTROL_PLANE && (monitor_owns(head->path, false) || dashboard_owns(head->path)));
}

static void route(struct http_exchange *exchange, void *data)
{
    struct connection *connection = data;
    struct door *door = connection->door;
    const struct http_head *head = http_request(exchange);
    bool understood = !door->switchboard.peers || prepare_journey(connection, exchange);
    passage_begin(&connection->ticket, door->e2b->engine, &connection->client, head);
    make_youngest(connection);
    enum e2b_target target = connection->target = e2b_target_of(door->e2b, &connection->client, head);
    if (!understood || (target == E2B_CONTROL_PLANE && !connection->client.address)) {
        http_reply_error(exchange, 421, "from a sandbox, only <port>-<id>.%s can be reached", door->e2b->domain);
        return;
    }

    static const struct error stopping = {ESHUTDOWN, "the server is stopping"},
                              overloaded = {EAGAIN, "the server is overloaded: too many streams are open"};
    const struct error *refusal = door->listener ? NULL : &stopping;
    if (!refusal && may_last(target, head) && is_too_busy(door, target == E2B_PORT))
        refusal = &overloaded;
    if (refusal || needs_no_other_node(connection, head)) {
        serve_here(connection, refusal);
        return;
    }
    door->calm.from = door->calm.timer ? clock_monotonic() + CALM_AFTER : 0;
    connection->journey.is_api = target == E2B_CONTROL_PLANE;
    connection->journey.is_native = target == E2B_CONTROL_PLANE && native_owns(head->path);
    journey_begin(&connection->journey);
}

static void on_reply(void *data, int status)
{
    struct connection *connection = data;
    journey_settle(&connection->journey);
    if (connection->ticket.engine)
        passage_end(&connection->ticket, status);
}

/* A reply that streams would otherwise outlive its key. One that has not begun is left to finish, as is the very
 * request that revoked the key. */
static void review_requests(void *data)
{
    struct door *door = data;
    for (struct connection *connection = TAILQ_FIRST(&door->by_age); connection;
         connection = TAILQ_NEXT(connection, link)) {
        const struct ticket *ticket = &connection->ticket;
        if (!isempty(ticket->caller.key) && http_reply_streams(connection->http) &&
            !caller_stands(ticket->engine, &ticket->caller))
            http_reply_abort(connection->http);
        else
            journey_review(&connection->journey);
    }
}

/* Not a redirect: a client that followed it would go on sending its key in clear text first. */
static void refuse_plain_http(struct http_exchange *exchange, void *data)
{
    http_finish(exchange);
    http_reply_error(exchange, 400,
                     "this port speaks HTTPS: use https://, or if a proxy ends TLS, start alcove with --behind-proxy");
}

static void connection_free(void *data)
{
    struct connection *connection = data;
    TAILQ_REMOVE(&connection->door->by_age, connection, link);
    connection->door->connections--;
    connection->door->visitors -= connection->from == FROM_SANDBOX;
    stream_free(connection->undecided);
    timer_free(connection->patience);
    free(connection);
}

static struct connection *connection_new(struct door *door)
{
    struct connection *connection = xzalloc(sizeof(*connection));
    connection->door = door;
    connection->service =
        (struct http_service){route, connection, HEAD_TIMEOUT, IDLE_TIMEOUT, connection_free, false, on_reply};
    TAILQ_INSERT_TAIL(&door->by_age, connection, link);
    door->connections++;
    return connection;
}

/* Returns whether there is room for another connection now. */
static bool make_room(struct door *door)
{
    if (door->connections < door->max_connections)
        return true;
    for (size_t i = 0; i < door->connections; i++) {
        struct connection *oldest = TAILQ_FIRST(&door->by_age);
        if (!is_waiting(oldest)) {
            make_youngest(oldest); /* So that the next search need not pass it again. */
            continue;
        }
        if (oldest->http)
            http_disconnect(oldest->http);
        else
            connection_free(oldest);
        return true;
    }
    return false;
}

static void on_first_byte(void *data)
{
    struct connection *connection = data;
    if (connection->undecided->in.size == 0 && !connection->undecided->eof)
        return;
    timer_free(TAKE(connection->patience));
    struct stream *stream = TAKE(connection->undecided);
    if (stream->in.size > 0 && *buf_data(&stream->in) == TLS_HANDSHAKE_RECORD)
        stream = tls_accept(stream, certificate_context(connection->door->certificate, clock_wall()));
    else
        connection->service.handle = refuse_plain_http;
    connection->http = http_serve(&connection->service, stream);
}

static void on_client(void *data, int fd)
{
    struct door *door = data;
    if (!make_room(door)) {
        close(fd);
        return;
    }
    struct connection *connection = connection_new(door);
    connection->client = (struct e2b_client){address_of_peer(fd, connection->address), door->behind_proxy};
    if (!door->certificate) {
        connection->http = http_serve(&connection->service, stream_new_socket(fd));
        return;
    }
    connection->undecided = stream_new_socket(fd);
    stream_set_owner(connection->undecided, on_first_byte, connection);
    connection->patience = timer_new(connection_free, connection);
    timer_start(connection->patience, HEAD_TIMEOUT);
}

/* All sandboxes together must not be able to shut the clients out. */
static void on_visitor(void *data, int fd)
{
    struct door *door = data;
    if (door->visitors >= door->max_connections / 2 || !make_room(door)) {
        close(fd);
        return;
    }
    door->visitors++;
    struct connection *connection = connection_new(door);
    connection->from = FROM_SANDBOX;
    connection->http = http_serve(&connection->service, stream_new_socket(fd));
}

/* No request comes of one before its certificate has been verified. */
static void on_node(void *data, struct stream *stream)
{
    struct door *door = data;
    if (!make_room(door)) {
        stream_free(stream);
        return;
    }
    struct connection *connection = connection_new(door);
    connection->from = FROM_NODE;
    connection->http = http_serve(&connection->service, stream);
}

struct door *door_open(int fd, struct e2b *e2b, struct native *native, struct certificate *certificate,
                       bool behind_proxy)
{
    /* Accepted sockets inherit these. Keep-alive finds the client that vanished without a word. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_SECONDS / 6}, sizeof(int));

    struct door *door = xzalloc(sizeof(*door));
    TAILQ_INIT(&door->by_age);
    door->listener = listener_new(fd, on_client, door);
    door->certificate = certificate;
    door->behind_proxy = behind_proxy;
    door->api = call_server_new(e2b_handle, e2b);
    door->e2b = e2b;
    door->native = native;
    /* A request takes up to three descriptors, and the engine must be left its own. */
    door->max_connections = (size_t)MIN(sysconf(_SC_OPEN_MAX) / 4, CONNECTIONS_MAX);
    native->max_streams = e2b->max_streams = MIN(door->max_connections / 4, SANDBOX_STREAMS_MAX);
    door->review = (struct task){.run = review_requests, .data = door};
    tenants_on_change(e2b->engine, &door->review);
    engine_accept_visitors(e2b->engine, on_visitor, door);
    return door;
}

int door_open_to_nodes(struct door *door, int fd, struct error *err)
{
    door->switchboard = (struct switchboard){.e2b = door->e2b, .native = door->native};
    cluster_on_change(door->e2b->engine, &door->review);
    return peers_open(door->e2b->engine, fd, on_node, door, &door->switchboard.peers, err);
}

static void review_calm(void *data)
{
    struct door *door = data;
    bool calm = clock_left(door->calm.from) == 0;
    const struct connection *connection;
    TAILQ_FOREACH(connection, &door->by_age, link)
        calm = calm && is_waiting(connection);
    if (calm || clock_left(door->calm.deadline) == 0)
        task_queue(door->calm.task);
    else
        timer_start(door->calm.timer, CALM_REVIEW_INTERVAL);
}

void door_await_calm(struct door *door, struct task *task)
{
    if (door->calm.timer)
        return;
    door->calm.task = task;
    door->calm.timer = timer_new(review_calm, door);
    door->calm.from = clock_monotonic() + CALM_AFTER;
    door->calm.deadline = clock_monotonic() + CALM_PATIENCE;
    review_calm(door);
}

void door_close(struct door *door)
{
    timer_free(TAKE(door->calm.timer));
    task_cancel(&door->review);
    if (door->switchboard.peers)
        peers_close(door->switchboard.peers);
    listener_free(TAKE(door->listener));
}
