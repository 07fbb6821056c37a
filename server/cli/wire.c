#include "server/cli/wire.h"

#include <wslay/wslay.h>

#include "common/encoding.h"

#define CHUNK ((size_t)KIB(64))
#define QUEUE_MAX ((size_t)KIB(256))
#define HEAD_MAX ((size_t)KIB(16))
#define MESSAGE_MAX MIB(16)
#define HANDSHAKE_TIMEOUT SECONDS(30)

struct wire {
    CURL *curl;
    curl_socket_t fd;
    wslay_event_context_ptr context;
    struct buf in, queued;
    struct buf sending;  /* Apart from the queue, since TLS wants a write repeated from the same address. */
    struct buf messages; /* Received, each with a NUL behind it. */
    bool ended;
};

/* A write that fails is no end yet: what the server said before it left is still to be read. */
static void flush(struct wire *wire)
{
    while (wire->sending.size + wire->queued.size > 0) {
        if (wire->sending.size == 0)
            buf_move(&wire->sending, &wire->queued, wire->queued.size);
        size_t sent = 0;
        CURLcode code = curl_easy_send(wire->curl, buf_data(&wire->sending), wire->sending.size, &sent);
        if (code == CURLE_AGAIN)
            return;
        buf_consume(&wire->sending, code == CURLE_OK ? sent : wire->sending.size);
    }
}

/* Returns false if it would have to wait. */
static bool fill(struct wire *wire)
{
    size_t size = 0;
    CURLcode code = curl_easy_recv(wire->curl, buf_reserve(&wire->in, CHUNK), CHUNK, &size);
    if (code == CURLE_AGAIN)
        return false;
    wire->in.size += size;
    wire->ended = size == 0;
    return true;
}

static ssize_t on_hunger(wslay_event_context_ptr context, uint8_t *bytes, size_t room, int flags, void *data)
{
    struct buf *in = &((struct wire *)data)->in;
    room = MIN(room, in->size);
    memcpy(bytes, buf_data(in), room);
    buf_consume(in, room);
    wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
    return room > 0 ? (ssize_t)room : -1;
}

static ssize_t on_frame(wslay_event_context_ptr context, const uint8_t *bytes, size_t size, int flags, void *data)
{
    buf_append(&((struct wire *)data)->queued, bytes, size);
    return (ssize_t)size;
}

static int on_mask(wslay_event_context_ptr context, uint8_t *mask, size_t size, void *data)
{
    random_bytes(mask, size);
    return 0;
}

static void on_message(wslay_event_context_ptr context, const struct wslay_event_on_msg_recv_arg *message, void *data)
{
    struct wire *wire = data;
    if (message->opcode != WSLAY_TEXT_FRAME || message->msg_length == 0)
        return;
    buf_append(&wire->messages, message->msg, message->msg_length);
    buf_append(&wire->messages, "", 1);
}

static void queue_handshake(struct wire *wire, const char *url, const char *path)
{
    const char *host = strchr(url, ':') + strlen("://");
    int host_size = (int)strcspn(host, "/");
    uint8_t nonce[16];
    random_bytes(nonce, sizeof(nonce));
    buf_printf(&wire->queued,
               "GET %s%s HTTP/1.1\r\nHost: %.*s\r\nUser-Agent: alcove\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
               "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ",
               host + host_size, path, host_size, host);
    base64_encode(&wire->queued, nonce, sizeof(nonce));
    buf_puts(&wire->queued, "\r\n\r\n");
}

static int await_handshake(struct wire *wire, struct error *err)
{
    const char *end;
    while (!(end = strstr(buf_string(&wire->in), "\r\n\r\n"))) {
        flush(wire);
        struct pollfd wait = wire_wait(wire);
        if (wire->ended || wire->in.size > HEAD_MAX || (!fill(wire) && poll(&wait, 1, HANDSHAKE_TIMEOUT) == 0))
            return error_say(err, ECONNRESET, "the server did not answer the request for a WebSocket");
    }
    const char *head = buf_data(&wire->in);
    if (!startswith(head, "HTTP/1.1 101"))
        return error_say(err, EPROTO, "the server, or a proxy before it, refused a WebSocket: %.*s",
                         (int)strcspn(head, "\r"), head);
    buf_consume(&wire->in, (size_t)(end - head) + strlen("\r\n\r\n"));
    return 0;
}

int wire_open(struct client *client, const char *path, struct wire **ret, struct error *err)
{
    static const struct wslay_event_callbacks callbacks = {.recv_callback = on_hunger,
                                                           .send_callback = on_frame,
                                                           .genmask_callback = on_mask,
                                                           .on_msg_recv_callback = on_message};
    struct wire *wire = xzalloc(sizeof(*wire));
    if (wslay_event_context_client_init(&wire->context, &callbacks, wire) != 0)
        abort();
    wslay_event_config_set_max_recv_msg_length(wire->context, MESSAGE_MAX);
    int r = client_connect(client, &wire->curl, err);
    if (r >= 0) {
        curl_easy_getinfo(wire->curl, CURLINFO_ACTIVESOCKET, &wire->fd);
        queue_handshake(wire, client->url, path);
        r = await_handshake(wire, err);
    }
    if (r < 0)
        wire_close(wire);
    else
        *ret = wire;
    return r;
}

void wire_close(struct wire *wire)
{
    if (!wire)
        return;
    wslay_event_context_free(wire->context);
    curl_easy_cleanup(wire->curl);
    buf_done(&wire->messages);
    buf_done(&wire->in);
    buf_done(&wire->queued);
    buf_done(&wire->sending);
    free(wire);
}

void wire_send(struct wire *wire, const char *message)
{
    wslay_event_queue_msg(wire->context,
                          &(struct wslay_event_msg){WSLAY_TEXT_FRAME, (const uint8_t *)message, strlen(message)});
    wslay_event_send(wire->context);
    flush(wire);
}

bool wire_congested(const struct wire *wire)
{
    return wire->sending.size + wire->queued.size > QUEUE_MAX;
}

int wire_receive(struct wire *wire, char **ret)
{
    flush(wire);
    while (wire->messages.size == 0) {
        if (wire->ended)
            return -ECONNRESET;
        if (wire->in.size == 0 && !fill(wire))
            return 0;
        if (wslay_event_recv(wire->context) < 0 || !wslay_event_want_read(wire->context))
            wire->ended = true;
        wslay_event_send(wire->context); /* It answers pings by itself. */
    }
    *ret = xstrdup(buf_data(&wire->messages));
    buf_consume(&wire->messages, strlen(buf_data(&wire->messages)) + 1);
    return 1;
}

struct pollfd wire_wait(const struct wire *wire)
{
    return (struct pollfd){wire->fd, (short)(POLLIN | (wire->sending.size + wire->queued.size > 0 ? POLLOUT : 0)), 0};
}
