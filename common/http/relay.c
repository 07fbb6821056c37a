#include "common/http/relay.h"

#include <inttypes.h>
#include <strings.h>

struct relay {
    struct http_exchange *exchange;
    struct stream *upstream;
    struct http_reader reply;
    struct buf part;
    bool request_sent;
    void (*on_failure)(struct http_exchange *exchange);
};

/* These describe one connection or its framing, which each side has of its own. */
static const char *const hop_headers[] = {
    "Connection", "Content-Length",    "Expect",  "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "TE",
    "Trailer",    "Transfer-Encoding", "Upgrade", NULL,
};

static bool listed(const char *const *names, const char *name)
{
    for (; names && *names; names++)
        if (strcasecmp(*names, name) == 0)
            return true;
    return false;
}

static void send_head(struct buf *out, const struct http_head *request, const struct http_relay_options *options)
{
    const char *query = options->query ? options->query : request->query;
    buf_printf(out, "%s %s%s%s HTTP/1.1\r\n", request->method, request->path, isempty(query) ? "" : "?",
               isempty(query) ? "" : query);
    for (size_t i = 0; i < request->header_count; i++) {
        const struct http_header *header = &request->headers[i];
        if (!listed(hop_headers, header->name) && !listed(options->withheld, header->name))
            buf_printf(out, "%s: %s\r\n", header->name, header->value);
    }
    if (request->length > 0)
        buf_printf(out, "Content-Length: %" PRId64 "\r\n", request->length);
    else if (request->length < 0)
        buf_puts(out, "Transfer-Encoding: chunked\r\n");
    buf_puts(out, "\r\n");
}

static int forward_request(struct relay *relay)
{
    if (relay->request_sent || stream_congested(relay->upstream))
        return 0;
    int r = http_body_read(relay->exchange, &relay->part);
    if (r < 0)
        return r;

    int64_t length = http_request(relay->exchange)->length;
    if (relay->part.size > 0)
        http_frame_body(&relay->upstream->out, length, buf_data(&relay->part), relay->part.size);
    buf_clear(&relay->part);
    if (r > 0)
        http_frame_body(&relay->upstream->out, length, NULL, 0);
    relay->request_sent = r > 0;
    return 0;
}

/* Returns 1 once the reply has begun, and 0 to wait. */
static int forward_reply_head(struct relay *relay)
{
    const struct http_head *head = &relay->reply.head;
    int r = http_read_head(&relay->reply, &relay->upstream->in, NULL);
    if (r <= 0)
        return r == 0 && relay->upstream->eof ? -ECONNRESET : r;
    if (head->status < 200)
        return -EPROTO; /* We asked for no interim reply and no upgrade. */

    for (size_t i = 0; i < head->header_count; i++)
        if (!listed(hop_headers, head->headers[i].name))
            http_reply_header(relay->exchange, head->headers[i].name, "%s", head->headers[i].value);
    http_reply_begin(relay->exchange, head->status, head->length);
    relay->reply.complete |= streq(http_request(relay->exchange)->method, "HEAD");
    return 1;
}

static void forward_reply_body(struct relay *relay)
{
    struct stream *upstream = relay->upstream;
    int r = http_read_body(&relay->reply, &upstream->in, &relay->part, NULL);
    http_reply_write(relay->exchange, buf_data(&relay->part), relay->part.size);
    buf_clear(&relay->part);

    if (r == 0 && upstream->eof)
        r = http_body_ends_at_eof(&relay->reply) && !upstream->broken ? 1 : -ECONNRESET;
    if (r > 0)
        http_reply_end(relay->exchange);
    else if (r < 0)
        http_reply_abort(relay->exchange);
}

static void pump(void *data)
{
    struct relay *relay = data;
    stream_kick(relay->upstream);
    if (forward_request(relay) < 0)
        return;

    int r = http_reply_begun(relay->exchange) ? 1 : forward_reply_head(relay);
    if (r < 0)
        relay->on_failure(relay->exchange);
    else if (r > 0 && (!http_reply_congested(relay->exchange) || relay->upstream->eof))
        forward_reply_body(relay);
}

static void on_upstream_news(void *data)
{
    struct relay *relay = data;
    http_wake(relay->exchange);
}

static void relay_free(void *data)
{
    struct relay *relay = data;
    stream_free(relay->upstream);
    http_reader_done(&relay->reply);
    buf_done(&relay->part);
    free(relay);
}

void http_relay(struct http_exchange *exchange, struct stream *upstream, const struct http_relay_options *options)
{
    struct relay *relay = xzalloc(sizeof(*relay));
    relay->exchange = exchange;
    relay->upstream = upstream;
    relay->on_failure = options->on_failure;
    http_reader_expect_reply(&relay->reply);
    stream_set_owner(upstream, on_upstream_news, relay);
    send_head(&upstream->out, http_request(exchange), options);
    http_attach(exchange, pump, relay_free, relay);
}
