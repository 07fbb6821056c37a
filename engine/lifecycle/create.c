/* Creating a sandbox: from the built-in template, from a snapshot, or as a fork. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "egress/policy.h"
#include "engine/lifecycle/steps.h"
#include "engine/network.h"
#include "engine/volume/internal.h"

#define DISK_MIN_MIB 64 /* A smaller filesystem has no room beside its journal. */

static const struct operation_type create_type = {
    .name = "create",
    .event = EVENT_CREATE,
    .steps = (const struct step[]){BOOT_STEPS, {0}},
    .timeout = QUICK,
    .message = "Sandbox created",
    .boots = true,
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

static int choose_size(const struct engine *engine, const struct create_request *request, bool fixed,
                       struct resources *size, struct error *err)
{
    int64_t most = engine->memory_max >> 20;
    if (fixed && request->memory_mib > 0 && request->memory_mib < size->memory_mib)
        return error_say(err, EINVAL, "this snapshot's processes need its %" PRId64 " MiB of memory", size->memory_mib);
    if (fixed && engine->runtime->own_kernel) {
        bool same = (request->cpus == 0 || request->cpus == size->cpus) &&
                    (request->memory_mib == 0 || request->memory_mib == size->memory_mib);
        return same ? 0
                    : error_say(err, EINVAL,
                                "this snapshot holds a VM with %" PRId64 " CPUs and %" PRId64
                                " MiB, which cannot change",
                                size->cpus, size->memory_mib);
    }
    size->cpus = request->cpus ?: MIN(size->cpus, engine->host_cpus);
    size->memory_mib = request->memory_mib ?: MIN(size->memory_mib, most);
    return host_gives(engine, size, err);
}

/* A built template's memory holds only what its start command does again, so it is no reason to refuse anything. */
static bool must_boot(const struct engine *engine, const struct create_request *request,
                      const struct snapshot_record *snapshot)
{
    struct resources size = snapshot->makeup.resources;
    return engine_release_is_built(snapshot) &&
           (engine->no_memory.code != 0 || choose_size(engine, request, true, &size, NULL) < 0);
}

static int choose_disk(const struct create_request *request, bool fixed, struct resources *size, struct error *err)
{
    if (fixed && request->disk_mib > 0 && request->disk_mib != size->disk_mib)
        return error_say(err, EINVAL, "this snapshot's disk has %" PRId64 " MiB, which cannot change", size->disk_mib);
    size->disk_mib = request->disk_mib ? MAX(request->disk_mib, fixed ? 0 : DISK_MIN_MIB) : size->disk_mib;
    return 0;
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
    record->makeup = snapshot ? snapshot->makeup : engine_base(engine);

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
    bool with_memory = snapshot && snapshot->has_memory && !must_boot(engine, request, snapshot);
    cleanup_json json_t *volumes = NULL;
    r = mounts_resolve(engine, request->tenant, request->volumes, &volumes, err);
    /* Processes cannot go on without the volumes that they had. */
    record.memory_lost = with_memory && !mounts_include(volumes, snapshot->volumes);
    with_memory &= !record.memory_lost;
    if (r >= 0)
        r = choose_size(engine, request, with_memory, &record.makeup.resources, err);
    if (r >= 0)
        r = choose_disk(request, snapshot, &record.makeup.resources, err);
    if (r >= 0)
        r = policy_check(policy, egress_settings(engine->egress), err);
    if (r < 0)
        return r;

    TEXT_COPY(record.tenant, request->tenant);
    record.metadata = request->metadata ? json_incref(request->metadata) : json_object();
    record.asked = asked_of(request);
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
    operation->with_memory = with_memory;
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
    record.lifecycle.lifetime = lifetime;
    record.slot[0] = record.snapshot[0] = '\0';
    record.memory_lost = !snapshot->stored.record.has_memory;
    record.rested_at = 0;
    submit(sandbox_of(parent)->engine, record, id, snapshot, completion);
}
