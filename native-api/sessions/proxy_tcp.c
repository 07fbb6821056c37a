/* A TCP connection on a WebSocket: its bytes travel in binary frames, whose boundaries mean nothing. */
#include "common/http/websocket.h"
#include "native-api/sessions/proxy.h"

#define PIECE_MAX ((size_t)KIB(64))
#define LINGER_TIMEOUT SECONDS(10)

static void forward(void *data)
{
    struct proxy *proxy = data;
    struct stream *tunnel = proxy->tunnel;
    while (tunnel->in.size > 0 && !websocket_congested(proxy->socket)) {
        size_t size = MIN(tunnel->in.size, PIECE_MAX);
        websocket_send(proxy->socket, buf_data(&tunnel->in), size, true);
        buf_consume(&tunnel->in, size);
        stream_kick(tunnel);
    }
    buf_trim(&tunnel->in);
    buf_trim(&tunnel->out);
    if (tunnel->eof && tunnel->in.size == 0) {
        websocket_close(TAKE(proxy->socket), tunnel->broken ? WEBSOCKET_FAILED : WEBSOCKET_NORMAL);
        proxy_drop(proxy);
    }
}

static void on_message(void *data, const char *message, size_t size, bool binary)
{
    struct proxy *proxy = data;
    buf_append(&proxy->tunnel->out, message, size);
    stream_kick(proxy->tunnel);
}

static bool wants_messages(void *data)
{
    const struct proxy *proxy = data;
    return !stream_congested(proxy->tunnel);
}

static void on_lingered(void *data)
{
    proxy_drop(data);
}

/* What the client sent before it left still reaches the guest. But one that takes none of it must not keep the tunnel,
 * which holds off its idle policy. */
static void on_gone(void *data)
{
    struct proxy *proxy = data;
    websocket_close(TAKE(proxy->socket), WEBSOCKET_NORMAL);
    proxy->linger = timer_new(on_lingered, proxy);
    timer_start(proxy->linger, LINGER_TIMEOUT);
    proxy->tunnel->shutdown = true;
    stream_kick(proxy->tunnel);
}

static void on_news(void *data)
{
    struct proxy *proxy = data;
    if (proxy->socket)
        websocket_wake(proxy->socket);
    else if (proxy->tunnel->closed)
        proxy_drop(proxy);
}

void proxy_carry_tcp(struct proxy *proxy)
{
    static const struct websocket_handlers handlers = {on_message, wants_messages, forward, on_gone};
    struct http_exchange *exchange = take_exchange(TAKE(proxy->request));
    cleanup_free char *protocol = choose_protocol(http_request(exchange));
    proxy->socket = websocket_accept(exchange, protocol, &handlers, proxy);
    stream_set_owner(proxy->tunnel, on_news, proxy);
    websocket_wake(proxy->socket);
}
