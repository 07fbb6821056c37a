#include "native-api/request.h"

#include <stdarg.h>

#include "common/worker.h"
#include "native-api/clearance.h"
#include "native-api/values.h"

#define OFFLOAD_THREADS 2

static const struct failure {
    int errno_code, status;
    const char *code;
    int retry_after; /* In seconds. 0 if it is not retryable, and -1 if it is, whenever the client likes. */
    int data_plane_status;
    const char *data_plane_code; /* Where they differ. */
} failures[] = {
    {EINVAL, 400, "invalid_request", 0, 0, NULL},
    {EDOM, 422, "invalid_request", 0, 0, NULL},
    {EACCES, 401, "unauthorized", 0, 0, NULL},
    {EKEYREJECTED, 403, "forbidden", 0, 0, NULL},
    {EPERM, 403, "forbidden", 0, 0, NULL},
    {ENOENT, 404, "not_found", 0, 0, NULL},
    {EBUSY, 409, "conflict", 0, 0, NULL},
    {EALREADY, 409, "conflict", -1, 0, NULL},
    {EEXIST, 409, "idempotency_conflict", 0, 409, "conflict"},
    {ENOTSUP, 412, "failed_precondition", 0, 400, "invalid_request"},
    {EDQUOT, 429, "quota_exceeded", 0, 429, "rate_limited"},
    {EMFILE, 429, "rate_limited", 1, 0, NULL},
    {ENOMEM, 503, "capacity_unavailable", 1, 503, "service_unavailable"},
    {ENOSPC, 503, "capacity_unavailable", 1, 503, "service_unavailable"},
    {EAGAIN, 503, "service_unavailable", 1, 0, NULL},
    {ESHUTDOWN, 503, "service_unavailable", 1, 0, NULL},
    {ETIMEDOUT, 503, "service_unavailable", 2, 503, "not_ready"},
    {ECONNRESET, 503, "service_unavailable", 1, 503, "stream_unavailable"},
    {ECONNREFUSED, 503, "service_unavailable", -1, 502, "upstream_error"},
    {0, 500, "internal", -1, 0, NULL},
};

static const struct failure *failure_of(int code)
{
    const struct failure *failure = failures;
    while (failure->errno_code != 0 && failure->errno_code != code)
        failure++;
    return failure;
}

const char *error_code_of(int code)
{
    return failure_of(code)->code;
}

static json_t *render_error(struct request *request, const char *code, const char *message, bool retryable)
{
    json_t *details = TAKE(request->details);
    if (request->on_data_plane)
        return json_pack("{s:{s:s, s:o, s:b, s:o*}}", "error", "code", code, "message", json_text(message), "retryable",
                         retryable, "details", details);
    bool plain = request->route && (request->route->flags & ROUTE_PLAIN_ERRORS);
    return json_pack("{s:s, s:o, s:s, s:b, s:o, s:o*}", "code", code, "message", json_text(message), "request_id",
                     request->id, "retryable", retryable, "details", details ?: json_array(), "error",
                     plain ? json_text(message) : NULL);
}

/* For what is wrong with the HTTP itself. */
static json_t *word_http_error(void *data, int status, const char *message)
{
    return render_error(data, status < 500 ? "invalid_request" : "internal", message, status >= 500 || status == 408);
}

static void request_free(void *data)
{
    struct request *request = data;
    if (request->on_leave)
        request->on_leave(request->data);
    if (request->release)
        request->release(request->data);
    free(request->parent);
    free(request->parameter);
    free(request->rest);
    strv_free(request->query);
    json_decref(request->body);
    json_decref(request->details);
    buf_done(&request->text);
    free(request);
}

static void on_progress(void *data)
{
    struct request *request = data;
    if (request->on_progress)
        request->on_progress(request->handled ? request->data : request);
}

static void on_release(void *data)
{
    struct request *request = data;
    request->exchange = NULL;
    if (request->answered || !request->handled)
        request_free(request);
    else if (request->on_abandon)
        request->on_abandon(request->abandon_data);
}

struct request *request_new(const struct native *native, struct http_exchange *exchange, callback *progress)
{
    struct request *request = xzalloc(sizeof(*request));
    *request =
        (struct request){.native = native, .engine = native->engine, .exchange = exchange, .on_progress = progress};
    http_attach(exchange, on_progress, on_release, request);
    http_word_errors(exchange, word_http_error);
    return request;
}

void request_offload(struct request *request, callback *work, callback *done, void *data)
{
    static struct workers *workers;
    if (!request->large) {
        work(data);
        done(data);
        return;
    }
    if (!workers)
        workers = workers_new(OFFLOAD_THREADS);
    workers_run(workers, work, done, data);
}

const struct sandbox_record *request_sandbox(const struct request *request)
{
    const struct sandbox_record *sandbox = engine_find(request->engine, request->tenant, request->sandbox);
    return sandbox && sandbox->state != STATE_DELETED ? sandbox : NULL;
}

const char *request_header(const struct request *request, const char *name)
{
    return request->exchange ? http_header(http_request(request->exchange), name) : NULL;
}

bool request_accepts_events(const struct request *request)
{
    return strcasestr(request_header(request, "Accept") ?: "", "text/event-stream");
}

