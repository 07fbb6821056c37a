#include "server/door.h"

#include <netinet/tcp.h>

#include "common/http/relay.h"
#include "common/listener.h"

#define HEAD_TIMEOUT SECONDS(20)
#define IDLE_TIMEOUT SECONDS(620) /* Longer than any SDK keeps an idle connection, so the client closes first. */
#define KEEPALIVE_SECONDS 60
#define CONNECTIONS_MAX 16384
#define HEADERS_MAX 100 /* h2o's limit. It would refuse more in plain text, which no SDK can read. */

struct door {
    struct http_service service;
    struct listener *listener; /* NULL once closed. */
    struct call_server *api;
    struct e2b *e2b;
    size_t max_connections;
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

static void relay_to_api(struct door *door, struct http_exchange *exchange)
{
    int fd = call_server_dial(door->api);
    if (fd < 0)
        http_reply_error(exchange, 503, "the server is overloaded: %s", strerror(-fd));
    else
        http_relay(exchange, stream_new_socket(fd), &(struct http_relay_options){.on_failure = reply_api_failed});
}

static void route(struct http_exchange *exchange, void *data)
{
    struct door *door = data;
    const struct http_head *head = http_request(exchange);
    if (answer_cors(exchange))
        return;
    if (!door->listener)
        http_reply_error(exchange, 503, "the server is stopping");
    else if (head->header_count > HEADERS_MAX)
        http_reply_error(exchange, 431, "more than %d headers", HEADERS_MAX);
    else if (e2b_is_for_sandbox(head)) /* First, since a sandbox has a /health too. */
        e2b_serve_sandbox(door->e2b, exchange);
    else if (streq(head->path, "/health") && (streq(head->method, "GET") || streq(head->method, "HEAD")))
        http_reply_json(exchange, 200, json_pack("{s:s}", "status", "ok"));
    else if (e2b_admit(door->e2b, exchange))
        relay_to_api(door, exchange);
}

static void on_connection(void *data, int fd)
{
    struct door *door = data;
    if (http_connection_count() < door->max_connections)
        http_serve(&door->service, stream_new_socket(fd));
    else
        close(fd);
}

struct door *door_open(int fd, struct e2b *e2b)
{
    /* Accepted sockets inherit these. Keep-alive finds the client that vanished without a word. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_SECONDS}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){KEEPALIVE_SECONDS / 6}, sizeof(int));

    struct door *door = xzalloc(sizeof(*door));
    door->service = (struct http_service){route, door, HEAD_TIMEOUT, IDLE_TIMEOUT, NULL};
    door->listener = listener_new(fd, on_connection, door);
    door->api = call_server_new(e2b_handle, e2b);
    door->e2b = e2b;
    /* A request takes up to three descriptors, and the engine must be left its own. */
    door->max_connections = (size_t)MIN(sysconf(_SC_OPEN_MAX) / 4, CONNECTIONS_MAX);
    return door;
}

void door_close(struct door *door)
{
    listener_free(TAKE(door->listener));
}
