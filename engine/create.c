/* Creating a sandbox: it is admitted, an anonymous guest is prepared in a fresh slot, and the claim makes it this
 * sandbox's. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/operation.h"

#define MEMORY_MIN_MIB 64

static struct guest_ref guest_of(const struct operation *operation)
{
    return (struct guest_ref){operation->engine->runtime, operation->guest};
}

/* Memory is a limit, not a reservation: a share of it has to be really free now. */
static int admit(struct operation *operation, struct error *err)
{
    if (operation->refusal.code != 0) {
        *err = operation->refusal;
        return -err->code;
    }
    const struct engine_options *options = &operation->engine->options;
    int64_t available_kib = 0;
    int r = file_read_number(AT_FDCWD, "/proc/meminfo", "MemAvailable:", &available_kib);
    if (r < 0)
        return error_set(err, r, "read /proc/meminfo");
    int64_t spare = available_kib / 1024 - options->memory_reserve_mib;
    int64_t needed = operation->record.resources.memory_mib / options->memory_overcommit;
    if (spare < needed)
        return error_say(err, ENOMEM, "the host has %" PRId64 " MiB of memory to spare, and this needs %" PRId64,
                         MAX(spare, 0), needed);
    return 0;
}

static int make_disk(struct operation *operation, struct error *err)
{
    cleanup_slot struct slot slot = slot_of(operation->engine, &operation->record);
    return operation->engine->runtime->make_disk(&slot.spec, err);
}

static int prepare(struct operation *operation, struct error *err)
{
    cleanup_slot struct slot slot = slot_of(operation->engine, &operation->record);
    int r = operation->engine->runtime->start(&slot.spec, &operation->guest, err);
    return r < 0 ? r : control_ping(guest_of(operation), operation->deadline, err);
}

static int claim(struct operation *operation, struct error *err)
{
    struct sandbox_record *record = &operation->record;
    const struct template *template = &operation->engine->base;
    cleanup_json json_t *variables = json_copy(record->variables);
    json_object_update_new(variables, json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", record->id,
                                                "E2B_TEMPLATE_ID", record->template_id));
    int r = control_claim(guest_of(operation), record->id, variables, template->user, template->workdir,
                          operation->deadline, err);
    if (r >= 0)
        r = control_open(guest_of(operation), true, &operation->epoch, operation->deadline, err);
    record->started_at = clock_wall();
    record->ends_at = record->started_at + operation->lifetime;
    return r;
}

static void conclude_create(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    if (!operation->guest)
        return;
    journal_log(&sandbox->journal, LEVEL_INFO, "Sandbox created", NULL);
    log_debug("sandbox %s: created in slot %s", sandbox->record.id, sandbox->record.slot);
    sandbox_attach(sandbox, TAKE(operation->guest), operation->epoch);
}

static const struct step create_steps[] = {
    {"admit", admit, NULL},
    {"make the disk", make_disk, operation_clear_slot},
    {"prepare the guest", prepare, NULL},
    {"claim the guest", claim, NULL},
    {0},
};

static const struct operation_type create_type = {
    .name = "create",
    .event = EVENT_CREATE,
    .steps = create_steps,
    .timeout = SECONDS(30),
    .conclude = conclude_create,
};

static int choose_resources(const struct engine *engine, const struct create_request *request, struct resources *ret,
                            struct error *err)
{
    *ret = engine->options.defaults;
    ret->cpus = request->cpus > 0 ? request->cpus : MIN(ret->cpus, engine->host_cpus);
    if (ret->cpus > engine->host_cpus)
        return error_say(err, EINVAL, "cannot give %" PRId64 " CPUs: this host has %" PRId64, ret->cpus,
                         engine->host_cpus);
    int64_t most = engine->memory_max >> 20;
    ret->memory_mib = request->memory_mib > 0 ? request->memory_mib : MIN(ret->memory_mib, most);
    if (ret->memory_mib < MEMORY_MIN_MIB || ret->memory_mib > most)
        return error_say(err, EINVAL, "cannot give %" PRId64 " MiB of memory: this host gives %d to %" PRId64,
                         ret->memory_mib, MEMORY_MIN_MIB, most);
    return 0;
}

/* A refusal waits for the worker, because the request may turn out to repeat one that succeeded. */
static void check_room(const struct engine *engine, struct error *refusal)
{
    int64_t limit = engine->options.max_sandboxes;
    if (limit > 0 && (int64_t)engine->live_count > limit)
        error_format(refusal, EDQUOT, false, "the limit of %" PRId64 " sandboxes is reached", limit);
    else if (janitor_pool_full(engine->janitor))
        error_format(refusal, ENOSPC, false, "%s", janitor_pool_full(engine->janitor)->message);
}

int engine_create(struct engine *engine, const struct create_request *request, struct completion completion,
                  struct error *err)
{
    if (engine->closing)
        return error_say(err, ESHUTDOWN, "the server is stopping");
    if (!engine_find_template(engine, request->template))
        return error_say(err, ENOENT, "template '%.200s' not found", request->template);
    struct sandbox_record record = {
        .epoch = 1,
        .state = STATE_CREATING,
        .internet_allowed = request->internet_allowed,
        .token_required = request->token_required,
        .started_at = clock_wall(),
        .ends_at = clock_wall() + request->lifetime,
    };
    int r = choose_resources(engine, request, &record.resources, err);
    if (r < 0)
        return r;

    id_new(record.id);
    hex_random(record.slot, sizeof(record.slot));
    hex_random(record.access_token, sizeof(record.access_token));
    TEXT_COPY(record.tenant, request->tenant);
    TEXT_COPY(record.node, engine->datadir.node);
    TEXT_COPY(record.runtime, engine->runtime->name);
    TEXT_COPY(record.template_id, engine->base.id);
    TEXT_COPY(record.template_digest, engine->base.digest);
    record.metadata = request->metadata ? json_incref(request->metadata) : json_object();
    record.variables = request->variables ? json_incref(request->variables) : json_object();

    struct operation *operation = operation_submit(sandbox_new(engine, record), &create_type, completion);
    operation->lifetime = request->lifetime;
    operation->idempotency_key = xstrdup(request->idempotency_key);
    operation->fingerprint = xstrdup(request->fingerprint);
    check_room(engine, &operation->refusal);
    return 0;
}
