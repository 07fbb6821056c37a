/* The HTTP server joins the client's connection to one end of a pipe, and wslay works on the other. */
#include "common/http/websocket.h"

#include <openssl/sha.h>
#include <strings.h>
#include <wslay/wslay.h>

#include "common/encoding.h"
#include "common/http/relay.h"
#include "common/pipe.h"

#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define KEY_SIZE 16
#define PING_INTERVAL SECONDS(15)
#define CLOSE_TIMEOUT SECONDS(60)
/* Past the window, output grows only by answers. A client that does not read those is not listened to. */
#define UNREAD_MAX (4 * STREAM_WINDOW)

struct websocket {
    struct stream *stream;
    wslay_event_context_ptr context;
    const struct websocket_handlers *handlers; /* NULL once the owner has given it up. */
    void *data;
    struct task wake;
    struct timer *timer; /* To the next ping, and then to the end. */
};

static void websocket_free(struct websocket *socket)
{
    task_cancel(&socket->wake);
    timer_free(socket->timer);
    wslay_event_context_free(socket->context);
    stream_free(socket->stream);
    free(socket);
}

static bool listens(const struct websocket *socket)
{
    return socket->stream->out.size < UNREAD_MAX &&
           (!socket->handlers || socket->handlers->wants_messages(socket->data));
}

static void flush(struct websocket *socket)
{
    wslay_event_send(socket->context);
    stream_kick(socket->stream);
}

static ssize_t take_bytes(wslay_event_context_ptr context, uint8_t *bytes, size_t room, int flags, void *data)
{
    struct websocket *socket = data;
    struct buf *in = &socket->stream->in;
    size_t size = listens(socket) ? MIN(in->size, room) : 0;
    if (size == 0) {
        wslay_event_set_error(context, WSLAY_ERR_WOULDBLOCK);
        return -1;
    }
    memcpy(bytes, buf_data(in), size);
    buf_consume(in, size);
    return (ssize_t)size;
}

static ssize_t give_bytes(wslay_event_context_ptr context, const uint8_t *bytes, size_t size, int flags, void *data)
{
    struct websocket *socket = data;
    buf_append(&socket->stream->out, bytes, size);
    return (ssize_t)size;
}

static void on_message(wslay_event_context_ptr context, const struct wslay_event_on_msg_recv_arg *message, void *data)
{
    struct websocket *socket = data;
    if (socket->handlers && !wslay_is_ctrl_frame(message->opcode))
        socket->handlers->on_message(socket->data, message->msg_length > 0 ? (const char *)message->msg : "",
                                     message->msg_length, message->opcode == WSLAY_BINARY_FRAME);
}

static void progress(void *data)
{
    struct websocket *socket = data;
    struct stream *stream = socket->stream;
    if (wslay_event_want_read(socket->context) && wslay_event_recv(socket->context) < 0)
        wslay_event_shutdown_read(socket->context);
    flush(socket);

    bool deaf = !wslay_event_want_read(socket->context);
    if (deaf)
        buf_clear(&stream->in);
    bool over = deaf || stream->broken || (stream->eof && stream->in.size == 0);
    if (socket->handlers) {
        (over ? socket->handlers->on_gone : socket->handlers->on_drain)(socket->data);
    } else if (over) {
        stream->shutdown = true;
        /* Hanging up on a client that is still sending would reset it before it has read why. */
        if (stream->closed && stream->eof)
            websocket_free(socket);
    }
}

static void on_timer(void *data)
{
    struct websocket *socket = data;
    if (!socket->handlers) {
        websocket_free(socket);
        return;
    }
    if (!websocket_congested(socket) && listens(socket)) /* Else it would keep a dead connection from timing out. */
        wslay_event_queue_msg(socket->context, &(struct wslay_event_msg){.opcode = WSLAY_PING});
    flush(socket);
    timer_start(socket->timer, PING_INTERVAL);
}

int websocket_check(const struct http_head *request, struct error *err)
{
    const char *key = http_header(request, "Sec-WebSocket-Key");
    cleanup_buf struct buf decoded = {0};
    if (!streq(request->method, "GET") || !http_asks_upgrade(request) ||
        strcasecmp(http_header(request, "Upgrade"), "websocket") != 0)
        return error_say(err, EINVAL, "this is a WebSocket, and the request asks for none");
    if (!streq(http_header(request, "Sec-WebSocket-Version"), "13"))
        return error_say(err, EINVAL, "Sec-WebSocket-Version must be 13");
    if (!key || base64_decode(&decoded, key, strlen(key)) < 0 || decoded.size != KEY_SIZE)
        return error_say(err, EINVAL, "Sec-WebSocket-Key must be %d bytes in base64", KEY_SIZE);
    return 0;
}

static void answer_handshake(struct http_exchange *exchange, const char *protocol)
{
    cleanup_free char *proof = xasprintf("%s" KEY_SUFFIX, http_header(http_request(exchange), "Sec-WebSocket-Key"));
    uint8_t sum[SHA_DIGEST_LENGTH];
    cleanup_buf struct buf encoded = {0};
    base64_encode(&encoded, SHA1((const uint8_t *)proof, strlen(proof), sum), sizeof(sum));
    http_reply_header(exchange, "Upgrade", "websocket");
    http_reply_header(exchange, "Sec-WebSocket-Accept", "%s", buf_string(&encoded));
    if (protocol)
        http_reply_header(exchange, "Sec-WebSocket-Protocol", "%s", protocol);
}

struct websocket *websocket_accept(struct http_exchange *exchange, const char *protocol,
                                   const struct websocket_handlers *handlers, void *data)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = take_bytes,
        .send_callback = give_bytes,
        .on_msg_recv_callback = on_message,
    };
    struct websocket *socket = xzalloc(sizeof(*socket));
    *socket = (struct websocket){.handlers = handlers,
                                 .data = data,
                                 .wake = {.run = progress, .data = socket},
                                 .timer = timer_new(on_timer, socket)};
    if (wslay_event_context_server_init(&socket->context, &callbacks, socket) != 0)
        abort(); /* Out of memory. */
    wslay_event_config_set_max_recv_msg_length(socket->context, WEBSOCKET_MESSAGE_MAX);
    timer_start(socket->timer, PING_INTERVAL);

    struct stream *far_end;
    pipe_new(&socket->stream, &far_end);
    stream_set_owner(socket->stream, progress, socket);
    answer_handshake(exchange, protocol);
    http_reply_switch(exchange, far_end);
    return socket;
}

void websocket_close(struct websocket *socket, enum websocket_code code)
{
    if (!socket)
        return;
    socket->handlers = NULL;
    wslay_event_queue_close(socket->context, code, NULL, 0);
    flush(socket);
    timer_start(socket->timer, CLOSE_TIMEOUT);
    websocket_wake(socket);
}

void websocket_send(struct websocket *socket, const char *message, size_t size, bool binary)
{
    uint8_t opcode = binary ? WSLAY_BINARY_FRAME : WSLAY_TEXT_FRAME;
    wslay_event_queue_msg(socket->context, &(struct wslay_event_msg){opcode, (const uint8_t *)message, size});
    flush(socket);
}

bool websocket_congested(const struct websocket *socket)
{
    return stream_congested(socket->stream);
}

void websocket_wake(struct websocket *socket)
{
    task_queue(&socket->wake);
}
