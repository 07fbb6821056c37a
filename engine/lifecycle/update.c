/* Changing a sandbox's settings. The guest and the gateway have a change before it is stored, and a server that dies
 * between the two gives the gateway the stored policy again. */
#include <inttypes.h>

#include "common/clock.h"
#include "egress/policy.h"
#include "engine/lifecycle/mould.h"
#include "engine/lifecycle/steps.h"

#define OPEN_PORTS_MAX 128
#define EXPOSURES_MAX 1024 /* With the closed ones. */

static json_t *change_of(const struct operation *operation, const char *key)
{
    return json_object_get(operation->changes, key);
}

static void replace(json_t **member, json_t *value)
{
    json_decref(*member);
    *member = value;
}

static json_t *copy_or_new(json_t *object)
{
    return object ? json_copy(object) : json_object();
}

static bool resizes(const struct operation *operation)
{
    return change_of(operation, "cpus") || change_of(operation, "memory_mib");
}

static json_t *new_asked(const struct operation *operation, const struct sandbox_record *record)
{
    json_t *asked = copy_or_new(record->asked);
    json_object_update_new(asked, json_pack("{s:O*, s:O*}", "cpus", change_of(operation, "cpus"), "memory_mib",
                                            change_of(operation, "memory_mib")));
    return asked;
}

static json_t *new_exposures(const struct sandbox_record *record, const json_t *change)
{
    char port[8];
    snprintf(port, sizeof(port), "%" PRId64, (int64_t)json_integer_value(json_object_get(change, "port")));
    json_t *exposures = copy_or_new(record->ingress.exposures),
           *exposure = copy_or_new(json_object_get(exposures, port));
    json_int_t now = clock_wall();
    if (json_is_true(json_object_get(change, "open")) && !json_is_true(json_object_get(exposure, "open")))
        json_object_del(exposure, "public"); /* A port becomes public only when that is asked for. */
    json_object_update_missing_new(exposure, json_pack("{s:b, s:I}", "public", false, "created_at", now));
    json_object_update_new(exposure, json_pack("{s:O, s:O*, s:I}", "open", json_object_get(change, "open"), "public",
                                               json_object_get(change, "public"), "updated_at", now));
    json_object_set_new(exposures, port, exposure);
    return exposures;
}

static int check_exposures(const struct sandbox_record *record, const json_t *change, struct error *err)
{
    cleanup_json json_t *exposures = new_exposures(record, change);
    size_t open = 0;
    const char *port;
    json_t *exposure;
    json_object_foreach(exposures, port, exposure)
        open += json_is_true(json_object_get(exposure, "open"));
    if (open > OPEN_PORTS_MAX || json_object_size(exposures) > EXPOSURES_MAX)
        return error_say(err, EDQUOT, "a sandbox can have %d open ports, and %d with the closed ones", OPEN_PORTS_MAX,
                         EXPOSURES_MAX);
    return 0;
}

static int check(struct operation *operation, struct error *err)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    if (change_of(operation, "idle_delay") && record->state == STATE_FAILED)
        return error_say(err, ENOTSUP, "the sandbox has failed");
    if (change_of(operation, "idle_delay") && !idle_sole_stage(record->lifecycle.idle))
        return error_say(err, ENOTSUP, "the sandbox's idle policy is not one stage that suspends or deletes it");
    if (resizes(operation)) {
        cleanup_json json_t *asked = new_asked(operation, record);
        struct resources size = size_as_asked(&(struct sandbox_record){.asked = asked}, record->makeup.resources);
        if (host_gives(operation->engine, &size, err) < 0)
            return -ERANGE;
        if (quota_check_resize(operation->sandbox, &size, &operation->stored.claim, err) < 0)
            return -EDQUOT;
    }
    return change_of(operation, "exposure") ? check_exposures(record, change_of(operation, "exposure"), err) : 0;
}

/* An idle policy takes the place of all else that would end or wake the sandbox. */
static void drop_timeout(const struct operation *operation, struct sandbox_record *record)
{
    struct lifecycle *lifecycle = &record->lifecycle;
    *lifecycle = (struct lifecycle){
        .auto_pause = true, .auto_pause_memory = true, .snapshots = lifecycle->snapshots, .idle = lifecycle->idle};
    if (record->state == STATE_RUNNING)
        record->ends_at = record->started_at + engine_max_lifetime(operation->engine);
}

