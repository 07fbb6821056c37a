/* Creating a sandbox: from the built-in template, from a snapshot, or as a fork. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "egress/policy.h"
#include "engine/lifecycle/steps.h"
#include "engine/network.h"

#define MEMORY_MIN_MIB 64
#define VM_MEMORY_MIN_MIB 128

static const struct operation_type create_type = {
    .name = "create",
    .event = EVENT_CREATE,
    .steps = (const struct step[]){BOOT_STEPS, {0}},
    .timeout = QUICK,
    .message = "Sandbox created",
    .begin = boot_begin,
};

/* Takes the record's JSON, and gives it an identity. */
static struct operation *submit(struct engine *engine, struct sandbox_record record, struct snapshot *source,
                                struct completion completion)
{
    id_new(record.id);
    hex_random(record.access_token, sizeof(record.access_token));
    if (!isempty(record.ingress.traffic_token))
        hex_random(record.ingress.traffic_token, sizeof(record.ingress.traffic_token));
    TEXT_COPY(record.node, engine->datadir.node);
    record.epoch = 1;
    record.state = STATE_CREATING;
    record.started_at = clock_wall();
    record.ends_at = record.started_at + record.lifecycle.lifetime;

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
    size->cpus = request->cpus > 0 ? request->cpus : MIN(size->cpus, engine->host_cpus);
    if (size->cpus > engine->host_cpus)
        return error_say(err, EINVAL, "cannot give %" PRId64 " CPUs: this host has %" PRId64, size->cpus,
                         engine->host_cpus);
    size->memory_mib = request->memory_mib > 0 ? request->memory_mib : MIN(size->memory_mib, most);
    int least = engine->runtime->own_kernel ? VM_MEMORY_MIN_MIB : MEMORY_MIN_MIB;
    if (size->memory_mib < least || size->memory_mib > most)
        return error_say(err, EINVAL, "cannot give %" PRId64 " MiB of memory: this host gives %d to %" PRId64,
                         size->memory_mib, least, most);
    return 0;
}

static void use_template(struct sandbox_record *record, const struct engine *engine,
                         const struct snapshot_record *snapshot)
{
    TEXT_COPY(record->template_id, snapshot ? snapshot->template_id : engine->base.id);
    TEXT_COPY(record->template_name, snapshot ? snapshot->name : engine->base.id);
    if (snapshot) {
        record->makeup = snapshot->makeup;
        return;
    }
    record->makeup.resources = engine->options.defaults;
    TEXT_COPY(record->makeup.runtime, engine->runtime->name);
    TEXT_COPY(record->makeup.template_digest, engine->base.digest);
}

int engine_create(struct engine *engine, const struct create_request *request, struct completion completion,
                  struct error *err)
{
    if (engine->closing)
        return error_say(err, ESHUTDOWN, "the server is stopping");
    struct snapshot *source;
    int r = template_resolve(engine, request->tenant, request->template, &source, err);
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
    r = choose_size(engine, request, snapshot && snapshot->has_memory, &record.makeup.resources, err);
    if (r >= 0)
        r = policy_check(policy, egress_settings(engine->egress), err);
    if (r < 0)
        return r;

    TEXT_COPY(record.tenant, request->tenant);
    record.metadata = request->metadata ? json_incref(request->metadata) : json_object();
    record.policy = TAKE(policy);
    record.ingress.https_ports =
        request->ingress.https_ports ? json_incref(request->ingress.https_ports) : json_array();
    TEXT_COPY(record.ingress.traffic_token, request->ports_private ? "wanted" : "");
    record.variables = snapshot ? json_copy(snapshot->variables) : json_object();
    if (request->variables)
        json_object_update(record.variables, request->variables);

    struct operation *operation = submit(engine, record, source, completion);
    operation->idempotency_key = xstrdup(request->idempotency.key);
    operation->fingerprint = xstrdup(request->idempotency.fingerprint);
    return 0;
}

void lifecycle_create_child(const struct sandbox_record *parent, struct snapshot *snapshot, int64_t lifetime,
                            struct completion completion)
{
    struct sandbox_record record = record_copy(parent);
    record.lifecycle.lifetime = lifetime;
    record.slot[0] = record.snapshot[0] = '\0';
    record.memory_lost = !snapshot->stored.record.has_memory;
    record.rested_at = 0;
    submit(sandbox_of(parent)->engine, record, snapshot, completion);
}
