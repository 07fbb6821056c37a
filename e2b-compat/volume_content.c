/* E2B's volume-content API: /volumecontent/<id>/<subject>, opened by the volume's token. It is served on the door's own
 * connections, since files stream. A request alternates between its connection and a step of its call, so it never
 * holds more than a piece or two. */
#include "common/encoding.h"
#include "common/http/confine.h"
#include "e2b-compat/request.h"
#include "engine/volume/call.h"

#define BODY_MAX KIB(4)
#define BODY_TIMEOUT SECONDS(30)
#define ID_MAX (0x0f000000 - 1) /* The highest that a container can name. */
#define MODE_MAX 07777

static const struct route {
    const char *method, *subject;
    enum volume_verb verb;
    int status;
    const char *parameters, *fields;
} routes[] = {
    {"GET", "/path", VOLUME_STAT, 200, "path", ""},
    {"PATCH", "/path", VOLUME_CHANGE, 200, "path", "uid gid mode"},
    {"DELETE", "/path", VOLUME_REMOVE, 204, "path", ""},
    {"GET", "/dir", VOLUME_LIST, 200, "path depth", ""},
    {"POST", "/dir", VOLUME_MAKE_DIR, 201, "path uid gid mode force", ""},
    {"GET", "/file", VOLUME_READ, 200, "path", ""},
    {"PUT", "/file", VOLUME_WRITE, 201, "path uid gid mode force", ""},
};

static const struct failure {
    int code, status;
    const char *name;
} failures[] = {
    {EINVAL, 400, "invalid_request"}, {EACCES, 401, "unauthorized"}, {ENOENT, 404, "not_found"},
    {EEXIST, 409, "conflict"},        {EBUSY, 409, "conflict"},      {ENOSPC, 507, "insufficient_storage"},
    {ESHUTDOWN, 503, "unavailable"},  {0, 500, "internal_error"},
};

struct transfer {
    struct http_exchange *exchange;
    struct engine *engine;
    const struct route *route;
    char volume[ID_SIZE];
    struct buf body; /* Unless it is a file. */
    struct volume_call *call;
    size_t listed;
};

/* Unlike the control plane's, these codes are words. */
static json_t *word_error(void *data, int status, const char *message)
{
    const struct failure *failure = failures;
    while (failure->code != 0 && failure->status != status)
        failure++;
    const char *name = failure->code == 0 && status < 500 ? failures[0].name : failure->name;
    return json_pack("{s:s, s:o}", "code", name, "message", json_text(message));
}

static void reply_error(struct http_exchange *exchange, const struct error *err)
{
    const struct failure *failure = failures;
    while (failure->code != 0 && failure->code != err->code)
        failure++;
    http_reply_error(exchange, failure->status, "%s", err->message);
}

/* A guest can set any time, and the SDKs can read only years of four digits. */
static json_t *render_time(struct timespec time)
{
    return json_time(MIN(MAX(time.tv_sec, 0), 253402300799) * 1000 + time.tv_nsec / 1000000);
}

static json_t *render_entry(const struct volume_entry *entry)
{
    const struct stat *st = &entry->st;
    const char *type = S_ISREG(st->st_mode)   ? "file"
                       : S_ISDIR(st->st_mode) ? "directory"
                       : S_ISLNK(st->st_mode) ? "symlink"
                                              : "unknown";
    const char *name = strrchr(entry->path, '/') + 1;
    return json_pack("{s:o, s:s, s:o, s:I, s:i, s:I, s:I, s:o, s:o, s:o, s:o*}", "name",
                     json_text(isempty(name) ? "/" : name), "type", type, "path", json_text(entry->path), "size",
                     (json_int_t)st->st_size, "mode", (int)(st->st_mode & MODE_MAX), "uid", (json_int_t)st->st_uid,
                     "gid", (json_int_t)st->st_gid, "atime", render_time(st->st_atim), "mtime",
                     render_time(st->st_mtim), "ctime", render_time(st->st_ctim), "target",
                     entry->target ? json_text(entry->target) : NULL);
}

