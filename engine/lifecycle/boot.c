/* A guest starts in two steps. An anonymous one is prepared in a fresh slot, by a boot or from a snapshot's memory, and
 * the claim makes it this sandbox's. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/lifecycle/steps.h"
#include "engine/network.h"
#include "engine/snapshot/manifest.h"

static int64_t count_other_guests(const struct sandbox *self)
{
    int64_t count = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &self->engine->live, link) {
        enum sandbox_state state = sandbox->record.state;
        bool waiting = state == STATE_CREATING && TAILQ_FIRST(&sandbox->operations)->start.queued;
        count +=
            sandbox != self && !waiting && state != STATE_SUSPENDED && state != STATE_STOPPED && state != STATE_FAILED;
    }
    return count;
}

/* A refusal waits for the worker, because a create may turn out to repeat one that succeeded. */
void boot_begin(struct operation *operation)
{
    const struct engine *engine = operation->engine;
    struct sandbox_record *record = &operation->record;
    int64_t limit = engine->options.max_sandboxes;
    if (limit > 0 && count_other_guests(operation->sandbox) >= limit)
        error_format(&operation->refusal, EDQUOT, false, "the limit of %" PRId64 " sandboxes is reached", limit);
    else if (pool_is_full(engine) && operation->type->event == EVENT_CREATE)
        operation->refusal = *pool_is_full(engine);
    else if (operation->with_memory && engine->no_memory.code != 0)
        error_format(&operation->refusal, EIO, false, "memory cannot be restored here: %s", engine->no_memory.message);

    hex_random(record->slot, sizeof(record->slot));
    TEXT_COPY(record->host_boot, engine->host_boot);
    TEXT_COPY(record->makeup.envd_digest,
              operation->with_memory ? operation->source->stored.record.makeup.envd_digest : engine->envd_digest);
    if (operation->source)
        operation->source->used_at = clock_wall();
}

/* Memory is a limit, not a reservation: a share of it has to be really free now. */
int step_admit(struct operation *operation, struct error *err)
{
    if (operation->refusal.code != 0)
        return error_say(err, operation->refusal.code, "%s", operation->refusal.message);
    const struct engine *engine = operation->engine;
    return host_has_memory(engine, operation->record.makeup.resources.memory_mib / engine->options.memory_overcommit,
                           err);
}

static char *source_path(const struct operation *operation)
{
    return pool_snapshot_path(&operation->engine->pool, operation->source->stored.record.id);
}

/* From the source; else from the disk that a dead guest left; else new. */
int step_make_disk(struct operation *operation, struct error *err)
{
    const struct engine *engine = operation->engine;
    cleanup_slot struct slot slot = slot_of(engine, &operation->record, operation->deadline);
    if (operation->source) {
        cleanup_free char *directory = source_path(operation), *disk = xasprintf("%s/" SNAPSHOT_DISK, directory);
        int r = snapshot_make_ready(engine, operation->source, !operation->with_memory, err);
        return r < 0 ? r : file_reflink(disk, slot.disk, err);
    }
    if (operation->type->event == EVENT_CREATE)
        return engine->runtime->make_disk(&slot.spec, err);
    cleanup_free char *left = pool_disk_path(&engine->pool, operation->before.slot);
    int r = file_reflink(left, slot.disk, err);
    return r < 0 ? r : file_sync(slot.disk, err); /* It is about to be the only one. */
}

void undo_boot(struct operation *operation)
{
    operation_clear_slot(operation, TAKE(operation->born), operation->record.slot);
}

int step_prepare(struct operation *operation, struct error *err)
{
    cleanup_free char *memory = operation->with_memory ? source_path(operation) : NULL;
    cleanup_slot struct slot slot =
        slot_of(operation->engine, &operation->record, memory ? clock_monotonic() + SLOW : operation->deadline);
    slot.spec.memory = memory;
    struct network_link link = network_link_for(operation->engine, &operation->record,
                                                memory ? operation->source->stored.record.sandbox : NULL);
    slot.spec.network = (struct network_hook){network_connect, &link};
    int r = operation->engine->runtime->start(&slot.spec, &operation->born, err);
    if (r < 0 && memory && operation->type->event == EVENT_RESTORE)
        return error_advise(err, r, "Nothing is lost: try again, or resume without memory to boot from the disk");
    return r < 0 || operation->engine->runtime->own_kernel
               ? r
               : control_ping(ref_of(operation, operation->born), clock_monotonic() + QUICK, err);
}

static int give_identity(struct operation *operation, struct error *err)
{
    const struct sandbox_record *record = &operation->record;
    const struct template *template = &operation->engine->base;
    const struct provision *provision = &operation->engine->provision;
    cleanup_json json_t *variables = json_copy(record->variables);
    json_object_update_missing(variables, provision->variables);
    json_object_update_new(variables, json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", record->id,
                                                "E2B_TEMPLATE_ID", record->template_id));
    return control_claim(ref_of(operation, operation->born), record->id, variables, provision->files, template->user,
                         template->workdir, operation->deadline, err);
}

int step_claim(struct operation *operation, struct error *err)
{
    bool is_itself = operation->with_memory && streq(operation->source->stored.record.sandbox, operation->record.id);
    uint32_t epoch;
    int r = is_itself ? 0 : give_identity(operation, err);
    if (r >= 0)
        r = control_open(ref_of(operation, operation->born), true, &epoch, operation->deadline, err);
    if (r < 0)
        return r;
    operation->born_epoch = epoch;
    return step_begin_run(operation, err);
}

int step_begin_run(struct operation *operation, struct error *err)
{
    struct sandbox_record *record = &operation->record;
    record->started_at = clock_wall();
    /* "No longer than it has" asks nothing of a running sandbox, and must not end one that has just woken. */
    int64_t lifetime = operation->lifetime > 0 ? operation->lifetime : record->lifecycle.lifetime;
    record->ends_at = record->started_at + MIN(lifetime, engine_max_lifetime(operation->engine));
    return 0;
}
