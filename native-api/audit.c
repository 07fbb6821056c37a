/* The audit log: SPACE's route, a page at a time, and an export of JSON lines that streams at the client's pace. */
#include "common/clock.h"
#include "common/encoding.h"
#include "native-api/tenants.h"
#include "native-api/values.h"

#define LIMIT_DEFAULT 100
#define LIMIT_MAX 250
#define NOBODY "00000000000000000000000000000000"
#define PARAMETERS "kind target since until"

static json_t *text_or_null(const char *text)
{
    return isempty(text) ? json_null() : json_text(text);
}

/* SPACE's actors are users with an email. Here a key stands for the user, and its tenant for the organisation. */
static json_t *render(const struct audit_record *record)
{
    bool succeeded = record->status < 400;
    return json_pack(
        "{s:o, s:o, s:s, s:o, s:o, s:s, s:o, s:o, s:I, s:b, s:I, s:o, s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:n}", "id",
        json_id("", record->id), "created_at", json_time(record->at), "kind", record->kind, "actor_user_id",
        json_id("", isempty(record->actor_key) ? NOBODY : record->actor_key), "actor_org_id",
        json_id("", isempty(record->actor_tenant) ? NOBODY : record->actor_tenant), "actor_email", record->actor,
        "method", json_text(record->method), "path", json_text(record->path), "status_code", (json_int_t)record->status,
        "success", succeeded, "duration_ms", (json_int_t)record->duration, "target_org_id", json_id("", record->tenant),
        "tenant", record->tenant_name, "target_type", record->target_type, "target_id", text_or_null(record->target),
        "action", json_text(record->action), "detail", text_or_null(record->detail), "address",
        text_or_null(record->address), "request_id", text_or_null(record->request_id), "target_user_id");
}

static int read_time(struct request *request, const char *name, char id[static ID_SIZE], struct error *err)
{
    const char *text = query_get(request->query, name);
    int64_t time;
    if (text && rfc3339_parse(text, &time) < 0)
        return refuse_field(request, name, err, "'%s' must be a time such as 2030-01-31T12:00:00Z", name);
    if (text)
        audit_id_at(time, id);
    return 0;
}

static int read_query(struct request *request, const char *parameters, struct audit_query *query, struct error *err)
{
    for (char **pair = request->query; pair && *pair; pair += 2)
        if (!words_contain(parameters, *pair))
            return error_say(err, EINVAL, "there is no parameter '%.100s'; there are: %s", *pair, parameters);
    const char *kind = query_get(request->query, "kind"), *target = query_get(request->query, "target");
    if (kind && !words_contain(AUDIT_KINDS, kind))
        return refuse_field(request, "kind", err, "'kind' must be one of: " AUDIT_KINDS);
    TEXT_COPY(query->kind, kind ?: "");
    TEXT_COPY(query->tenant, request_sees_all(request) ? "" : request->tenant);
    if (target && public_id_parse("sbx_", target, query->target, NULL) < 0)
        TEXT_COPY(query->target, target);
    int r = read_time(request, "since", query->after, err);
    return r < 0 ? r : read_time(request, "until", query->before, err);
}

struct listing {
    struct request *request;
    size_t limit;
};

static void on_page(void *data, const struct audit_record *records, size_t count, const struct error *error)
{
    cleanup_free struct listing *listing = data;
    if (error) {
        reply_error(listing->request, error);
        return;
    }
    json_t *events = json_array();
    for (size_t i = 0; i < MIN(count, listing->limit); i++)
        json_array_append_new(events, render(&records[i]));
    reply_json(listing->request, 200,
               json_pack("{s:o, s:o?}", "events", events, "next_cursor",
                         count > listing->limit ? json_id("", records[listing->limit - 1].id) : NULL));
}

static int handle_list(struct request *request, struct error *err)
{
    const char *limit = query_get(request->query, "limit"), *cursor = query_get(request->query, "cursor");
    struct audit_query query = {.limit = LIMIT_DEFAULT};
    int r = read_query(request, PARAMETERS " limit cursor", &query, err);
    if (r >= 0 && limit && parse_int(limit, 1, LIMIT_MAX, &query.limit) < 0)
        r = refuse_field(request, "limit", err, "'limit' must be from 1 to %d", LIMIT_MAX);
    if (r >= 0 && cursor)
        r = blame_field(request, "cursor", public_id_parse("", cursor, query.before, err));
    if (r < 0)
        return r;
    struct listing *listing = xzalloc(sizeof(*listing));
    *listing = (struct listing){request, (size_t)query.limit++};
    audit_read(request->engine, &query, on_page, listing);
    return 0;
}

struct export
{
    struct request *request; /* NULL once that has ended. */
    struct audit_query query;
    bool reading, finished;
};

static void on_part(void *data, const struct audit_record *records, size_t count, const struct error *error)
{
    struct export *export = data;
    if (!export->request) {
        free(export);
        return;
    }
    struct http_exchange *exchange = export->request->exchange;
    export->reading = false;
    export->finished = error || count < LIMIT_MAX;
    if (error) {
        reply_error(export->request, error);
        return;
    }
    cleanup_buf struct buf lines = {0};
    for (size_t i = 0; i < count; i++) {
        cleanup_json json_t *event = render(&records[i]);
        json_write(&lines, event);
        buf_puts(&lines, "\n");
        TEXT_COPY(export->query.after, records[i].id);
    }
    if (!http_reply_begun(exchange)) {
        http_reply_header(exchange, "Content-Type", "application/x-ndjson");
        http_reply_begin(exchange, 200, HTTP_LENGTH_UNKNOWN);
    }
    http_reply_move(exchange, &lines);
    if (count < LIMIT_MAX)
        http_reply_end(exchange);
    else
        http_wake(exchange);
}

static void read_more(void *data)
{
    struct export *export = data;
    if (export->reading || export->finished || http_reply_congested(export->request->exchange))
        return;
    export->reading = true;
    audit_read(export->request->engine, &export->query, on_part, export);
}

static void on_leave(void *data)
{
    struct export *export = data;
    export->request = NULL;
    if (!export->reading)
        free(export);
}

static int handle_export(struct request *request, struct error *err)
{
    struct audit_query query = {.oldest_first = true, .limit = LIMIT_MAX};
    audit_id_at(clock_wall() + 1, query.before); /* Or it might never catch up with a busy server. */
    int r = read_query(request, PARAMETERS, &query, err);
    if (r < 0)
        return r;
    struct export *export = request->data = xzalloc(sizeof(*export));
    *export = (struct export){.request = request, .query = query};
    request_follow(request, read_more, on_leave);
    read_more(export);
    return 0;
}

const struct route audit_routes[] = {
    {"GET", "/admin/api/v1/audit-events", handle_list},
    {"GET", "/admin/api/v1/audit-events/export", handle_export},
    {0},
};