static void begin_reply(struct http_exchange *exchange, const char *type, int64_t length)
{
    if (http_reply_begun(exchange))
        return;
    http_confine(exchange);
    http_reply_header(exchange, "Content-Type", "%s", type);
    http_reply_begin(exchange, 200, length);
}

static void send_listing(struct transfer *transfer)
{
    struct http_exchange *exchange = transfer->exchange;
    const struct volume_call *call = transfer->call;
    begin_reply(exchange, "application/json", HTTP_LENGTH_UNKNOWN);
    if (http_reply_congested(exchange))
        return;
    cleanup_buf struct buf text = {0};
    buf_puts(&text, transfer->listed == 0 ? "[" : "");
    for (; transfer->listed < call->entry_count && text.size < STREAM_WINDOW; transfer->listed++) {
        cleanup_json json_t *entry = render_entry(&call->entries[transfer->listed]);
        buf_puts(&text, transfer->listed > 0 ? "," : "");
        json_write(&text, entry);
    }
    bool whole = transfer->listed == call->entry_count;
    buf_puts(&text, whole ? "]" : "");
    http_reply_write(exchange, buf_data(&text), text.size);
    if (whole)
        http_reply_end(exchange);
}

static void send_piece(struct transfer *transfer)
{
    struct volume_call *call = transfer->call;
    begin_reply(transfer->exchange, "application/octet-stream", call->entries->st.st_size);
    if (http_reply_congested(transfer->exchange))
        return;
    http_reply_write(transfer->exchange, buf_data(&call->data), call->data.size);
    buf_clear(&call->data);
    if (call->last)
        http_reply_end(transfer->exchange);
    else
        volume_call_step(call);
}

static void receive_piece(struct transfer *transfer)
{
    struct volume_call *call = transfer->call;
    int r = http_body_read(transfer->exchange, &call->data);
    call->last = r > 0;
    if (r > 0 || (r == 0 && call->data.size > 0))
        volume_call_step(call);
}

static int read_query(const struct route *route, char **query, struct volume_request *ret, struct error *err)
{
    for (char **pair = query; pair && *pair; pair += 2)
        if (!words_contain(route->parameters, *pair))
            return error_say(err, EINVAL, "this release of alcove does not support the parameter '%.100s'", *pair);
    const struct request request = {.query = query};
    int force = 0;
    if (query_read_int(&request, "uid", 0, ID_MAX, &ret->uid, err) < 0 ||
        query_read_int(&request, "gid", 0, ID_MAX, &ret->gid, err) < 0 ||
        query_read_int(&request, "mode", 0, MODE_MAX, &ret->mode, err) < 0 ||
        query_read_int(&request, "depth", 0, VOLUME_DEPTH_MAX, &ret->depth, err) < 0 ||
        query_read_choice(&request, "force", (const char *[]){"false", "true", NULL}, &force, err) < 0)
        return -EINVAL;
    ret->depth = MAX(ret->depth, 1);
    ret->force = force;
    ret->replace = force || !query_get(query, "force"); /* The SDKs say that a plain write overwrites. */
    ret->path = query_get(query, "path");
    return isempty(ret->path) ? error_say(err, EINVAL, "'path' is required") : 0;
}

static int read_body(const struct transfer *transfer, struct volume_request *ret, struct error *err)
{
    cleanup_json json_t *body = NULL;
    if (json_parse_object(buf_data(&transfer->body), transfer->body.size, &body, err) < 0 ||
        json_refuse_others(body, "", transfer->route->fields, err) < 0 ||
        json_read_int(body, "uid", 0, ID_MAX, &ret->uid, err) < 0 ||
        json_read_int(body, "gid", 0, ID_MAX, &ret->gid, err) < 0 ||
        json_read_int(body, "mode", 0, MODE_MAX, &ret->mode, err) < 0)
        return -EINVAL;
    return 0;
}

