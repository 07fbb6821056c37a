/* Creating a sandbox: from the built-in template, from a snapshot, or as a fork. */
#include "common/clock.h"
#include "common/encoding.h"
#include "egress/policy.h"
#include "engine/build/build.h"
#include "engine/lifecycle/mould.h"
#include "engine/lifecycle/steps.h"
#include "engine/network.h"
#include "engine/volume/internal.h"

static const struct operation_type create_type = {
    .name = "create",
    .event = EVENT_CREATE,
    .steps = boot_steps,
    .timeout = QUICK,
    .message = "Sandbox created",
    .begin = boot_begin,
};

/* Takes the record's JSON, and gives it an identity. */
static struct operation *submit(struct engine *engine, struct sandbox_record record, const char *id,
                                struct snapshot *source, struct completion completion)
{
    if (id)
        TEXT_COPY(record.id, id);
    else
        id_new(record.id);
    hex_random(record.access_token, sizeof(record.access_token));
    if (!isempty(record.ingress.traffic_token))
        hex_random(record.ingress.traffic_token, sizeof(record.ingress.traffic_token));
    TEXT_COPY(record.node, engine->datadir.node);
    record.epoch = 1;
    record.state = STATE_CREATING;
    record.changed_at = record.started_at = clock_wall();
    record.ends_at = record.started_at + (record.lifecycle.lifetime ?: engine_max_lifetime(engine));

    struct operation *operation = operation_submit(sandbox_new(engine, record), &create_type, completion);
    operation->lifetime = record.lifecycle.lifetime;
    operation->source = snapshot_hold(source);
    operation->with_memory = source && source->stored.record.has_memory;
    return operation;
}

static json_t *asked_of(const struct create_request *request)
{
    json_t *asked = request->asked ? json_copy(request->asked) : json_object();
    const struct {
        const char *key;
        int64_t value;
    } sizes[] = {{"cpus", request->cpus}, {"memory_mib", request->memory_mib}, {"disk_mib", request->disk_mib}};
    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        if (sizes[i].value > 0)
            json_object_set_new(asked, sizes[i].key, json_integer(sizes[i].value));
    return asked;
}

/* The family's name is its first member's id. It holds the rest together when a parent has been deleted. */
static void note_parent(json_t *asked, const struct sandbox_record *parent, const char *snapshot)
{
    json_object_del(asked, "parent_snapshot");
    json_object_update_new(asked, json_pack("{s:s, s:s*, s:s}", "parent", parent->id, "parent_snapshot", snapshot,
                                            "family", json_get_string(parent->asked, "family") ?: parent->id));
}

static int find_source(const struct engine *engine, const struct create_request *request, struct snapshot **ret,
                       struct error *err)
{
    if (!request->snapshot)
        return template_resolve(engine, request->tenant, request->template, ret, err);
    *ret = (struct snapshot *)engine_find_snapshot(engine, request->tenant, request->snapshot);
    return *ret ? 0 : error_say(err, ENOENT, "there is no such snapshot");
}

static void use_template(struct sandbox_record *record, const struct engine *engine,
                         const struct snapshot_record *snapshot)
{
    TEXT_COPY(record->template_id, snapshot ? snapshot->template_id : engine->base.id);
    TEXT_COPY(record->template_name, snapshot ? snapshot->name : engine->base.id);

    /* A snapshot that is no template lasts only as long as its sandbox, whose template it shares. */
    const struct sandbox_record *owner =
        snapshot && snapshot->kind != SNAPSHOT_TEMPLATE ? engine_find(engine, NULL, snapshot->sandbox) : NULL;
    if (owner) {
        TEXT_COPY(record->template_id, owner->template_id);
        TEXT_COPY(record->template_name, owner->template_name);
    }
}

struct makeup engine_base(const struct engine *engine)
{
    struct makeup makeup = {.resources = engine->options.defaults};
    TEXT_COPY(makeup.runtime, engine->runtime->name);
    TEXT_COPY(makeup.template_digest, engine->base.digest);
    return makeup;
}

/* What is wrong with it otherwise is for the create to find. */
int engine_check_quota(struct engine *engine, const struct create_request *request, struct error *err)
{
    struct resources size = {request->cpus, request->memory_mib, request->disk_mib, 0};
    struct snapshot *source;
    struct mould mould;
    int r = admission_check_places(engine, err);
    if (r < 0 || find_source(engine, request, &source, NULL) < 0 ||
        mould_choose(engine, source, &size, NULL, &mould, NULL) < 0)
        return r;
    return quota_check_sandbox(engine, request->tenant, NULL, &mould.makeup.resources, NULL, err);
}

