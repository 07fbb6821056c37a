/* The admin routes for warm pools. SPACE's pools and policies are both the engine's rules: pinned to one release, or
 * following the newest. */
#include "engine/warm/pools.h"
#include "native-api/sandboxes.h"
#include "native-api/values.h"

#define POOLS "/admin/api/v1/warm-pools"
#define POLICIES "/admin/api/v1/warm-pool-policies"
#define NAMESPACE "default" /* SPACE's pools are in one of Kubernetes'. */
#define PER_TICK 5
#define AT_ONCE 10

#define SHARED_FIELDS                                                                       \
    {"template_name", FIELD_STRING, FIELD_REQUIRED}, {"vcpu", FIELD_COUNT, FIELD_REQUIRED}, \
        {"memory_mib", FIELD_COUNT, FIELD_REQUIRED}, {"disk_mib", FIELD_COUNT},             \
        {"reset_disk_to_template_default", FIELD_BOOL}, {"refill_per_tick", FIELD_COUNT},   \
        {"max_warming_slots", FIELD_COUNT},                                                 \
    {                                                                                       \
        "enabled", FIELD_BOOL                                                               \
    }

static const struct field pool_fields[] = {
    SHARED_FIELDS,
    {"content_hash", FIELD_STRING},
    {"target_ready_slots", FIELD_COUNT, FIELD_REQUIRED},
    {"namespace", FIELD_STRING, 0, NULL, NAMESPACE},
    {"encryptable", FIELD_BOOL},
    {0},
};
static const struct field policy_fields[] = {
    SHARED_FIELDS,
    {"min_ready_slots", FIELD_COUNT, FIELD_REQUIRED},
    {"max_ready_slots", FIELD_COUNT, FIELD_REQUIRED},
    {"retain_releases", FIELD_COUNT, FIELD_REQUIRED},
    {0},
};

static json_t *render_rule(const struct warm_rule *rule, json_t *more)
{
    json_t *object =
        json_pack("{s:s, s:I, s:I, s:o*, s:I, s:I, s:b, s:o, s:o}", "template_name", rule->name, "vcpu",
                  (json_int_t)rule->size.cpus, "memory_mib", (json_int_t)rule->size.memory_mib, "disk_mib",
                  rule->size.disk_mib > 0 ? json_integer(rule->size.disk_mib) : NULL, "refill_per_tick",
                  (json_int_t)rule->per_tick, "max_warming_slots", (json_int_t)rule->at_once, "enabled", rule->enabled,
                  "created_at", json_time(rule->created_at), "updated_at", json_time(rule->changed_at));
    json_object_update_new(object, more);
    return object;
}

/* A claim takes a guest out of its pool in one step, so none is ever seen as claimed. */
static json_t *render_pool(const struct request *request, const struct warm_status *status)
{
    const struct warm_rule *rule = &status->rule;
    struct makeup base = engine_base(request->engine);
    char digest[DIGEST_SIZE], release[ID_SIZE];
    TEXT_COPY(release, isempty(rule->snapshot) ? base.template_digest : rule->snapshot);
    const char *hash = isempty(rule->snapshot) ? base.template_digest : release_digest(rule->snapshot, digest);
    return render_rule(
        rule, json_pack("{s:o, s:o, s:o, s:I, s:s, s:b, s:s, s:I, s:I, s:i, s:I, s:I}", "id", json_id("", rule->id),
                        "template_release_id", json_id("", release), "content_hash", json_sprintf("sha256:%s", hash),
                        "target_ready_slots", (json_int_t)rule->most, "namespace", NAMESPACE, "encryptable", false,
                        "managed_by", status->pinned ? "manual" : "autoscaler", "warming_slots",
                        (json_int_t)status->warming, "ready_slots", (json_int_t)status->ready, "claimed_slots", 0,
                        "hits", (json_int_t)status->hits, "misses", (json_int_t)status->misses));
}

static json_t *render_policy(const struct request *request, const struct warm_rule *rule)
{
    struct makeup base = engine_base(request->engine);
    return render_rule(rule, json_pack("{s:s, s:I, s:I, s:I, s:b}", "runtime", base.runtime, "min_ready_slots",
                                       (json_int_t)rule->fewest, "max_ready_slots", (json_int_t)rule->most,
                                       "retain_releases", (json_int_t)rule->releases, "retain_shape_on_miss", false));
}

static int handle_list_pools(struct request *request, struct error *err)
{
    size_t count;
    cleanup_free struct warm_status *pools = warm_list(request->engine, request->tenant, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, render_pool(request, &pools[i]));
    reply_json(request, 200, list);
    return 0;
}

static int handle_list_policies(struct request *request, struct error *err)
{
    json_t *list = json_array();
    for (const struct warm_rule *rule = NULL; (rule = warm_next_rule(request->engine, request->tenant, rule));)
        if (rule->releases > 0)
            json_array_append_new(list, render_policy(request, rule));
    reply_json(request, 200, list);
    return 0;
}

static bool find_pool(const struct request *request, const char *id, struct warm_status *ret)
{
    size_t count;
    cleanup_free struct warm_status *pools = warm_list(request->engine, request->tenant, &count);
    while (count > 0 && !streq(pools[count - 1].rule.id, id))
        count--;
    if (count > 0)
        *ret = pools[count - 1];
    return count > 0;
}

