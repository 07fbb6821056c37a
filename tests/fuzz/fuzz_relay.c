/* The HTTP server and the relay, with a second server behind them. That one gets the requests that the first saw, one
 * for one, so none can be smuggled past the front door; and the same bodies, however the bytes are split. */
#include "common/http/relay.h"
#include "common/pipe.h"
#include "fuzz.h"

struct chain {
    struct http_service origin;
    struct buf line;     /* Of the request that is being relayed, until the origin has seen it. */
    struct buf received; /* The bodies that arrived whole. */
    size_t answered;
};

struct visit {
    struct chain *chain;
    struct http_exchange *exchange;
    struct buf body;
};

static void describe(const struct http_exchange *exchange, struct buf *out)
{
    const struct http_head *head = http_request(exchange);
    buf_clear(out);
    buf_printf(out, "%s %s?%s", head->method, head->path, head->query ?: "");
}

static void on_body(void *data)
{
    struct visit *visit = data;
    if (http_body_read(visit->exchange, &visit->body) <= 0)
        return;
    buf_append(&visit->chain->received, buf_data(&visit->body), visit->body.size);
    visit->chain->answered++;
    http_reply_buffer(visit->exchange, 200, "text/plain", &visit->body);
}

static void visit_free(void *data)
{
    struct visit *visit = data;
    buf_done(&visit->body);
    free(visit);
}

static void at_origin(struct http_exchange *exchange, void *data)
{
    struct visit *visit = xzalloc(sizeof(*visit));
    *visit = (struct visit){.chain = data, .exchange = exchange};
    cleanup_buf struct buf line = {0};
    describe(exchange, &line);
    check(bufs_equal(&line, &visit->chain->line));
    buf_clear(&visit->chain->line);
    http_attach(exchange, on_body, visit_free, visit);
}

static void on_failure(struct http_exchange *exchange, void *data)
{
    http_reply_error(exchange, 502, "the origin did not answer");
}

static void at_door(struct http_exchange *exchange, void *data)
{
    struct chain *chain = data;
    describe(exchange, &chain->line);
    struct stream *near, *far;
    pipe_new(&near, &far);
    http_serve(&chain->origin, far);
    http_relay(exchange, near, &(struct http_relay_options){.on_failure = on_failure});
}

static size_t relay(struct input input, bool split, struct buf *ret_received)
{
    struct chain chain = {.origin = {.handle = at_origin, .data = &chain}};
    cleanup_buf struct buf replies = {0};
    fuzz_converse(at_door, &chain, input, split, &replies);
    buf_done(&chain.line);
    *ret_received = chain.received;
    return chain.answered;
}

static bool run(struct input input)
{
    cleanup_buf struct buf whole = {0}, split = {0};
    size_t answered = relay(input, false, &whole);
    check(relay(input, true, &split) == answered && bufs_equal(&whole, &split));
    return answered > 0;
}

static const struct input seeds[] = {
    SEED("POST /a?b HTTP/1.1\r\nHost: x\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\nHEAD /c HTTP/1.0\r\n\r\n"),
    SEED("PUT /f HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"),
    SEED("GET / HTTP/1.1\r\nConnection: Upgrade, Content-Length\r\nUpgrade: websocket\r\nContent-Length: 1\r\n\r\nx"),
};

FUZZ_TARGET(relay)