static void on_step(void *data)
{
    const struct transfer *transfer = data;
    http_wake(transfer->exchange);
}

static void begin_call(struct transfer *transfer)
{
    struct volume_request request = {.verb = transfer->route->verb, .uid = -1, .gid = -1, .mode = -1};
    if (request.verb != VOLUME_WRITE && http_body_read(transfer->exchange, &transfer->body) <= 0)
        return;

    struct error err;
    cleanup_strv char **query = NULL;
    if (query_parse(http_request(transfer->exchange)->query, &query) < 0) {
        http_reply_error(transfer->exchange, 400, "malformed query string");
    } else if (read_query(transfer->route, query, &request, &err) < 0 || read_body(transfer, &request, &err) < 0) {
        http_reply_error(transfer->exchange, 400, "%s", err.message);
    } else {
        transfer->call = volume_call_new(transfer->engine, transfer->volume, &request, on_step, transfer);
        volume_call_step(transfer->call);
    }
}

static void progress(void *data)
{
    struct transfer *transfer = data;
    const struct volume_call *call = transfer->call;
    enum volume_verb verb = transfer->route->verb;
    if (!call)
        begin_call(transfer);
    else if (call->busy)
        return;
    else if (call->error.code != 0)
        reply_error(transfer->exchange, &call->error);
    else if (verb == VOLUME_LIST)
        send_listing(transfer);
    else if (verb == VOLUME_READ)
        send_piece(transfer);
    else if (!call->last)
        receive_piece(transfer);
    else if (verb == VOLUME_REMOVE)
        http_reply_empty(transfer->exchange, transfer->route->status);
    else
        http_reply_json(transfer->exchange, transfer->route->status, render_entry(call->entries));
}

static void release(void *data)
{
    struct transfer *transfer = data;
    volume_call_free(transfer->call);
    buf_done(&transfer->body);
    free(transfer);
}

static bool has_token(const struct transfer *transfer)
{
    char token[DIGEST_SIZE];
    const char *given = startswith(http_header(http_request(transfer->exchange), "Authorization"), "Bearer ");
    return given && secret_equal(given, volume_token(transfer->engine, transfer->volume, token));
}

static void note(const struct transfer *transfer, struct ticket *ticket, const struct http_head *head)
{
    const struct volume_record *volume = volume_find(transfer->engine, NULL, transfer->volume);
    if (!volume || streq(head->method, "GET"))
        return;
    ticket_vouch(ticket, volume->tenant, "volume token");
    ticket_audit(ticket, AUDIT_USE, head->path, "volume", volume->id);
}

void e2b_serve_volume(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket)
{
    const struct http_head *head = http_request(exchange);
    const char *id = head->path + strlen(E2B_VOLUME_PREFIX), *subject = strchrnul(id, '/');
    struct transfer *transfer = xzalloc(sizeof(*transfer));
    *transfer = (struct transfer){.exchange = exchange, .engine = e2b->engine};
    if (subject - id < ID_SIZE)
        memcpy(transfer->volume, id, (size_t)(subject - id));
    http_attach(exchange, progress, release, transfer);
    http_word_errors(exchange, word_error);

    bool subject_known = false;
    for (const struct route *route = routes; route < routes + ARRAY_SIZE(routes); route++) {
        subject_known |= streq(route->subject, subject);
        if (streq(route->subject, subject) && streq(route->method, head->method))
            transfer->route = route;
    }
    ticket->route = E2B_VOLUME_PREFIX "{id}/*";
    if (transfer->route && has_token(transfer))
        note(transfer, ticket, head);
    if (!transfer->route)
        http_reply_error(exchange, subject_known ? 405 : 404, "no route for %s %.200s", head->method, head->path);
    else if (!has_token(transfer))
        http_reply_error(exchange, 401, "this needs 'Authorization: Bearer' with the token of that volume");
    else if (transfer->route->verb != VOLUME_WRITE)
        http_limit_body(exchange, BODY_MAX, BODY_TIMEOUT);
}