void request_fingerprint(struct request *request, const char *text)
{
    cleanup_free char *both = xasprintf("%s\n%s", request->fingerprint, text);
    digest_of(both, strlen(both), request->fingerprint);
}

/* Without a client, nothing else would free it. Its caller may still be using it. */
static void mark_answered(struct request *request)
{
    if (!request->answered && !request->exchange) {
        request->farewell = (struct task){.run = request_free, .data = request};
        task_queue(&request->farewell);
    }
    request->answered = true;
}

void request_follow(struct request *request, callback *progress, callback *on_leave)
{
    request->on_progress = progress;
    request->on_leave = on_leave;
    json_decref(TAKE(request->body)); /* A stream may last for days. */
    mark_answered(request);
}

void request_on_abandon(struct request *request, callback *on_abandon, void *data)
{
    request->on_abandon = on_abandon;
    request->abandon_data = data;
}

struct http_exchange *request_surrender(struct request *request)
{
    struct http_exchange *exchange = TAKE(request->exchange);
    if (exchange)
        http_attach(exchange, NULL, NULL, NULL);
    request->answered = request->answered && !exchange;
    mark_answered(request);
    return exchange;
}

void reply_json(struct request *request, int status, json_t *body)
{
    cleanup_json json_t *owned = body;
    clearance_note_reply(request, status, body);
    if (request->exchange && body)
        http_reply_json(request->exchange, status, TAKE(owned));
    else if (request->exchange)
        http_reply_empty(request->exchange, status);
    mark_answered(request);
}

void reply_bytes(struct request *request, const char *type, const struct buf *body)
{
    if (request->exchange) {
        http_reply_header(request->exchange, "X-Content-Type-Options", "nosniff");
        http_reply_buffer(request->exchange, 200, type, body);
    }
    mark_answered(request);
}

void reply_error(struct request *request, const struct error *err)
{
    const struct failure *failure = failure_of(err->code);
    bool differs = request->on_data_plane && failure->data_plane_code;
    /* What a sandbox says of its files has their names in it. */
    if (failure->status == 500 && log_shows(LEVEL_WARN) &&
        !(request->route && strstr(request->route->pattern, "/files:")))
        log_record(LEVEL_WARN, err->message, (struct log_field[]){{"request_id", request->id, false}, {0}});
    if (request->exchange && http_reply_begun(request->exchange)) {
        http_reply_abort(request->exchange);
        mark_answered(request);
        return;
    }
    if (request->exchange && failure->retry_after > 0)
        http_reply_header(request->exchange, "Retry-After", "%d", failure->retry_after);
    if (request->exchange && failure->status == 401)
        http_reply_header(request->exchange, "WWW-Authenticate", "Bearer");
    reply_json(request, differs ? failure->data_plane_status : failure->status,
               render_error(request, differs ? failure->data_plane_code : failure->code, err->message,
                            failure->retry_after != 0));
}

void request_refuse_now(struct request *request, const struct error *err)
{
    const struct failure *failure = failure_of(err->code);
    if (failure->retry_after > 0)
        http_reply_header(request->exchange, "Retry-After", "%d", failure->retry_after);
    http_reply_json(request->exchange, failure->status,
                    render_error(request, failure->code, err->message, failure->retry_after != 0));
}

static void on_done(void *data, const struct outcome *outcome)
{
    if (outcome->error)
        reply_error(data, outcome->error);
    else
        reply_json(data, 204, NULL);
}

struct completion then_no_content(struct request *request)
{
    return (struct completion){on_done, request};
}

void request_detail(struct request *request, const char *key, const char *value)
{
    if (!request->details)
        request->details = json_array();
    json_array_append_new(request->details, json_pack("{s:s, s:o}", "key", key, "value", json_text(value)));
}

int blame_field(struct request *request, const char *field, int result)
{
    if (result < 0)
        request_detail(request, "field", field);
    return result;
}

int refuse_field(struct request *request, const char *field, struct error *err, const char *format, ...)
{
    char message[sizeof(err->message)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    request_detail(request, "field", field);
    return error_say(err, EINVAL, "%s", message);
}

int refuse_missing_sandbox(const struct request *request, struct error *err)
{
    return error_say(err, ENOENT, "there is no sandbox %s",
                     public_id("sbx_", request->sandbox, (char[PUBLIC_ID_SIZE]){0}));
}

json_t *not_running_details(const char *sandbox, const char *state)
{
    char id[PUBLIC_ID_SIZE];
    json_t *details = json_pack("{s:s, s:s}", "reason", "sandbox_not_running", "state", state);
    if (!words_contain("deleting deleted failed", state))
        json_object_set_new(details, "wake",
                            json_sprintf("POST /v1/sandboxes/%s:%s", public_id("sbx_", sandbox, id),
                                         words_contain("stopping stopped", state) ? "start" : "wake"));
    return details;
}

int refuse_not_running(struct request *request, const struct sandbox_record *sandbox, struct error *err)
{
    cleanup_json json_t *details = not_running_details(sandbox->id, public_state(sandbox));
    const char *key;
    json_t *value;
    json_object_foreach(details, key, value)
        request_detail(request, key, json_string_value(value));
    return error_say(err, EBUSY, "the sandbox is %s", public_state(sandbox));
}
