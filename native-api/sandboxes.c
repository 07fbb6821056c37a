/* Showing sandboxes. */
#include "native-api/sandboxes.h"

#include "common/encoding.h"
#include "engine/activity.h"
#include "native-api/idle.h"
#include "native-api/page.h"
#include "native-api/values.h"

static json_t *render_conditions(const struct sandbox_record *sandbox, const char *state)
{
    bool placed = !isempty(sandbox->slot) && sandbox->state != STATE_FAILED;
    return json_pack("[{s:s, s:s, s:s, s:o}, {s:s, s:s, s:s, s:s}]", "condition_type", "ready", "status",
                     streq(state, "running") ? "true" : "false", "reason", state, "message",
                     json_sprintf("The sandbox is %s%s", state,
                                  sandbox->memory_lost ? "; a crash has ended its earlier processes" : ""),
                     "condition_type", "network_ready", "status", placed ? "true" : "unknown", "reason",
                     placed ? "on_node" : "not_on_node", "message",
                     placed ? "Its policy is in force" : "It has no guest");
}

json_t *render_resources(const struct resources *size)
{
    return json_pack("{s:I, s:I, s:I}", "vcpu", (json_int_t)size->cpus, "memory_mib", (json_int_t)size->memory_mib,
                     "disk_mib", (json_int_t)size->disk_mib);
}

static const char *template_of(const struct sandbox_record *sandbox)
{
    return json_get_string(sandbox->asked, "template")
               ?: isempty(sandbox->template_name) ? sandbox->template_id
                                                  : sandbox->template_name;
}

json_t *add_template(json_t *object, const struct sandbox_record *sandbox)
{
    const char *digest = json_get_string(sandbox->asked, "template_digest");
    if (isempty(digest) && streq(sandbox->template_id, "base"))
        digest = sandbox->makeup.template_digest;
    json_object_update_new(object, json_pack("{s:s, s:o?}", "template", template_of(sandbox), "template_digest",
                                             isempty(digest) ? NULL : json_sprintf("sha256:%s", digest)));
    return object;
}

static const char *family_of(const struct sandbox_record *sandbox)
{
    return json_get_string(sandbox->asked, "family") ?: sandbox->id;
}

static json_t *render_idleness(const struct sandbox_record *sandbox)
{
    const json_t *stage = idle_sole_stage(sandbox->lifecycle.idle);
    return json_pack("{s:o, s:o?, s:O?, s:o}", "expires_at", json_time_or_null(engine_next_deadline(sandbox)),
                     "idle_timeout", stage ? json_duration(json_get_count(stage, "after", 0)) : NULL, "idle_action",
                     json_object_get(stage, "action"), "auto_lifecycle", idle_render(sandbox->lifecycle.idle));
}

static json_t *render_descent(const struct sandbox_record *sandbox)
{
    const char *parent = json_get_string(sandbox->asked, "parent");
    const char *snapshot = json_get_string(sandbox->asked, "parent_snapshot");
    return json_pack("{s:o?, s:o?, s:o}", "parent_id", parent ? json_id("sbx_", parent) : NULL, "parent_snapshot_id",
                     snapshot ? json_id("snap_", snapshot) : NULL, "family_id", json_id("sbx_", family_of(sandbox)));
}

