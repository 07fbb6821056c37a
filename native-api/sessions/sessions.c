/* Making, listing and revoking sessions. A create only stores one: its first attachment starts whatever it runs. */
#include <ctype.h>
#include <inttypes.h>

#include "common/encoding.h"
#include "engine/activity.h"
#include "envd/protocol.h"
#include "native-api/events.h"
#include "native-api/page.h"
#include "native-api/sessions/command.h"
#include "native-api/sessions/data_plane.h"

#define WATCHED_PATH_MAX 4096

static const struct field watch_fields[] = {
    {.name = "path", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {.name = "recursive", .type = FIELD_BOOL},
    {0},
};

static const struct field port_fields[] = {
    {.name = "port", .type = FIELD_COUNT, .flags = FIELD_REQUIRED},
    {.name = "protocol", .type = FIELD_STRING, .flags = FIELD_REQUIRED, .choices = "http tcp"},
    {0},
};

static const struct field protocol_fields[] = {
    {.name = "port", .type = FIELD_COUNT, .flags = FIELD_REQUIRED},
    {.name = "protocol", .type = FIELD_STRING, .flags = FIELD_REQUIRED, .choices = "cdp"},
    {0},
};

/* Returns false if it has answered with the failure. */
static bool conclude_create(struct request *request, const struct session_outcome *outcome)
{
    const struct sandbox_record *sandbox = request_sandbox(request);
    if (outcome->error) {
        refuse_attachment(request, sandbox, outcome->error);
        return false;
    }
    if (sandbox && sandbox->state != STATE_RUNNING && !outcome->replayed) /* So that it wakes meanwhile. */
        engine_use(sandbox, json_object_size(outcome->sessions->command) > 0 ? USE_COMMAND : USE_ACCESS,
                   (struct completion){0});
    return true;
}

static void on_session_created(void *data, const struct session_outcome *outcome)
{
    if (conclude_create(data, outcome))
        reply_json(data, 201, render_session(outcome->sessions, outcome->token));
}

static void on_command_created(void *data, const struct session_outcome *outcome)
{
    struct request *request = data;
    if (!conclude_create(request, outcome))
        return;
    json_t *command = render_command(outcome->sessions, outcome->token);
    if (request_accepts_events(request))
        sse_serve_created(request, outcome, command);
    else
        reply_json(request, 201, command);
}

static int create(struct request *request, const struct kind *kind, json_t *target, json_t *command,
                  session_callback *done)
{
    const struct sandbox_record *sandbox = request_sandbox(request);
    struct error refusal = {0};
    if (!sandbox)
        refuse_missing_sandbox(request, &refusal);
    else if (!engine_admits(sandbox, command ? USE_COMMAND : USE_ACCESS))
        refusal = (struct error){EBUSY, "the sandbox is not running"};
    struct session_request wanted = {
        .tenant = request->tenant,
        .sandbox = request->sandbox,
        .kind = kind->name,
        .target = target,
        .command = command,
        .key = request->key,
        .fingerprint = request->fingerprint,
        .refusal = refusal.code != 0 ? &refusal : NULL,
        .attaching = done == on_command_created && request_accepts_events(request),
    };
    session_create(request->engine, &wanted, done, request);
    return 0;
}

static int create_process(struct request *request, session_callback *done, struct error *err)
{
    cleanup_json json_t *command = NULL, *target = json_object();
    int r = command_read_exec(request, &command, err);
    return r < 0 ? r : create(request, &process_kind, target, command, done);
}

static int create_command(struct request *request, struct error *err)
{
    if (request_accepts_events(request)) {
        if (json_object_get(request->body, "pty"))
            return refuse_field(request, "pty", err, "a command with a pty is started by a WebSocket, not by events");
        if (events_last_id(request, &(int64_t){0}, err) < 0)
            return -EINVAL;
    }
    return create_process(request, on_command_created, err);
}

static int create_process_session(struct request *request, struct error *err)
{
    return create_process(request, on_session_created, err);
}

static int create_terminal_session(struct request *request, struct error *err)
{
    cleanup_json json_t *command = NULL, *target = json_object();
    int r = command_read_terminal(request, &command, err);
    return r < 0 ? r : create(request, &terminal_kind, target, command, on_session_created);
}

static int create_watch_session(struct request *request, struct error *err)
{
    const char *path = json_get_string(request->body, "path"), *end = path;
    while (*end && !iscntrl((unsigned char)*end))
        end++;
    if (*end || end == path || end - path > WATCHED_PATH_MAX)
        return refuse_field(request, "path", err, "'path' must be 1 to %d bytes, without control characters",
                            WATCHED_PATH_MAX);
    return create(request, &watch_kind, request->body, NULL, on_session_created);
}

static int create_proxy_session(struct request *request, struct error *err)
{
    int64_t port = json_get_count(request->body, "port", 0);
    if (port < 1 || port > UINT16_MAX || port == ENVD_PORT)
        return refuse_field(request, "port", err, "'port' must be from 1 to %d, and not the agent's own, %d",
                            UINT16_MAX, ENVD_PORT);
    const struct kind *kind = request->route->fields == port_fields ? &port_kind : &protocol_kind;
    return create(request, kind, request->body, NULL, on_session_created);
}

static json_t *render_listed(const void *session, const struct request *request)
{
    return render_session(session, NULL);
}

static void on_listed(void *data, const struct session_outcome *outcome)
{
    cleanup_free struct page *page = data;
    if (outcome->error) {
        reply_error(page->request, outcome->error);
        return;
    }
    for (size_t i = 0; i < outcome->count; i++) {
        char key[PAGE_KEY_SIZE];
        snprintf(key, sizeof(key), "%019" PRId64, outcome->sessions[i].number);
        page_offer(page, key, &outcome->sessions[i]);
    }
    page_reply(page, render_listed);
}

static int list_sessions(struct request *request, struct error *err)
{
    const char *kind = query_get(request->query, "kind");
    if (kind && !kind_named(kind))
        return refuse_field(request, "kind", err, "'kind' must be terminal, process, file_watch, port or protocol");
    cleanup_free struct page *page = xzalloc(sizeof(*page));
    int r = page_open(page, request, "sessions", true, err);
    if (r < 0)
        return r;
    int64_t below = INT64_MAX;
    parse_int(page->after, 0, INT64_MAX, &below);
    size_t limit = page->limit + 1;
    session_list(request_sandbox(request), kind, below, limit, on_listed, TAKE(page));
    return 0;
}

static void on_found(void *data, const struct session_outcome *outcome)
{
    if (outcome->error)
        reply_error(data, outcome->error);
    else
        reply_json(data, 200, render_session(outcome->sessions, NULL));
}

static int get_or_revoke_session(struct request *request, struct error *err)
{
    const struct kind *kind;
    char id[ID_SIZE];
    int r = session_id_parse(request->parameter, &kind, id, err);
    if (r < 0)
        return r;
    bool revoke = streq(request->route->method, "DELETE");
    (revoke ? session_revoke : session_find)(request_sandbox(request), kind->name, id, on_found, request);
    return 0;
}

#define CREATE (ROUTE_KEYED | ROUTE_REPLAYS)

const struct route session_routes[] = {
    {"POST", "/v1/sandboxes/{id}/commands", create_command, CREATE, exec_fields, 0},
    {"POST", "/v1/sandboxes/{id}/process-sessions", create_process_session, CREATE, exec_fields, 0},
    {"POST", "/v1/sandboxes/{id}/terminal-sessions", create_terminal_session, CREATE, terminal_fields, 0},
    {"POST", "/v1/sandboxes/{id}/file-watch-sessions", create_watch_session, CREATE, watch_fields, 0},
    {"POST", "/v1/sandboxes/{id}/port-sessions", create_proxy_session, CREATE, port_fields, 0},
    {"POST", "/v1/sandboxes/{id}/protocol-sessions", create_proxy_session, CREATE, protocol_fields, 0},
    {"GET", "/v1/sandboxes/{id}/sessions", list_sessions, 0, NULL, 0},
    {"GET", "/v1/sandboxes/{id}/sessions/{session_id}", get_or_revoke_session, 0, NULL, 0},
    {"DELETE", "/v1/sandboxes/{id}/sessions/{session_id}", get_or_revoke_session, 0, NULL, 0},
    {0},
};
