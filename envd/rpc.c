#include "envd/rpc.h"

#include <endian.h>
#include <strings.h>

#include "common/encoding.h"

#define MESSAGE_MAX MIB(32)
#define VALUES_MAX 500000 /* More than execve() takes of arguments and variables. */
#define FRAME_HEADER 5
#define FRAME_END 0x02
#define STREAM_TYPE "application/connect+json"
#define KEEPALIVE_DEFAULT SECONDS(90)

static const struct connect_code {
    int error, status;
    const char *name;
} codes[] = {
    {EINVAL, 400, "invalid_argument"},
    {ENOTDIR, 400, "invalid_argument"},
    {ENAMETOOLONG, 400, "invalid_argument"},
    {ELOOP, 400, "failed_precondition"},
    {EKEYREJECTED, 401, "unauthenticated"},
    {ENOENT, 404, "not_found"},
    {EEXIST, 409, "already_exists"},
    {EAGAIN, 429, "resource_exhausted"},
    {EMFILE, 429, "resource_exhausted"},
    {ENOBUFS, 429, "resource_exhausted"},
    {ENOTTY, 500, "unknown"},
    {ENOTSUP, 501, "unimplemented"},
    {ETIMEDOUT, 504, "deadline_exceeded"},
    {0, 500, "internal"},
};

void rpc_send_frame(struct rpc *rpc, uint8_t flags, const char *message, size_t size)
{
    if (!http_reply_begun(rpc->exchange)) {
        http_reply_header(rpc->exchange, "Content-Type", STREAM_TYPE);
        http_reply_begin(rpc->exchange, 200, HTTP_LENGTH_UNKNOWN);
    }
    static struct buf frame;
    uint32_t length = htobe32((uint32_t)size);
    buf_clear(&frame);
    buf_append(&frame, &flags, 1);
    buf_append(&frame, &length, sizeof(length));
    buf_append(&frame, message, size);
    http_reply_write(rpc->exchange, buf_data(&frame), frame.size);
}

static void send_json_frame(struct rpc *rpc, uint8_t flags, json_t *message)
{
    cleanup_buf struct buf text = {0};
    json_write(&text, message);
    json_decref(message);
    rpc_send_frame(rpc, flags, buf_data(&text), text.size);
}

static void restart_keepalive(struct rpc *rpc)
{
    if (rpc->keepalive)
        timer_start(rpc->keepalive, rpc->keepalive_interval);
}

void rpc_send(struct rpc *rpc, const char *message, size_t size)
{
    rpc_send_frame(rpc, 0, message, size);
    restart_keepalive(rpc);
}

void rpc_send_json(struct rpc *rpc, json_t *message)
{
    send_json_frame(rpc, 0, message);
    restart_keepalive(rpc);
}

static void on_silence(void *data)
{
    struct rpc *rpc = data;
    if (rpc_congested(rpc))
        restart_keepalive(rpc);
    else
        rpc_send(rpc, rpc->keepalive_message, strlen(rpc->keepalive_message));
}

void rpc_keep_alive(struct rpc *rpc, const char *message)
{
    int64_t seconds;
    const char *asked = http_header(http_request(rpc->exchange), "Keepalive-Ping-Interval");
    rpc->keepalive_interval = parse_int(asked, 1, INT32_MAX, &seconds) < 0 ? KEEPALIVE_DEFAULT : SECONDS(seconds);
    rpc->keepalive_message = message;
    rpc->keepalive = timer_new(on_silence, rpc);
    restart_keepalive(rpc);
}

bool rpc_congested(const struct rpc *rpc)
{
    return rpc->ended || http_reply_congested(rpc->exchange);
}