static void change_idle(const struct operation *operation, struct sandbox_record *record)
{
    json_t *idle = change_of(operation, "idle"), *delay = change_of(operation, "idle_delay");
    if (!idle && !delay)
        return;
    replace(&record->lifecycle.idle, json_deep_copy(idle ?: record->lifecycle.idle));
    if (idle)
        drop_timeout(operation, record);
    if (delay)
        json_object_set(json_array_get(json_object_get(record->lifecycle.idle, "stages"), 0), "after", delay);
    record->accessed_at = record->commanded_at = clock_wall();
}

static void begin(struct operation *operation)
{
    struct sandbox_record *record = &operation->record;
    if (change_of(operation, "metadata"))
        replace(&record->metadata, json_incref(change_of(operation, "metadata")));
    if (change_of(operation, "policy"))
        replace(&record->policy, json_incref(change_of(operation, "policy")));
    if (change_of(operation, "exposure"))
        replace(&record->ingress.exposures, new_exposures(record, change_of(operation, "exposure")));
    if (change_of(operation, "snapshots"))
        record->lifecycle.snapshots = json_is_true(change_of(operation, "snapshots")) ? 1 : -1;
    if (resizes(operation))
        replace(&record->asked, new_asked(operation, record));
    change_idle(operation, record);
}

/* A VM keeps its size until it boots, and until then only has its share of the CPUs changed. */
static int resize(struct operation *operation, struct error *err)
{
    const struct runtime *runtime = operation->engine->runtime;
    struct sandbox_record *record = &operation->record;
    if (!resizes(operation) || !operation->guest)
        return 0;
    struct resources size = size_as_asked(record, record->makeup.resources);
    if (!runtime->own_kernel)
        record->makeup.resources = size;
    return runtime->resize(operation->guest, &size, err);
}

static void undo_resize(struct operation *operation)
{
    const struct runtime *runtime = operation->engine->runtime;
    struct resources size = operation->before.makeup.resources;
    if (runtime->own_kernel)
        size = size_as_asked(&operation->before, size);
    struct error err;
    if (resizes(operation) && operation->guest && runtime->resize(operation->guest, &size, &err) < 0)
        log_error("sandbox %s: %s", operation->record.id, err.message);
}

static int give_policy(const struct operation *operation, json_t *policy, struct error *err)
{
    if (!change_of(operation, "policy"))
        return 0;
    return egress_set_policy(operation->engine->egress, operation->record.slot, policy, err);
}

static int apply_policy(struct operation *operation, struct error *err)
{
    return give_policy(operation, operation->record.policy, err);
}

static void undo_policy(struct operation *operation)
{
    struct error err;
    if (give_policy(operation, operation->before.policy, &err) < 0)
        log_error("sandbox %s: %s", operation->record.id, err.message);
}

static void conclude(struct operation *operation)
{
    if (operation->error.code == 0 && change_of(operation, "policy"))
        journal_log(&operation->sandbox->journal, LEVEL_INFO, "Network policy changed", NULL);
}

static const struct operation_type *choose(struct operation *operation)
{
    return check(operation, &operation->error) < 0 ? NULL : operation->type;
}

static const struct operation_type update_type = {
    .name = "update",
    .event = EVENT_UPDATE,
    .steps =
        (const struct step[]){{"resize", resize, undo_resize}, {"apply the policy", apply_policy, undo_policy}, {0}},
    .timeout = QUICK,
    .crew = CREW_SAVERS,
    .synced = true,
    .choose = choose,
    .begin = begin,
    .conclude = conclude,
};

void engine_update(const struct sandbox_record *sandbox, json_t *changes, struct completion completion)
{
    operation_submit(sandbox_of(sandbox), &update_type, completion)->changes = json_incref(changes);
}

int engine_set_policy(const struct sandbox_record *sandbox, json_t *policy, struct completion completion,
                      struct error *err)
{
    /* A profile that it has may have vanished since, and that must not keep its policy from being tightened. */
    cleanup_json json_t *checked = json_copy(policy), *changes = json_pack("{s:O}", "policy", policy);
    if (json_equal(json_object_get(policy, "profiles"), json_object_get(sandbox->policy, "profiles")))
        json_object_del(checked, "profiles");
    int r = policy_check(checked, egress_settings(sandbox_of(sandbox)->engine->egress), err);
    if (r >= 0)
        engine_update(sandbox, changes, completion);
    return r;
}
