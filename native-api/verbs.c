/* The lifecycle verbs. None looks at the sandbox's state: that is judged when its operation's turn comes. */
#include "engine/activity.h"
#include "native-api/idle.h"
#include "native-api/orders.h"
#include "native-api/values.h"

#define FORKS_MAX 100
#define ORDERED (ROUTE_KEYED | ROUTE_REPLAYS)

static int handle_verb(struct request *request, struct error *err)
{
    const char *colon = strrchr(request->route->pattern, ':');
    order_accept(request, colon ? colon + 1 : "delete", NULL, NULL);
    return 0;
}

static int handle_checkpoint(struct request *request, struct error *err)
{
    if (json_string_length(json_object_get(request->body, "label")) >= NAME_SIZE)
        return refuse_field(request, "label", err, "'label' is longer than %d bytes", NAME_SIZE - 1);
    struct error refusal = {0};
    engine_check_snapshot_quota(request->engine, request->tenant, &refusal);
    order_accept(request, "checkpoint", json_incref(request->body), &refusal);
    return 0;
}

static int handle_fork(struct request *request, struct error *err)
{
    int64_t count = json_get_count(request->body, "count", 1);
    if (count < 1 || count > FORKS_MAX)
        return refuse_field(request, "count", err, "'count' must be from 1 to %d", FORKS_MAX);
    order_accept(request, "fork", json_pack("{s:I}", "count", (json_int_t)count), NULL);
    return 0;
}

/* A name that is no snapshot's fails the operation, not the request. */
static int handle_rollback(struct request *request, struct error *err)
{
    const char *name = json_get_string(request->body, "snapshot_name");
    if (!name)
        return refuse_field(request, "snapshot_name", err, "'snapshot_name' is required");
    char id[ID_SIZE] = "";
    public_id_parse("snap_", name, id, NULL);
    order_accept(request, "rollback",
                 json_pack("{s:s, s:s*, s:b}", "snapshot", id, "label", strlen(name) < NAME_SIZE ? name : NULL,
                           "restart", json_get_flag(request->body, "auto_restart", false)),
                 NULL);
    return 0;
}

static int render_timeout(struct request *request, const struct order_record *order, struct error *err)
{
    const json_t *stage = idle_sole_stage(json_object_get(order->result, "idle"));
    reply_json(request, 200,
               json_pack("{s:o, s:o, s:o}", "sandbox_id", json_id("sbx_", order->sandbox), "idle_timeout",
                         json_duration(json_get_count(stage, "after", 0)), "expires_at",
                         json_time_or_null(json_get_count(order->result, "idle_deadline", 0))));
    return 0;
}

static int handle_set_timeout(struct request *request, struct error *err)
{
    int64_t delay;
    int r = idle_read_delay("timeout", json_get_string(request->body, "timeout"), &delay, err);
    if (r >= 0)
        order_await(request, "update", json_pack("{s:I}", "idle_delay", (json_int_t)delay), NULL, render_timeout);
    return blame_field(request, "timeout", r);
}

static const struct field checkpoint_fields[] = {{"label", FIELD_STRING}, {"memory", FIELD_BOOL}, {0}};
static const struct field fork_fields[] = {{"count", FIELD_COUNT}, {0}};
static const struct field rollback_fields[] = {{"snapshot_name", FIELD_STRING}, {"auto_restart", FIELD_BOOL}, {0}};
static const struct field timeout_fields[] = {{"timeout", FIELD_STRING, FIELD_REQUIRED}, {0}};

const struct route verb_routes[] = {
    {"DELETE", "/v1/sandboxes/{id}", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:pause", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:suspend", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:wake", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:resume", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:restore", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:start", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:stop", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:kill", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:enable_snapshots", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:disable_snapshots", handle_verb, ORDERED},
    {"POST", "/v1/sandboxes/{id}:checkpoint", handle_checkpoint, ORDERED | ROUTE_GROWS | ROUTE_BODY_OPTIONAL,
     checkpoint_fields},
    {"POST", "/v1/sandboxes/{id}:fork", handle_fork, ORDERED | ROUTE_BODY_OPTIONAL, fork_fields},
    {"POST", "/v1/sandboxes/{id}:rollback", handle_rollback, ORDERED | ROUTE_BODY_OPTIONAL, rollback_fields},
    {"POST", "/v1/sandboxes/{id}:set_timeout", handle_set_timeout, ORDERED, timeout_fields},
    {0},
};