void rpc_end(struct rpc *rpc, const struct error *err)
{
    if (rpc->ended)
        return;
    rpc->ended = true;

    json_t *failure = NULL;
    const struct connect_code *code = codes;
    if (err) {
        while (code->error != 0 && code->error != err->code)
            code++;
        failure = json_pack("{s:s, s:o}", "code", code->name, "message", json_text(err->message));
    }
    if (rpc->method->kind != RPC_UNARY) {
        /* Always with status 200: the JavaScript SDK throws away the body of any other. */
        send_json_frame(rpc, FRAME_END, json_pack("{s:o*}", "error", failure));
        http_reply_end(rpc->exchange);
    } else if (failure) {
        http_reply_json(rpc->exchange, code->status, failure);
    } else {
        if (rpc->reply.size == 0)
            buf_puts(&rpc->reply, "{}");
        http_reply_buffer(rpc->exchange, 200, "application/json", &rpc->reply);
    }
}

void rpc_hold(struct rpc *rpc)
{
    rpc->held = true;
}

void rpc_resume(struct rpc *rpc)
{
    rpc->held = false;
    http_wake(rpc->exchange);
}

static void run_blocking(void *data)
{
    struct rpc *rpc = data;
    if (rpc->method->blocking(rpc, &rpc->error) >= 0)
        rpc->error.code = 0;
}

static void run_call(void *data)
{
    struct rpc *rpc = data;
    if (rpc->ended)
        return;
    if (rpc->error.code != 0 || (rpc->method->call && rpc->method->call(rpc, &rpc->error) < 0))
        rpc_end(rpc, &rpc->error);
    rpc->error.code = 0;
    http_wake(rpc->exchange);
}

/* Returns 1 if `in` starts with a whole frame, and sets the size of its message. */
static int measure_frame(const struct buf *in, size_t *ret_size, struct error *err)
{
    uint32_t size;
    if (in->size < FRAME_HEADER)
        return 0;
    if (buf_data(in)[0] != 0)
        return error_say(err, ENOTSUP, "compressed messages are not served");
    memcpy(&size, buf_data(in) + 1, sizeof(size));
    *ret_size = be32toh(size);
    if (*ret_size > MESSAGE_MAX)
        return error_say(err, ENOBUFS, "the message is larger than %d MiB", (int)(MESSAGE_MAX >> 20));
    return in->size - FRAME_HEADER >= *ret_size;
}

enum {
    MESSAGE_PENDING,
    MESSAGE_READY,
    MESSAGES_OVER
};

static int next_message(struct rpc *rpc, struct error *err)
{
    enum rpc_kind kind = rpc->method->kind;
    size_t size = 0, header = kind == RPC_UNARY ? 0 : FRAME_HEADER;

    /* A client stream is read no faster than it is served. */
    int framed = kind == RPC_CLIENT_STREAM ? measure_frame(&rpc->in, &size, err) : 0;
    if (framed == 0) {
        int whole = http_body_read(rpc->exchange, &rpc->in);
        if (whole < 0 || (!whole && kind != RPC_CLIENT_STREAM))
            return MESSAGE_PENDING;
        size = rpc->in.size;
        framed = kind == RPC_UNARY ? 1 : measure_frame(&rpc->in, &size, err);
        if (framed == 0 && !whole)
            return MESSAGE_PENDING;
    }
    if (framed == 0 && rpc->in.size == 0 && kind == RPC_CLIENT_STREAM)
        return MESSAGES_OVER;
    if (framed <= 0)
        return framed < 0 ? framed : error_say(err, EINVAL, "the request ends in the middle of a message");

    if (json_has_more_values(buf_data(&rpc->in) + header, size, VALUES_MAX))
        return error_say(err, ENOBUFS, "the message has more than %d values", VALUES_MAX);
    json_decref(TAKE(rpc->request));
    int r = json_parse_object(buf_data(&rpc->in) + header, size, &rpc->request, err);
    buf_consume(&rpc->in, header + size);
    buf_trim(&rpc->in);
    if (r >= 0)
        r = json_refuse_others(rpc->request, "", rpc->method->fields, err);
    return r < 0 ? r : MESSAGE_READY;
}

