/* A guest starts in two steps. An anonymous one is prepared in a fresh slot, by a boot or from a snapshot's memory, and
 * the claim makes it this sandbox's. A warm guest has been through the first ahead of time. */
#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "engine/cluster/hooks.h"
#include "engine/lifecycle/mould.h"
#include "engine/lifecycle/steps.h"
#include "engine/network.h"
#include "engine/snapshot/manifest.h"
#include "engine/template/settings.h"
#include "engine/volume/internal.h"

#define WARM_TIMEOUT SECONDS(10) /* To boot another is better than to wait longer. */

void boot_begin(struct operation *operation)
{
    const struct engine *engine = operation->engine;
    struct sandbox_record *record = &operation->record;
    record->makeup.resources = size_as_asked(record, record->makeup.resources);
    if (operation->with_memory)
        record->makeup.resources = size_for_memory(engine, operation->source, record->makeup.resources);
    hex_random(record->slot, sizeof(record->slot));
    TEXT_COPY(record->host_boot, engine->host_boot);
    TEXT_COPY(record->makeup.envd_digest,
              operation->with_memory ? operation->source->stored.record.makeup.envd_digest : engine->envd_digest);
    if (operation->source)
        operation->source->used_at = clock_wall();
}

/* A refusal waits for the worker, because a create may turn out to repeat one that succeeded. */
static int step_admit(struct operation *operation, struct error *err)
{
    if (operation->refusal.code != 0)
        return error_say(err, operation->refusal.code, "%s", operation->refusal.message);
    const struct engine *engine = operation->engine;
    if (operation->with_memory && engine->no_memory.code != 0)
        return error_say(err, EIO, "memory cannot be restored here: %s", engine->no_memory.message);
    return operation->warm ? 0 : host_has_memory(engine, admission_memory_mib(operation), err);
}

static char *source_path(const struct operation *operation)
{
    return pool_snapshot_path(&operation->engine->pool, operation->source->stored.record.id);
}

/* From the source; else from the disk that a dead guest left; else new. */
static int step_make_disk(struct operation *operation, struct error *err)
{
    if (operation->born) /* A spare. */
        return 0;
    const struct engine *engine = operation->engine;
    int fetched = depot_fetch(engine, &operation->record.makeup, err);
    if (fetched < 0)
        return fetched;
    cleanup_slot struct slot slot = slot_of(engine, &operation->record, operation->deadline);
    if (operation->source) {
        cleanup_free char *directory = source_path(operation), *disk = xasprintf("%s/" SNAPSHOT_DISK, directory);
        int r = snapshot_make_ready(engine, operation->source, !operation->with_memory, err);
        return r < 0 ? r : file_reflink(disk, slot.disk, err);
    }
    if (operation->type->event == EVENT_CREATE || isempty(operation->before.slot)) {
        int r = engine->runtime->make_disk(&slot.spec, err);
        operation->furnished = r == DISK_FURNISHED;
        return r;
    }
    cleanup_free char *left = pool_disk_path(&engine->pool, operation->before.slot);
    int r = file_reflink(left, slot.disk, err);
    return r < 0 ? r : file_sync(slot.disk, err); /* It is about to be the only one. */
}

void undo_boot(struct operation *operation)
{
    operation_clear_slot(operation, TAKE(operation->born), operation->record.slot);
}

static const json_t *volumes_in_memory(const struct operation *operation)
{
    return operation->with_memory ? operation->source->stored.record.volumes : NULL;
}

static struct network_link link_of(const struct operation *operation)
{
    return network_link_for(operation->engine, &operation->record,
                            operation->with_memory ? operation->source->stored.record.sandbox : NULL);
}

static int step_prepare(struct operation *operation, struct error *err)
{
    cleanup_free char *memory = operation->with_memory ? source_path(operation) : NULL;
    cleanup_slot struct slot slot =
        slot_of(operation->engine, &operation->record, memory ? clock_monotonic() + SLOW : operation->deadline);
    slot.spec.memory = memory;
    struct network_link link = link_of(operation);
    slot.spec.network = (struct network_hook){network_connect, &link};
    int r = mounts_open(operation->engine, operation->record.volumes, volumes_in_memory(operation), &slot, err);
    if (r < 0)
        return r;
    r = operation->engine->runtime->start(&slot.spec, &operation->born, err);
    operation->born_link = link.index;
    if (r < 0 && memory && operation->type->event == EVENT_RESTORE)
        return error_advise(err, r,
                            operation->record.volumes
                                ? "Nothing is lost: put back any open file that was removed from a volume and try "
                                  "again, or resume without memory"
                                : "Nothing is lost: try again, or resume without memory to boot from the disk");
    /* A restored envd that does not answer is the restore's failure. */
    return r < 0 || !memory || operation->engine->runtime->own_kernel
               ? r
               : control_ping(ref_of(operation, operation->born), clock_monotonic() + QUICK, err);
}