static void on_put(void *data, const struct error *error, const struct warm_rule *rule)
{
    struct request *request = data;
    struct warm_status status = {.rule = *rule, .pinned = true};
    if (!error && rule->releases == 0)
        find_pool(request, rule->id, &status);
    if (error)
        reply_error(request, error);
    else
        reply_json(request, 200, rule->releases > 0 ? render_policy(request, rule) : render_pool(request, &status));
}

static int put(struct request *request, struct warm_rule *rule, struct error *err)
{
    const json_t *body = request->body;
    TEXT_COPY(rule->tenant, request->tenant);
    rule->size.cpus = json_get_count(body, "vcpu", 0);
    rule->size.memory_mib = json_get_count(body, "memory_mib", 0);
    rule->per_tick = json_get_count(body, "refill_per_tick", PER_TICK);
    rule->at_once = json_get_count(body, "max_warming_slots", AT_ONCE);
    rule->enabled = json_get_flag(body, "enabled", true);

    const struct warm_rule *present = warm_identify(request->engine, rule);
    bool reset = json_get_flag(body, "reset_disk_to_template_default", false);
    if (reset && json_object_get(body, "disk_mib"))
        return refuse_field(request, "disk_mib", err, "give 'disk_mib' or 'reset_disk_to_template_default', not both");
    rule->size.disk_mib = json_get_count(body, "disk_mib", present && !reset ? present->size.disk_mib : 0);
    if (rule->size.disk_mib > DISK_MAX_MIB)
        return refuse_field(request, "disk_mib", err, "'disk_mib' is more than %d", DISK_MAX_MIB);
    return warm_put_rule(request->engine, rule, (struct warm_completion){on_put, request}, err);
}

static int handle_put_pool(struct request *request, struct error *err)
{
    const char *name = json_get_string(request->body, "template_name");
    const char *hash = json_get_string(request->body, "content_hash");
    if (json_get_flag(request->body, "encryptable", false))
        return refuse_field(request, "encryptable", err, "sandboxes' disks cannot be encrypted here");
    cleanup_free char *text = xasprintf("%s%s%s", name, hash ? "@" : "", hash ?: "");
    struct release release;
    if (blame_field(request, "template_name", release_look_up(request, text, &release, err)) < 0)
        return -EINVAL;
    if (isempty(release.digest))
        return error_say(err, ENOENT, "there is no template or release '%.200s'", text);

    const struct snapshot_record *snapshot = engine_find_release(request->engine, request->tenant, release.reference);
    struct warm_rule rule = {0};
    text_copy(rule.name, MIN(sizeof(rule.name), strcspn(release.reference, ":") + 1), release.reference);
    TEXT_COPY(rule.snapshot, snapshot ? snapshot->id : "");
    rule.fewest = rule.most = json_get_count(request->body, "target_ready_slots", 0);
    return put(request, &rule, err);
}

static bool has_policy(const struct request *request, const char *name)
{
    const struct warm_rule *rule = NULL;
    while ((rule = warm_next_rule(request->engine, request->tenant, rule)))
        if (rule->releases > 0 && streq(rule->name, name))
            break;
    return rule;
}

/* It outlives its template, and must still be within reach then. */
static int handle_put_policy(struct request *request, struct error *err)
{
    const char *name = json_get_string(request->body, "template_name");
    cleanup_json json_t *template = template_render(name, request);
    if (!template && !has_policy(request, name))
        return error_say(err, ENOENT, "there is no template '%.200s'", name);
    struct warm_rule rule = {
        .releases = json_get_count(request->body, "retain_releases", 0),
        .fewest = json_get_count(request->body, "min_ready_slots", 0),
        .most = json_get_count(request->body, "max_ready_slots", 0),
    };
    if (rule.releases == 0)
        return refuse_field(request, "retain_releases", err, "'retain_releases' must be at least 1");
    TEXT_COPY(rule.name, streq(name, "seed") ? "base" : name);
    return put(request, &rule, err);
}

static int handle_disable(struct request *request, struct error *err)
{
    char id[ID_SIZE];
    struct warm_status status;
    if (public_id_parse("", request->parameter, id, err) < 0)
        return -EINVAL;
    if (!find_pool(request, id, &status))
        return error_say(err, ENOENT, "there is no such pool");
    status = (struct warm_status){status.rule, status.pinned, .hits = status.hits, .misses = status.misses};
    status.rule.enabled = false;
    if (status.pinned)
        return warm_put_rule(request->engine, &status.rule, (struct warm_completion){on_put, request}, err);
    int r = warm_drain(request->engine, request->tenant, id, err);
    if (r >= 0)
        reply_json(request, 200, render_pool(request, &status));
    return r;
}

const struct route warm_routes[] = {
    {"GET", POOLS, handle_list_pools, ROUTE_PLAIN_ERRORS},
    {"PUT", POOLS, handle_put_pool, ROUTE_PLAIN_ERRORS | ROUTE_STRICT, pool_fields},
    {"DELETE", POOLS "/{pool_id}", handle_disable, ROUTE_PLAIN_ERRORS},
    {"GET", POLICIES, handle_list_policies, ROUTE_PLAIN_ERRORS},
    {"PUT", POLICIES, handle_put_policy, ROUTE_PLAIN_ERRORS | ROUTE_STRICT, policy_fields},
    {0},
};
