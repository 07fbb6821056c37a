#include "common/http/relay.h"

#include <inttypes.h>
#include <strings.h>

#include "common/http/confine.h"

#define INTERIM_REPLIES_MAX 8

struct relay {
    struct http_exchange *exchange;
    struct stream *upstream;
    struct http_reader reply;
    struct buf part;
    bool request_sent, upgrading, reusable;
    int interim_replies;
    char *mount, *origin;
    struct http_relay_options options; /* Of what it points to, only the callbacks and `returned` are still valid. */
};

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

bool http_is_hop_header(const char *name)
{
    return listed(hop_headers, name);
}

static bool is_passed_on(const char *name, const struct http_relay_options *options)
{
    for (const struct http_header *added = options->added; added && added->name; added++)
        if (strcasecmp(added->name, name) == 0)
            return false;
    return !http_is_hop_header(name) && !listed(options->withheld, name);
}

/* Never to HTTP/2, whose further requests would pass unseen. */
bool http_asks_upgrade(const struct http_head *request)
{
    const char *protocol = http_header(request, "Upgrade"), *connection = http_header(request, "Connection");
    return protocol && connection && strcasestr(connection, "upgrade") && request->length == 0 && !request->http10 &&
           !strcasestr(protocol, "h2") && !strcasestr(protocol, "HTTP/");
}

static void send_head(struct relay *relay, const struct http_relay_options *options)
{
    const struct http_head *request = http_request(relay->exchange);
    struct buf *out = &relay->upstream->out;
    const char *query = options->query ? options->query : request->query;
    bool has_query = options->query ? *query : query != NULL;
    buf_printf(out, "%s %s%s%s HTTP/1.1\r\n", request->method, options->path ? options->path : request->path,
               has_query ? "?" : "", has_query ? query : "");
    for (const struct http_header *header = request->headers; header < request->headers + request->header_count;
         header++)
        if (is_passed_on(header->name, options))
            buf_printf(out, "%s: %s\r\n", header->name, header->value);
    for (const struct http_header *header = options->added; header && header->name; header++)
        buf_printf(out, "%s: %s\r\n", header->name, header->value);
    if (relay->upgrading)
        buf_printf(out, "Connection: Upgrade\r\nUpgrade: %s\r\n", http_header(request, "Upgrade"));

    int64_t length = options->body ? (int64_t)options->body->size : request->length;
    if (length < 0)
        buf_puts(out, "Transfer-Encoding: chunked\r\n");
    else if (length > 0 || http_header(request, "Content-Length"))
        buf_printf(out, "Content-Length: %" PRId64 "\r\n", length);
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
    http_move_body(&relay->upstream->out, length, &relay->part);
    if (r > 0)
        http_frame_body(&relay->upstream->out, length, NULL, 0);
    relay->request_sent = r > 0;
    return 0;
}

/* Skips interim replies, such as early hints. */
static int read_reply_head(struct relay *relay)
{
    for (;; http_reader_expect_reply(&relay->reply)) {
        int r = http_read_head(&relay->reply, &relay->upstream->in, NULL);
        if (r <= 0)
            return r == 0 && relay->upstream->eof ? -ECONNRESET : r;
        int status = relay->reply.head.status;
        if (status >= 200 || (status == 101 && relay->upgrading && http_header(&relay->reply.head, "Upgrade")))
            return 1;
        if (status < 100 || status == 101 || ++relay->interim_replies > INTERIM_REPLIES_MAX)
            return -EPROTO;
    }
}

/* The path to put under the mount, or NULL if it leads elsewhere or is there already. */
static const char *redirected_path(const struct relay *relay, const struct http_header *header)
{
    if (!relay->mount || strcasecmp(header->name, "Location") != 0)
        return NULL;
    const char *path = startswith(header->value, relay->origin) ?: header->value;
    return startswith(path, "/") && !startswith(path, "//") && !startswith(path, relay->mount) ? path : NULL;
}

static bool is_returned(const char *name, const struct http_relay_options *options)
{
    return !http_is_hop_header(name) && !(options->confined && http_header_escapes(name)) &&
           (!options->returned || listed(options->returned, name));
}

static void forward_header(struct relay *relay, const struct http_header *header)
{
    const char *path = redirected_path(relay, header);
    http_reply_header(relay->exchange, header->name, "%s%s", path ? relay->mount : "", path ?: header->value);
}

/* Returns 1 once the reply has begun, and 0 to wait or after a switch of protocols. */
static int forward_reply_head(struct relay *relay)
{
    const struct http_head *head = &relay->reply.head;
    int r = read_reply_head(relay);
    if (r <= 0)
        return r;
    if (relay->options.confined)
        http_confine(relay->exchange);
    for (size_t i = 0; i < head->header_count; i++)
        if (is_returned(head->headers[i].name, &relay->options))
            forward_header(relay, &head->headers[i]);
    if (head->status == 101) {
        http_reply_header(relay->exchange, "Upgrade", "%s", http_header(head, "Upgrade"));
        http_reply_switch(relay->exchange, TAKE(relay->upstream));
        return 0;
    }
    if (relay->options.on_idle && !head->keep_alive)
        http_finish(relay->exchange);
    http_reply_begin(relay->exchange, head->status, head->length);
    relay->reply.complete |= streq(http_request(relay->exchange)->method, "HEAD");
    return 1;
}

static void forward_reply_body(struct relay *relay)
{
    struct stream *upstream = relay->upstream;
    int r = http_read_body(&relay->reply, &upstream->in, &relay->part, NULL);
    http_reply_move(relay->exchange, &relay->part);

    if (r == 0 && upstream->eof)
        r = http_body_ends_at_eof(&relay->reply) && !upstream->broken ? 1 : -ECONNRESET;
    relay->reusable =
        r > 0 && relay->request_sent && relay->reply.head.keep_alive && upstream->in.size == 0 && !upstream->gone;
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

    relay->upstream->shutdown |= relay->request_sent && http_client_ended(relay->exchange) && relay->options.on_idle;

    int r = http_reply_begun(relay->exchange) ? 1 : forward_reply_head(relay);
    if (r < 0)
        relay->options.on_failure(relay->exchange, relay->options.data);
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
    if (relay->options.on_idle && relay->reusable)
        relay->options.on_idle(TAKE(relay->upstream), relay->options.data);
    else if (relay->options.on_idle)
        http_finish(relay->exchange);
    stream_free(relay->upstream);
    if (relay->options.on_end)
        relay->options.on_end(relay->options.data);
    http_reader_done(&relay->reply);
    buf_done(&relay->part);
    free(relay->mount);
    free(relay->origin);
    free(relay);
}

void http_relay(struct http_exchange *exchange, struct stream *upstream, const struct http_relay_options *options)
{
    struct relay *relay = xzalloc(sizeof(*relay));
    relay->exchange = exchange;
    relay->upstream = upstream;
    relay->options = *options;
    relay->mount = xstrdup(options->mount);
    relay->origin = xstrdup(options->origin);
    relay->upgrading = options->upgrades && http_asks_upgrade(http_request(exchange));
    http_reader_expect_reply(&relay->reply);
    stream_set_owner(upstream, on_upstream_news, relay);
    send_head(relay, options);
    if (options->body)
        buf_append(&upstream->out, buf_data(options->body), options->body->size);
    relay->request_sent = options->body;
    http_attach(exchange, pump, relay_free, relay);
}
