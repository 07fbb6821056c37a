#include "native-api/guest.h"

#include "engine/activity.h"
#include "engine/ports.h"

#define FAILURE_MAX ((size_t)KIB(4))

struct call {
    struct request *request;
    char *path;
    json_t *body;
    struct buf text; /* The body, and then the reply. */
    size_t reply_max;
    guest_handler *on_reply;
    struct stream *stream;
    struct http_reader reader;
    bool has_head;
};

static void call_free(struct call *call)
{
    stream_free(call->stream);
    http_reader_done(&call->reader);
    buf_done(&call->text);
    free(call->path);
    free(call);
}

static void conclude(struct call *call, int result, struct error *err)
{
    struct request *request = call->request;
    request_on_abandon(request, NULL, NULL);
    if (result < 0 || call->on_reply(request, call->reader.head.status, &call->text, err) < 0)
        reply_error(request, err);
    call_free(call);
}

static void on_abandon(void *data)
{
    struct error err;
    conclude(data, error_say(&err, EAGAIN, "the client has left"), &err);
}

static int refuse_unless_running(struct request *request, struct error *err)
{
    const struct sandbox_record *sandbox = request_sandbox(request);
    if (!sandbox)
        return refuse_missing_sandbox(request, err);
    return sandbox->state == STATE_RUNNING ? 0 : refuse_not_running(request, sandbox, err);
}

/* envd's own word for a path that it lacks. */
static bool says_no_route(const struct call *call)
{
    bool may = call->reader.head.status == 404 && call->text.size <= FAILURE_MAX;
    cleanup_json json_t *reply = may ? json_loadb(buf_data(&call->text), call->text.size, 0, NULL) : NULL;
    return startswith(json_get_string(reply, "message"), "no route for ");
}

/* Returns 1 when it is whole. */
static int read_reply(struct call *call, struct error *err)
{
    struct stream *stream = call->stream;
    int r = call->has_head ? 1 : http_read_head(&call->reader, &stream->in, NULL);
    call->has_head = r > 0;
    if (r > 0)
        r = http_read_body(&call->reader, &stream->in, &call->text, NULL);
    stream_kick(stream);
    if (r < 0 || call->text.size > call->reply_max)
        return error_say(err, EAGAIN, "the sandbox's agent gave a reply that makes no sense");
    if (r > 0 && says_no_route(call))
        return error_say(err, ENOTSUP,
                         "the sandbox was started by a release of alcove that cannot do this: stop it and start it");
    if (r > 0 || !stream->eof)
        return r;
    if (is_shortage(stream->error))
        return error_say(err, EMFILE, "the sandbox has too many open streams");
    r = refuse_unless_running(call->request, err);
    return r < 0 ? r : error_say(err, EAGAIN, "the sandbox's agent hung up");
}

static void on_news(void *data)
{
    struct error err;
    int r = read_reply(data, &err);
    if (r != 0)
        conclude(data, r, &err);
}

static int dial(struct call *call, const struct outcome *outcome, struct error *err)
{
    struct request *request = call->request;
    if (outcome->error && outcome->error->code != EBUSY && outcome->error->code != ENOENT)
        return error_say(err, outcome->error->code == EIO ? EAGAIN : outcome->error->code,
                         "cannot wake the sandbox: %s", outcome->error->message);
    int r = refuse_unless_running(request, err);
    if (r < 0)
        return r;
    if (!request->exchange)
        return error_say(err, EAGAIN, "the client has left");
    if (engine_stream_count(outcome->sandbox, false) >= request->native->max_streams)
        return error_say(err, EMFILE, "the sandbox has %zu open streams", request->native->max_streams);

    call->stream = engine_dial(outcome->sandbox);
    buf_printf(&call->stream->out,
               "POST %s HTTP/1.1\r\nHost: envd\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
               call->path, call->text.size);
    buf_append(&call->stream->out, buf_data(&call->text), call->text.size);
    buf_done(&call->text);
    http_reader_expect_reply(&call->reader);
    stream_set_owner(call->stream, on_news, call);
    stream_kick(call->stream);
    request_on_abandon(request, on_abandon, call);
    return 0;
}

static void on_running(void *data, const struct outcome *outcome)
{
    struct error err;
    int r = dial(data, outcome, &err);
    if (r < 0)
        conclude(data, r, &err);
}

/* May run on a thread. */
static void write_body(void *data)
{
    struct call *call = data;
    json_write(&call->text, call->body);
    json_decref(TAKE(call->body));
}

static void on_written(void *data)
{
    struct call *call = data;
    const struct sandbox_record *sandbox = request_sandbox(call->request);
    struct error err;
    if (sandbox)
        engine_use(sandbox, USE_ACCESS, (struct completion){on_running, call});
    else
        conclude(call, refuse_missing_sandbox(call->request, &err), &err);
}

void guest_call(struct request *request, const char *path, json_t *body, size_t reply_max, guest_handler *on_reply)
{
    struct call *call = xzalloc(sizeof(*call));
    *call = (struct call){
        .request = request, .path = xstrdup(path), .body = body, .reply_max = reply_max, .on_reply = on_reply};
    request_offload(request, write_body, on_written, call);
}