static int step_init(struct operation *operation, struct error *err)
{
    bool wanted = !operation->with_memory && json_is_true(json_object_get(operation->record.settings, "systemd"));
    return wanted ? control_init(ref_of(operation, operation->born), operation->deadline, err) : 0;
}

static json_t *start_of(const json_t *settings)
{
    json_t *start = json_copy(json_object_get(settings, "start"));
    json_object_update_new(
        start, json_pack("{s:s, s:O*}", "tag", START_TAG, "variables", json_object_get(settings, "build_variables")));
    return start;
}

static int give_identity(struct operation *operation, struct error *err)
{
    const struct sandbox_record *record = &operation->record;
    const struct provision *provision = &operation->engine->provision;
    cleanup_json json_t *variables = json_copy(record->variables);
    json_object_update_missing(variables, provision->variables);
    json_object_update_new(variables, json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", record->id,
                                                "E2B_TEMPLATE_ID", record->template_id));
    cleanup_json json_t *claim = json_pack(
        "{s:s, s:O, s:O*, s:s, s:s, s:o*}", "hostname", record->id, "variables", variables, "files",
        operation->furnished ? NULL : provision->files, "user", settings_user(record->settings), "workdir",
        settings_workdir(record->settings), "start", operation->with_memory ? NULL : start_of(record->settings));
    return control_claim(ref_of(operation, operation->born), claim, operation->deadline, err);
}

static int step_claim(struct operation *operation, struct error *err)
{
    bool is_itself = operation->with_memory && streq(operation->source->stored.record.sandbox, operation->record.id);
    uint32_t epoch;
    int r = 0;
    if (operation->engine->runtime->own_kernel && operation->record.volumes) {
        r = mounts_attach(operation->engine, ref_of(operation, operation->born), operation->record.volumes,
                          volumes_in_memory(operation), err);
        operation->deadline = clock_monotonic() + QUICK;
    }
    if (r >= 0 && !is_itself)
        r = give_identity(operation, err);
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
    int64_t longest = engine_max_lifetime(operation->engine);
    record->ends_at = record->started_at + (record->lifecycle.lifetime > 0 ? MIN(lifetime, longest) : longest);
    if (record->time_left > 0)
        record->ends_at = record->started_at + MIN(MAX(record->time_left, operation->lifetime), longest);
    record->time_left = 0;
    return 0;
}

bool waits_frozen(const struct engine *engine, bool with_memory)
{
    return with_memory || engine->runtime->own_kernel;
}

static int step_furnish(struct operation *operation, struct error *err)
{
    operation->furnished = true;
    return slot_furnish(operation->engine, operation->born, operation->deadline, err);
}

static int hold_still(struct operation *operation, bool on, struct error *err)
{
    const struct engine *engine = operation->engine;
    return waits_frozen(engine, operation->with_memory)
               ? engine->runtime->freeze(operation->born, on, operation->deadline, err)
               : 0;
}

static int step_shelve(struct operation *operation, struct error *err)
{
    return hold_still(operation, true, err);
}

const struct step warm_steps[] = {
    {"make the disk", step_make_disk, undo_boot},
    {"prepare the guest", step_prepare, NULL},
    {"furnish the guest", step_furnish, NULL},
    {"freeze the guest", step_shelve, NULL},
    {0},
};

static int step_attach_disk(struct operation *operation, struct error *err)
{
    cleanup_slot struct slot slot = slot_of(operation->engine, &operation->record, operation->deadline);
    return operation->engine->runtime->attach_disk(&slot.spec, &operation->born, err);
}

const struct step spare_steps[] = {
    {"make the disk", step_make_disk, undo_boot},
    {"attach the disk", step_attach_disk, NULL},
    {0},
};

/* Its policy comes first, since its processes may go straight for the network. */
static int claim_warm(struct operation *operation, struct error *err)
{
    struct network_link link = link_of(operation);
    operation->deadline = clock_monotonic() + WARM_TIMEOUT;
    int r = egress_admit(operation->engine->egress, &link.guest, operation->born_link, err);
    if (r >= 0)
        r = hold_still(operation, false, err);
    return r < 0 ? r : step_claim(operation, err);
}

/* A warm guest that fails is no reason for the create to. */
static int step_claim_warm(struct operation *operation, struct error *err)
{
    if (!operation->warm || claim_warm(operation, err) >= 0)
        return operation->warm ? STEPS_DONE : 0;
    log_warn("sandbox %s: starting a new guest, since the warm one failed: %s", operation->record.id, err->message);
    undo_boot(operation);
    operation->warm = operation->furnished = false;
    hex_random(operation->record.slot, sizeof(operation->record.slot));
    return 0;
}

const struct step boot_steps[] = {
    {"admit", step_admit, undo_boot},
    {"claim a warm guest", step_claim_warm, NULL},
    {"make the disk", step_make_disk, NULL},
    {"prepare the guest", step_prepare, NULL},
    {"start its init", step_init, NULL},
    {"claim the guest", step_claim, NULL},
    {0},
};