static void progress(void *data)
{
    struct rpc *rpc = data;
    if (!rpc->ended && rpc->on_drain && rpc->method->kind == RPC_CLIENT_STREAM)
        rpc->on_drain(rpc->data);
    if (rpc->ended || rpc->held || rpc->offload.busy)
        return;
    if (rpc->called && rpc->method->kind != RPC_CLIENT_STREAM) {
        if (rpc->method->kind == RPC_UNARY)
            rpc_end(rpc, NULL);
        else if (rpc->on_drain)
            rpc->on_drain(rpc->data);
        return;
    }

    struct error err;
    int r = next_message(rpc, &err);
    if (r < 0) {
        rpc_end(rpc, &err);
    } else if (r == MESSAGES_OVER) {
        rpc_send(rpc, "{}", 2);
        rpc_end(rpc, NULL);
    } else if (r == MESSAGE_READY) {
        rpc->called = true;
        if (rpc->method->blocking)
            offload_start(&rpc->offload);
        else
            run_call(rpc);
    }
}

static void on_deadline(void *data)
{
    rpc_end(data, &(struct error){ETIMEDOUT, "the call ran out of time"});
}

static void rpc_free(void *data)
{
    struct rpc *rpc = data;
    if (rpc->on_close)
        rpc->on_close(rpc->data);
    json_decref(rpc->request);
    buf_done(&rpc->reply);
    buf_done(&rpc->in);
    free(rpc->username);
    free(rpc);
}

static void release(void *data)
{
    struct rpc *rpc = data;
    rpc->ended = true;
    timer_free(TAKE(rpc->deadline));
    timer_free(TAKE(rpc->keepalive));
    offload_release(&rpc->offload);
}

static int read_headers(struct rpc *rpc, const struct http_head *head, struct error *err)
{
    rpc->legacy = streq(http_header(head, "User-Agent"), "connect-python");

    const char *authorization = http_header(head, "Authorization");
    if (authorization && strncasecmp(authorization, "Basic ", 6) == 0) {
        cleanup_buf struct buf decoded = {0};
        if (base64_decode(&decoded, authorization + 6, strlen(authorization + 6)) < 0)
            return error_say(err, EKEYREJECTED, "the Authorization header is not base64");
        rpc->username = xstrndup(buf_data(&decoded), strcspn(buf_string(&decoded), ":"));
    }

    const char *timeout = http_header(head, "Connect-Timeout-Ms");
    if (timeout) {
        char *end;
        double value = strtod(timeout, &end); /* Old Python clients write "60000.0". */
        if (end == timeout || *end || !(value >= 0 && value < 1e13))
            return error_say(err, EINVAL, "Connect-Timeout-Ms must be a number of milliseconds");
        rpc->timeout = (int64_t)value;
    }
    return 0;
}

void rpc_serve(struct http_exchange *exchange, const struct rpc_method *method)
{
    const struct http_head *head = http_request(exchange);
    const char *type = method->kind == RPC_UNARY ? "application/json" : STREAM_TYPE;
    if (!http_has_type(head, type)) {
        http_reply_error(exchange, 415, "%s takes Content-Type %s", head->path, type);
        return;
    }
    if (method->kind != RPC_CLIENT_STREAM && !http_limit_body(exchange, MESSAGE_MAX, 0))
        return;

    struct rpc *rpc = xzalloc(sizeof(*rpc));
    rpc->method = method;
    rpc->exchange = exchange;
    rpc->offload = (struct offload){.work = run_blocking, .done = run_call, .destroy = rpc_free, .owner = rpc};
    http_attach(exchange, progress, release, rpc);

    struct error err;
    if (read_headers(rpc, head, &err) < 0) {
        rpc_end(rpc, &err);
    } else if (rpc->timeout > 0) {
        rpc->deadline = timer_new(on_deadline, rpc);
        timer_start(rpc->deadline, rpc->timeout);
    }
}

int rpc_user_path(struct rpc *rpc, const char *key, struct user *ret_user, char **ret_path, struct error *err)
{
    const char *path = NULL;
    int r = json_read_string(rpc->request, key, &path, err);
    if (r >= 0)
        r = user_find(rpc->username, ret_user, err);
    return r < 0 ? r : user_resolve_path(ret_user, path, ret_path, err);
}
