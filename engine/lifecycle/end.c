/* How a sandbox ends: deleted, at once or after its retention; or with its guest dead, which it survives. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/disk/image.h"
#include "engine/lifecycle/steps.h"

static void begin_delete(struct operation *operation)
{
    static const char *const messages[] = {
        [END_KILLED] = "Sandbox killed",
        [END_EXPIRED] = "Sandbox reached its timeout",
        [END_RETENTION] = "Sandbox removed: it was paused for as long as its retention",
        [END_IDLE] = "Sandbox removed: it was idle for as long as its policy allows",
        [END_ABANDONED] = "Sandbox removed: its create was abandoned",
    };
    struct sandbox *sandbox = operation->sandbox;
    journal_log(&sandbox->journal, LEVEL_INFO, messages[operation->reason], NULL);
    log_debug("sandbox %s: %s", sandbox->record.id, messages[operation->reason]);
    sandbox_disconnect(sandbox);
    operation->release_key = operation->reason == END_ABANDONED;
}

static int remove_guest(struct operation *operation, struct error *err)
{
    operation_clear_slot(operation, TAKE(operation->guest), operation->record.slot);
    return 0;
}

static const struct operation_type delete_type = {
    .name = "delete",
    .event = EVENT_DELETE,
    .steps = (const struct step[]){{"remove the guest", remove_guest, NULL}, {0}},
    .crew = CREW_REMOVERS,
    .removal = true,
    .begin = begin_delete,
};

void lifecycle_delete(struct sandbox *sandbox, enum end_reason reason, struct completion completion)
{
    operation_submit(sandbox, &delete_type, completion)->reason = reason;
}

void engine_delete(const struct sandbox_record *sandbox, struct completion completion)
{
    lifecycle_delete(sandbox_of(sandbox), END_KILLED, completion);
}

void engine_abandon(struct engine *engine, const char *id)
{
    const struct sandbox_record *sandbox = engine_find(engine, NULL, id);
    if (sandbox)
        lifecycle_delete(sandbox_of(sandbox), END_ABANDONED, (struct completion){0});
}

static void begin_set_retention(struct operation *operation)
{
    operation->record.lifecycle.retention = operation->retention;
}

void engine_set_retention(const struct sandbox_record *sandbox, int64_t retention, struct completion completion)
{
    static const struct operation_type type = {
        .name = "update", .event = EVENT_UPDATE, .crew = CREW_SAVERS, .synced = true, .begin = begin_set_retention};
    operation_submit(sandbox_of(sandbox), &type, completion)->retention = retention;
}

/* A running container's disk is written without barriers, so if the host went down with it mounted, a snapshot is the
 * safer one. Only at start-up can the host have rebooted or the guest be missing, and there the loop may read a file.
 */
static void begin_crash(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    struct sandbox_record *record = &operation->record;
    cleanup_free char *disk = pool_disk_path(&operation->engine->pool, record->slot);
    bool rebooted = !streq(record->host_boot, operation->engine->host_boot);
    bool diskless = !operation->guest && !isempty(record->snapshot) && access(disk, F_OK) < 0 && errno == ENOENT;
    bool falls_back =
        operation->before.state == STATE_PAUSED || diskless ||
        (rebooted && !isempty(record->snapshot) && !operation->engine->runtime->own_kernel && !image_is_clean(disk));
    if (falls_back)
        record->slot[0] = '\0';

    /* The new state shows at once and is never undone, so these go with it whatever the outcome. */
    if (operation->before.state == STATE_RUNNING)
        sandbox->record.rested_at = operation->before.rested_at = record->rested_at = clock_wall();
    sandbox->record.memory_lost = operation->before.memory_lost = record->memory_lost = true;
    sandbox_disconnect(sandbox);

    cleanup_free char *message = xasprintf("%s: its processes are lost, and it will start again from %s",
                                           rebooted ? "The host rebooted" : "The sandbox's guest died",
                                           falls_back ? "its latest snapshot" : "its disk");
    journal_log(&sandbox->journal, LEVEL_ERROR, message, NULL);
    log_warn("sandbox %s: %s", record->id, message);
}

/* Letting go of the disk unmounts it, which writes out all that the guest left. */
static int keep_disk(struct operation *operation, struct error *err)
{
    const struct engine *engine = operation->engine;
    const char *slot = operation->record.slot;
    if (isempty(slot))
        return 0;
    if (operation->guest)
        engine->runtime->release(TAKE(operation->guest), false);
    cleanup_free char *disk = pool_disk_path(&engine->pool, slot);
    int r = slot_end(engine, slot, err);
    return r < 0 ? r : file_sync(disk, err);
}

static const struct operation_type *choose_crash(struct operation *operation);

static const struct operation_type crash_type = {
    .name = "recover",
    .event = EVENT_CRASH,
    .steps = (const struct step[]){{"keep the disk", keep_disk, NULL}, {0}},
    .timeout = QUICK,
    .crew = CREW_REMOVERS,
    .synced = true,
    .removal = true,
    .choose = choose_crash,
    .begin = begin_crash,
};

/* An operation that came first may have given the sandbox another guest, or taken this one away. */
static const struct operation_type *choose_crash(struct operation *operation)
{
    const struct sandbox *sandbox = operation->sandbox;
    bool expects_guest = sandbox->record.state == STATE_RUNNING || sandbox->record.state == STATE_PAUSED;
    return expects_guest && streq(sandbox->record.slot, operation->crashed_slot) ? &crash_type : NULL;
}

void lifecycle_crash(struct sandbox *sandbox)
{
    struct operation *operation = operation_submit(sandbox, &crash_type, (struct completion){0});
    operation->cause = "its guest ended";
    TEXT_COPY(operation->crashed_slot, sandbox->record.slot);
}