int engine_create(struct engine *engine, const struct create_request *request, struct completion completion,
                  struct error *err)
{
    if (engine->closing)
        return error_say(err, ESHUTDOWN, "the server is stopping");
    struct snapshot *source;
    int r = find_source(engine, request, &source, err);
    if (r < 0)
        return r;
    const struct snapshot_record *snapshot = source ? &source->stored.record : NULL;
    struct sandbox_record record = {
        .ingress = request->ingress,
        .token_required = request->token_required,
        .lifecycle = request->lifecycle,
    };
    use_template(&record, engine, snapshot);
    cleanup_json json_t *policy = network_complete_policy(engine, request->policy, &record);
    cleanup_json json_t *volumes = NULL;
    struct resources size = {request->cpus, request->memory_mib, request->disk_mib, 0};
    struct mould mould;
    r = mounts_resolve(engine, request->tenant, request->volumes, &volumes, err);
    if (r >= 0)
        r = mould_choose(engine, source, &size, volumes, &mould, err);
    if (r >= 0)
        r = policy_check(policy, egress_settings(engine->egress), err);
    if (r < 0)
        return r;

    if (!request->snapshot && !volumes)
        warm_note_demand(engine, request->tenant, request->template, &size);
    record.makeup = mould.makeup;
    record.memory_lost = mould.memory_lost;
    TEXT_COPY(record.tenant, request->tenant);
    record.metadata = request->metadata ? json_incref(request->metadata) : json_object();
    record.asked = asked_of(request);
    if (snapshot && snapshot->kind == SNAPSHOT_TEMPLATE)
        json_object_set_new(record.asked, "template_build", json_string(release_build_id(snapshot)));
    if (engine->cluster && (!snapshot || snapshot->kind == SNAPSHOT_TEMPLATE))
        json_object_set_new(record.asked, "origin", json_string(snapshot ? snapshot->id : ORIGIN_IMAGE));
    const struct sandbox_record *parent = snapshot ? engine_find(engine, request->tenant, snapshot->sandbox) : NULL;
    if (parent && !record_is_builder(parent))
        note_parent(record.asked, parent, snapshot->id);
    record.settings = snapshot ? json_incref(snapshot->settings) : NULL;
    json_incref(record.lifecycle.idle);
    record.policy = TAKE(policy);
    record.volumes = TAKE(volumes);
    record.ingress.https_ports =
        request->ingress.https_ports ? json_incref(request->ingress.https_ports) : json_array();
    TEXT_COPY(record.ingress.traffic_token, request->ports_private ? "wanted" : "");
    record.variables = snapshot ? json_copy(snapshot->variables) : json_object();
    if (request->variables)
        json_object_update(record.variables, request->variables);

    struct operation *operation = submit(engine, record, request->id, source, completion);
    operation->with_memory = mould.with_memory;
    operation->is_abandoned = request->is_abandoned;
    operation->idempotency_key = xstrdup(request->idempotency.key);
    operation->fingerprint = xstrdup(request->idempotency.fingerprint);
    return 0;
}

void lifecycle_create_builder(struct engine *engine, struct sandbox_record record, struct snapshot *source,
                              struct completion completion)
{
    /* The build keeps its own deadline. This one is for a sandbox that it somehow left. */
    int64_t lifetime = SECONDS(engine->options.builds.timeout_seconds) + SECONDS(60);
    record.lifecycle = (struct lifecycle){.lifetime = lifetime, .snapshots = -1};
    record.metadata = json_object();
    record.policy = network_complete_policy(engine, NULL, &record);
    record.ingress.https_ports = json_array();
    TEXT_COPY(record.ingress.traffic_token, "wanted");
    record.token_required = true;
    submit(engine, record, NULL, source, completion)->with_memory = false;
}

void lifecycle_create_child(const struct sandbox_record *parent, struct snapshot *snapshot, const char *id,
                            int64_t lifetime, struct completion completion)
{
    struct sandbox_record record = record_copy(parent);
    cleanup_json json_t *shared = record.asked;
    record.asked = json_copy(shared) ?: json_object();
    note_parent(record.asked, parent, NULL);
    json_object_del(record.asked, "origin");
    record.lifecycle.lifetime = lifetime;
    record.slot[0] = record.snapshot[0] = '\0';
    record.memory_lost = !snapshot->stored.record.has_memory;
    record.rested_at = record.time_left = record.recovered_at = record.recovered_from = 0;
    submit(sandbox_of(parent)->engine, record, id, snapshot, completion);
}
