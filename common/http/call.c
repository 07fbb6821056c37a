/* Calls are carried by h2o, over a socketpair each. It buffers a whole request before it lets anyone look at it, so
 * it never faces a client: the front door decides what reaches it, and keeps the deadlines. */
#include "common/http/call.h"

#include <h2o.h>
#include <poll.h>

#define NO_TIMEOUT SECONDS(24 * 3600)

struct call_server {
    h2o_globalconf_t config;
    h2o_context_t context;
    h2o_accept_ctx_t acceptor;
};

struct handler {
    h2o_handler_t super;
    call_handler *handle;
    void *data;
};

struct carried_call {
    struct call call;
    h2o_req_t *request;           /* NULL once h2o has dropped it. */
    struct carried_call **anchor; /* In the request's pool. */
};

static void on_request_dropped(void *anchor)
{
    struct carried_call *carried = *(struct carried_call **)anchor;
    if (carried)
        carried->request = NULL;
}

static const char *pool_string(h2o_req_t *request, h2o_iovec_t text)
{
    return h2o_strdup(&request->pool, text.len > 0 ? text.base : "", text.len).base;
}

static struct http_head head_of(h2o_req_t *request)
{
    /* Not path_normalized, which has decoded "%2F" already. */
    char *target = (char *)pool_string(request, request->path);
    struct http_head head = {.method = pool_string(request, request->method), .header_count = request->headers.size};
    head.path = strsep(&target, "?");
    head.query = target;
    head.headers = h2o_mem_alloc_pool(&request->pool, (head.header_count + 1) * sizeof(*head.headers));
    for (size_t i = 0; i < head.header_count; i++) {
        const h2o_header_t *header = &request->headers.entries[i];
        head.headers[i] =
            (struct http_header){pool_string(request, *header->name), pool_string(request, header->value)};
    }
    return head;
}

static int on_request(h2o_handler_t *self, h2o_req_t *request)
{
    struct carried_call *carried = xzalloc(sizeof(*carried));
    carried->call = (struct call){.head = head_of(request),
                                  .body = request->entity.base,
                                  .body_size = request->entity.base ? request->entity.len : 0};
    carried->request = request;
    carried->anchor = h2o_mem_alloc_shared(&request->pool, sizeof(struct carried_call *), on_request_dropped);
    *carried->anchor = carried;

    const struct handler *handler = (const struct handler *)self;
    handler->handle(handler->data, &carried->call);
    return 0;
}

/* h2o does not read while a handler runs, so it would not notice by itself. */
bool call_abandoned(const struct call *call)
{
    const h2o_req_t *request = ((const struct carried_call *)call)->request;
    if (!request)
        return true;
    int fd = h2o_socket_get_fd(request->conn->callbacks->get_socket(request->conn));
    return poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 0) > 0;
}

void call_header(struct call *call, const char *name, const char *value)
{
    h2o_req_t *request = ((struct carried_call *)call)->request;
    if (request)
        h2o_add_header_by_str(&request->pool, &request->res.headers, name, strlen(name), 0, NULL,
                              h2o_strdup(&request->pool, value, SIZE_MAX).base, strlen(value));
}

void call_reply(struct call *call, int status, json_t *body)
{
    cleanup_free struct carried_call *carried = (struct carried_call *)call;
    cleanup_buf struct buf text = {0};
    if (call->on_reply)
        call->on_reply(call->data, status, body);
    if (body) {
        json_write(&text, body);
        json_decref(body);
        call_header(call, "Content-Type", "application/json");
    }
    h2o_req_t *request = carried->request;
    if (!request)
        return;
    *carried->anchor = NULL;
    request->res.status = status;
    request->res.reason = "Status";
    request->res.content_length = text.size;
    h2o_send_inline(request, buf_data(&text), text.size);
}

struct call_server *call_server_new(call_handler *handle, void *data)
{
    struct call_server *server = xzalloc(sizeof(*server));
    h2o_config_init(&server->config);
    server->config.server_name = h2o_iovec_init(H2O_STRLIT("alcove"));
    server->config.http1.req_timeout = NO_TIMEOUT;
    server->config.http1.upgrade_to_http2 = 0;

    h2o_hostconf_t *host = h2o_config_register_host(&server->config, h2o_iovec_init(H2O_STRLIT("default")), 65535);
    struct handler *handler =
        (struct handler *)h2o_create_handler(h2o_config_register_path(host, "/", 0), sizeof(*handler));
    handler->super.on_req = on_request;
    handler->handle = handle;
    handler->data = data;

    h2o_context_init(&server->context, uv_default_loop(), &server->config);
    server->acceptor = (h2o_accept_ctx_t){.ctx = &server->context, .hosts = server->config.hosts};
    return server;
}

static void free_pipe(uv_handle_t *pipe)
{
    free(pipe);
}

int call_server_dial(struct call_server *server)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    uv_pipe_t *pipe = xzalloc(sizeof(*pipe));
    uv_pipe_init(uv_default_loop(), pipe, 0);
    uv_pipe_open(pipe, ends[1]);
    h2o_accept(&server->acceptor, h2o_uv_socket_create((uv_stream_t *)pipe, free_pipe));
    return ends[0];
}