static json_t *render_sandbox(const void *item, const struct request *request)
{
    const struct sandbox_record *sandbox = item;
    const char *state = public_state(sandbox);
    json_t *asked = sandbox->asked;
    json_t *object = json_pack(
        "{s:o, s:O?, s:s, s:s?, s:o, s:s, s:{s:O?, s:O?, s:O?}, s:o, s:O, s:o, s:o}", "id",
        json_id("sbx_", sandbox->id), "name", json_object_get(asked, "name"), "state", state, "failure_code",
        sandbox->state == STATE_FAILED ? "runtime_failure" : NULL, "conditions", render_conditions(sandbox, state),
        "runtime", sandbox->makeup.runtime, "resources", "vcpu", json_object_get(asked, "cpus"), "memory_mib",
        json_object_get(asked, "memory_mib"), "disk_mib", json_object_get(asked, "disk_mib"), "effective_resources",
        render_resources(&sandbox->makeup.resources), "metadata", sandbox->metadata, "created_at",
        json_time(id_time(sandbox->id)), "updated_at", json_time(sandbox->changed_at));
    json_object_update_new(object, render_idleness(sandbox));
    json_object_update_new(object, render_descent(sandbox));
    if (sandbox->recovered_at != 0)
        json_object_set_new(object, "recovery",
                            json_pack("{s:o, s:o}", "recovered_at", json_time(sandbox->recovered_at), "state_as_of",
                                      json_time_or_null(sandbox->recovered_from)));
    return add_template(object, sandbox);
}

static int handle_get(struct request *request, struct error *err)
{
    reply_json(request, 200, render_sandbox(request_sandbox(request), request));
    return 0;
}

/* *ret is a list of words, or NULL for any. */
static int read_states(const struct request *request, char **ret, struct error *err)
{
    cleanup_buf struct buf words = {0};
    for (char *const *pair = request->query; pair && *pair; pair += 2) {
        cleanup_free char *list = streq(pair[0], "state") ? xstrdup(pair[1]) : NULL;
        for (char *rest = list, *state; (state = strsep(&rest, ","));) {
            if (state_parse(state) == STATE_INVALID)
                return error_say(err, EINVAL, "'%.100s' is not a state of a sandbox", state);
            buf_printf(&words, "%s%s", words.size > 0 ? " " : "", state);
        }
    }
    *ret = words.size > 0 ? buf_take_string(&words) : NULL;
    return 0;
}

static bool passes(const struct request *request, const struct sandbox_record *sandbox)
{
    for (char *const *pair = request->query; pair && *pair; pair += 2) {
        const char *key = startswith(pair[0], "metadata.");
        if ((key && !json_reads_as(json_object_get(sandbox->metadata, key), pair[1])) ||
            (streq(pair[0], "id_suffix") &&
             !streq(sandbox->id + ID_SIZE - 1 - MIN(strlen(pair[1]), ID_SIZE - 1), pair[1])) ||
            (streq(pair[0], "name") && !streq(json_get_string(sandbox->asked, "name"), pair[1])))
            return false;
    }
    return true;
}

static int handle_list(struct request *request, struct error *err)
{
    const char *text = query_get(request->query, "template");
    const char *family_id = query_get(request->query, "family_id");
    char family[ID_SIZE];
    struct release release;
    struct page page;
    cleanup_free char *states = NULL;
    if (page_open(&page, request, "sandboxes", true, err) < 0 || read_states(request, &states, err) < 0 ||
        (family_id && blame_field(request, "family_id", public_id_parse("sbx_", family_id, family, err)) < 0) ||
        (text && blame_field(request, "template", release_look_up(request, text, &release, err)) < 0))
        return -EINVAL;
    const char *template =
        text ? engine_find_template(request->engine, request->tenant, release.reference) ?: "" : NULL;

    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(request->engine, sandbox));)
        if (streq(sandbox->tenant, request->tenant) && (!states || words_contain(states, public_state(sandbox))) &&
            (!template || streq(template, sandbox->template_id)) && (!family_id || streq(family, family_of(sandbox))) &&
            passes(request, sandbox))
            page_offer(&page, sandbox->id, sandbox);
    page_reply(&page, render_sandbox);
    return 0;
}

const struct route sandbox_routes[] = {
    {"POST", "/v1/sandboxes", handle_create_sandbox, ROUTE_KEYED | ROUTE_GROWS, create_fields},
    {"GET", "/v1/sandboxes", handle_list, ROUTE_SURVEYS},
    {"GET", "/v1/sandboxes/{id}", handle_get},
    {"PATCH", "/v1/sandboxes/{id}", handle_patch_sandbox, ROUTE_KEYED | ROUTE_REPLAYS, patch_fields},
    {0},
};
