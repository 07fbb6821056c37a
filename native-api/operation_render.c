#include "native-api/operation_render.h"

#include "native-api/request.h"
#include "native-api/values.h"

static json_t *kind_of(const struct order_record *order)
{
    const char *object = strchr(order->verb, '_');
    return json_sprintf("%.*s_sandbox%s", (int)strcspn(order->verb, "_"), order->verb, object ?: "");
}

static const char *state_of(const struct order_record *order)
{
    if (order->finished_at != 0)
        return order->code != 0 ? "failed" : "succeeded";
    return order->started_at != 0 ? "running" : "queued";
}

static const char *code_of(const struct order_record *order)
{
    switch (order->code) {
    case 0:
        return NULL;
    case ENOENT:
        return "conflict";
    case ENOMEDIUM:
    case EMEDIUMTYPE:
        return "failed_precondition";
    case ERANGE:
        return "capacity_unavailable";
    default: {
        const char *code = error_code_of((int)order->code);
        return streq(code, "internal") ? "operation_failed" : code;
    }
    }
}

static json_t *reason_of(const struct order_record *order)
{
    if (order->code == EBUSY || order->code == ENOENT)
        return not_running_details(order->sandbox, json_get_string(order->result, "state") ?: "deleted");
    bool lacks_memory = order->code == ENOMEM || (order->code == ERANGE && strstr(order->failure, "memory"));
    return json_pack("{s:s*}", "reason",
                     order->code == ENOMEDIUM     ? "template_has_no_release"
                     : order->code == EMEDIUMTYPE ? "template_release_not_found"
                     : lacks_memory               ? "node_memory_capacity"
                                                  : NULL);
}

static json_t *render_failure(const struct order_record *order)
{
    if (order->code == 0)
        return NULL;
    json_t *failure = json_pack("{s:o, s:o, s:o}", "operation_id", json_id("op_", order->id), "kind", kind_of(order),
                                "message", json_text(order->failure));
    json_object_update_new(failure, reason_of(order));
    return failure;
}

static json_t *render_children(const json_t *children)
{
    json_t *results = json_array(), *child;
    size_t i;
    json_array_foreach(children, i, child) {
        json_t *failure = json_object_get(child, "failure");
        json_array_append_new(results,
                              json_pack("{s:o, s:b, s:O*}", "sandbox_id", json_id("sbx_", json_get_string(child, "id")),
                                        "ok", !failure, "error", failure));
    }
    return json_pack("{s:s, s:o}", "type", "fork", "results", results);
}

static json_t *render_response(const struct order_record *order)
{
    const char *snapshot = json_get_string(order->result, "snapshot");
    return json_pack("{s:b, s:s, s:o, s:o*, s:o*, s:o*}", "ok", true, "action", order->verb, "sandbox_id",
                     json_id("sbx_", order->sandbox), "already_completed",
                     json_is_true(json_object_get(order->result, "unchanged")) ? json_true() : NULL, "snapshot_id",
                     snapshot ? json_id("snap_", snapshot) : NULL, "snapshot_name",
                     snapshot ? json_id("snap_", snapshot) : NULL);
}

static json_t *render_result(const struct order_record *order)
{
    if (order->finished_at == 0 || order->code != 0)
        return NULL;
    if (streq(order->verb, "fork"))
        return render_children(json_object_get(order->result, "children"));
    bool created = streq(order->verb, "create");
    return json_pack("{s:s, s:o, s:O, s:s?, s:o?}", "type", "sandbox", "sandbox_id", json_id("sbx_", order->sandbox),
                     "state", json_object_get(order->result, "state"), "action", created ? NULL : order->verb,
                     "controller_response", created ? NULL : render_response(order));
}

json_t *render_operation(const struct order_record *order)
{
    int64_t started_at = order->finished_at != 0 ? order->started_at ?: order->finished_at : order->started_at;
    return json_pack("{s:o, s:o, s:s, s:s, s:o, s:o, s:s?, s:o?, s:o?, s:o, s:o, s:o, s:o}", "id", json_id("op_", order->id),
                     "kind", kind_of(order), "state", state_of(order), "target_type", "sandbox", "target_id",
                     json_id("sbx_", order->sandbox), "progress_message",
                     order->code != 0 ? json_text(order->failure) : json_sprintf("%s %s", order->verb, state_of(order)),
                     "terminal_error_code", code_of(order), "terminal_error", render_failure(order), "result",
                     render_result(order), "created_at", json_time(order->created_at), "started_at",
                     json_time_or_null(started_at), "completed_at", json_time_or_null(order->finished_at), "updated_at",
                     json_time(order->finished_at ?: order->started_at ?: order->created_at));
}

/* Takes `more`, which may be NULL. */
static void add_event(json_t *events, const struct order_record *order, const char *type, int64_t time, json_t *more)
{
    json_t *event = json_pack("{s:o, s:o}", "kind", kind_of(order), "sandbox_id", json_id("sbx_", order->sandbox));
    if (more)
        json_object_update_new(event, more);
    json_array_append_new(events,
                          json_pack("{s:o, s:I, s:o, s:o, s:o}", "operation_id", json_id("op_", order->id), "sequence",
                                    (json_int_t)json_array_size(events) + 1, "event_type",
                                    json_sprintf("operation.%s", type), "event", event, "created_at", json_time(time)));
}

/* When an earlier server claimed it is not stored. */
json_t *render_operation_events(const struct order_record *order)
{
    json_t *events = json_array();
    add_event(events, order, "created", order->created_at, NULL);
    for (int64_t i = 0; i < order->restarts; i++) {
        add_event(events, order, "claimed", order->created_at, NULL);
        add_event(events, order, "requeued", order->started_at ?: order->created_at,
                  json_pack("{s:s}", "reason", "server_restarted"));
    }
    if (order->started_at != 0)
        add_event(events, order, "claimed", order->started_at, NULL);
    if (order->finished_at != 0)
        add_event(events, order, order->code != 0 ? "failed" : "completed", order->finished_at,
                  json_pack("{s:o*, s:s*, s:o*}", "result", render_result(order), "terminal_error_code", code_of(order),
                            "terminal_error", render_failure(order)));
    return events;
}
