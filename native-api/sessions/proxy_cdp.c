/* Chrome's pages under /json name its WebSockets by the Host that it was asked as, which has to be localhost. They are
 * read whole, so that those addresses can be made the proxy's. */
#include "common/http/confine.h"
#include "native-api/sessions/proxy.h"

#define DESCRIPTION_MAX ((size_t)MIB(4))

static int read_reply(struct proxy *proxy)
{
    struct stream *tunnel = proxy->tunnel;
    int r = proxy->reply.in_body ? 1 : http_read_head(&proxy->reply, &tunnel->in, NULL);
    if (r > 0)
        r = http_read_body(&proxy->reply, &tunnel->in, &proxy->body, NULL);
    stream_kick(tunnel);
    if (r == 0 && tunnel->eof)
        r = proxy->reply.in_body && http_body_ends_at_eof(&proxy->reply) && !tunnel->broken ? 1 : -ECONNRESET;
    return proxy->body.size > DESCRIPTION_MAX || (r > 0 && proxy->reply.head.status < 200) ? -EPROTO : r;
}

/* An address follows "ws://", or "ws=" in the URL of the inspector. */
static void rewrite(struct proxy *proxy, struct buf *out)
{
    cleanup_free char *own = xasprintf("localhost:%d/", proxy_port(proxy)), *prefix = proxy_prefix(proxy);
    const char *scheme = streq(proxy->request->native->scheme, "https") ? "wss" : "ws";
    const char *text = buf_string(&proxy->body);
    for (const char *mark; out->size <= DESCRIPTION_MAX && (mark = strstr(text, "ws"));) {
        const char *after = mark + strlen("ws");
        const char *joint = startswith(after, "://") ? "://" : *after == '=' ? "=" : NULL;
        const char *rest = joint ? startswith(after + strlen(joint), own) : NULL;
        buf_append(out, text, (size_t)((rest ? mark : after) - text));
        if (rest)
            buf_printf(out, "%s%s%s%s/", scheme, joint, proxy_public_host(proxy), prefix);
        text = rest ? rest : after;
    }
    buf_puts(out, text);
}

static void on_news(void *data)
{
    struct proxy *proxy = data;
    int r = read_reply(proxy);
    if (r < 0)
        proxy_refuse(proxy, &(struct error){ECONNREFUSED, "the port gave no reply that a browser's debugger would"});
    if (r <= 0)
        return;

    cleanup_buf struct buf body = {0};
    rewrite(proxy, &body);
    const char *type = http_header(&proxy->reply.head, "Content-Type");
    struct http_exchange *exchange = take_exchange(TAKE(proxy->request));
    http_confine(exchange);
    http_reply_buffer(exchange, proxy->reply.head.status, type ? type : "application/json", &body);
    proxy_drop(proxy);
}

void proxy_describe_browser(struct proxy *proxy)
{
    const struct http_head *head = http_request(proxy->request->exchange);
    cleanup_free char *path = proxy_guest_path(proxy);
    buf_printf(&proxy->tunnel->out, "%s %s%s%s HTTP/1.1\r\nHost: localhost:%d\r\nConnection: close\r\n\r\n",
               head->method, path, head->query ? "?" : "", head->query ? head->query : "", proxy_port(proxy));
    http_reader_expect_reply(&proxy->reply);
    stream_set_owner(proxy->tunnel, on_news, proxy);
    on_news(proxy);
}
