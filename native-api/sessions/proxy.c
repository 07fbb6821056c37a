#include "native-api/sessions/proxy.h"

#include "common/http/relay.h"
#include "common/http/websocket.h"
#include "engine/ports.h"

#define HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._:[]"
#define HOST_MAX 262

void proxy_drop(struct proxy *proxy)
{
    attachment_free(proxy->attachment);
    stream_free(proxy->tunnel);
    stream_free(proxy->relay);
    websocket_close(proxy->socket, WEBSOCKET_NORMAL);
    timer_free(proxy->linger);
    http_reader_done(&proxy->reply);
    buf_done(&proxy->body);
    free(proxy);
}

void proxy_refuse(struct proxy *proxy, const struct error *err)
{
    const struct sandbox_record *sandbox = attachment_sandbox(proxy->attachment);
    attachment_free(TAKE(proxy->attachment));
    stream_free(TAKE(proxy->tunnel));
    refuse_attachment(proxy->request, sandbox, err);
}

int proxy_port(const struct proxy *proxy)
{
    return (int)json_get_count(attachment_session(proxy->attachment)->target, "port", 0);
}

bool proxy_speaks(const struct proxy *proxy, const char *protocol)
{
    return streq(json_get_string(attachment_session(proxy->attachment)->target, "protocol"), protocol);
}

char *proxy_guest_path(const struct proxy *proxy)
{
    return xasprintf("/%s", proxy->request->rest ? proxy->request->rest : "");
}

char *proxy_prefix(const struct proxy *proxy)
{
    char id[PUBLIC_ID_SIZE];
    return xasprintf("/v1/sessions/%s/proxy", session_public_id(attachment_session(proxy->attachment), id));
}

const char *proxy_public_host(const struct proxy *proxy)
{
    const char *host = request_header(proxy->request, "Host");
    bool usable = !isempty(host) && strlen(host) <= HOST_MAX && !host[strspn(host, HOST_CHARACTERS)];
    return usable ? host : proxy->request->native->domain;
}

static void use_tunnel(struct proxy *proxy)
{
    const struct http_head *head = http_request(proxy->request->exchange);
    const char *rest = startswith(proxy->request->rest, "json");
    attachment_joined(proxy->attachment);
    if (proxy_speaks(proxy, "tcp") && http_asks_upgrade(head))
        proxy_carry_tcp(proxy);
    else if (proxy_speaks(proxy, "cdp") && rest && (!*rest || *rest == '/') && !streq(head->method, "HEAD") &&
             head->length == 0 && !http_asks_upgrade(head))
        proxy_describe_browser(proxy);
    else
        proxy_relay_http(proxy);
}

static void on_answer(void *data)
{
    struct proxy *proxy = data;
    struct error err;
    int r = engine_port_answer(proxy->tunnel);
    if (r == -ECONNREFUSED)
        error_format(&err, ECONNREFUSED, false, "nothing in the sandbox listens on port %d", proxy_port(proxy));
    else if (r < 0)
        error_format(&err, ECONNRESET, false, "cannot reach the sandbox's port: %s", strerror(-r));
    if (r < 0)
        proxy_refuse(proxy, &err);
    else if (r > 0)
        use_tunnel(proxy);
}

static int plan(void *data, const struct session_record *session, struct attachment_plan *ret, struct error *err)
{
    const struct proxy *proxy = data;
    const struct http_head *head = http_request(proxy->request->exchange);
    *ret = (struct attachment_plan){.to_port = true, .max_streams = proxy->request->native->max_streams};
    return proxy_speaks(proxy, "tcp") && http_asks_upgrade(head) ? websocket_check(head, err) : 0;
}

static void dial(void *data, const struct sandbox_record *sandbox, struct attachment_start start)
{
    struct proxy *proxy = data;
    proxy->tunnel = engine_dial_port(sandbox, (uint16_t)proxy_port(proxy));
    stream_set_owner(proxy->tunnel, on_answer, proxy);
}

static void on_end(void *data, const struct error *err)
{
    struct proxy *proxy = data;
    if (proxy->request) {
        proxy_refuse(proxy, err);
        return;
    }
    websocket_close(TAKE(proxy->socket), err->code == ESHUTDOWN ? WEBSOCKET_RESTARTING : WEBSOCKET_REFUSED);
    proxy_drop(proxy);
}

static void on_leave(void *data)
{
    proxy_drop(data);
}

int proxy_serve(struct request *request, const struct pass *pass, struct error *err)
{
    static const struct attachment_handlers handlers = {plan, dial, on_end};
    struct proxy *proxy = request->data = xzalloc(sizeof(*proxy));
    proxy->request = request;
    proxy->attachment = attachment_new(request->engine, &handlers, proxy);
    request_follow(request, NULL, on_leave);
    attachment_open(proxy->attachment, pass->kind->name, pass->session, pass->token);
    return 0;
}
