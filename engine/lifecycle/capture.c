/* The steps that hold a guest still and save it. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/hooks.h"
#include "engine/lifecycle/steps.h"
#include "engine/snapshot/manifest.h"
#include "engine/volume/internal.h"

#define ENVD_TIMEOUT SECONDS(5)

struct snapshot *capture_new(const struct sandbox *sandbox, enum snapshot_kind kind, bool with_memory)
{
    struct stored_snapshot stored = {.record = {
                                         .kind = kind,
                                         .has_memory = with_memory && sandbox->engine->no_memory.code == 0,
                                         .variables = json_incref(sandbox->record.variables),
                                         .settings = json_incref(sandbox->record.settings),
                                         .volumes = json_incref(sandbox->record.volumes),
                                     }};
    id_new(stored.record.id);
    TEXT_COPY(stored.record.tenant, sandbox->record.tenant);
    TEXT_COPY(stored.record.node, sandbox->record.node);
    TEXT_COPY(stored.record.sandbox, sandbox->record.id);
    return snapshot_new(&stored);
}

/* A fork's is gone in a moment, and a build stores only its last. */
static bool is_for_fork(const struct operation *operation)
{
    return operation->capture->stored.record.kind == SNAPSHOT_PASSING && operation->type->event != EVENT_PAUSE;
}

/* A cluster's node may be lost at any moment, so there nothing counts as kept before object storage has it. */
static bool is_stored_at_once(const struct operation *operation)
{
    return operation->engine->cluster && !is_for_fork(operation) &&
           operation->capture->stored.record.kind != SNAPSHOT_LAYER;
}

/* A disk is saved without copying it, so only memory needs room. */
void capture_begin(struct operation *operation)
{
    operation->capture->stored.record.makeup = operation->record.makeup;
    if (is_stored_at_once(operation))
        operation->previous = snapshot_hold(snapshot_find_previous(operation->engine, operation->record.id));
    if (operation->capture->stored.record.has_memory && pool_is_full(operation->engine))
        operation->refusal = *pool_is_full(operation->engine);
}

int step_check_room(struct operation *operation, struct error *err)
{
    if (operation->refusal.code != 0)
        return error_say(err, operation->refusal.code, "%s", operation->refusal.message);
    enum snapshot_kind kind = operation->capture->stored.record.kind;
    bool to_be_stored = (kind == SNAPSHOT_RESTING || kind == SNAPSHOT_TEMPLATE) && !is_stored_at_once(operation);
    if (to_be_stored && !operation->pause.for_drain && archive_probe(operation->engine->archive, err) < 0)
        return error_wrap(err, -EAGAIN, "object storage");
    return 0;
}

/* Like a pause, this must not depend on a guest's good will. What it does not write is lost as in a power cut. */
int step_sync(struct operation *operation, struct error *err)
{
    if (!operation->engine->runtime->own_kernel || operation->pause.abrupt ||
        control_sync(ref_of(operation, operation->guest), clock_monotonic() + QUICK, err) >= 0)
        return 0;
    if (operation->pause.strict)
        return error_wrap(err, -EAGAIN, "the sandbox's agent does not answer");
    log_warn("sandbox %s: its latest writes may be missing from the snapshot: %s", operation->record.id, err->message);
    return 0;
}

static int park(struct operation *operation, bool drop, struct error *err)
{
    operation->links_dropped = drop;
    int r = control_park(ref_of(operation, operation->guest), drop, clock_monotonic() + ENVD_TIMEOUT, err);
    return r < 0 ? error_wrap(err, -EAGAIN, "the sandbox's agent does not answer") : 0;
}

int step_park(struct operation *operation, struct error *err)
{
    return park(operation, false, err);
}

/* A guest that is thrashing, or hostile, must not be able to refuse a pause. */
int step_detach(struct operation *operation, struct error *err)
{
    int r = park(operation, true, err);
    if (r < 0 && !operation->pause.strict)
        log_warn("sandbox %s: pausing, though %s", operation->record.id, err->message);
    return operation->pause.strict ? r : 0;
}

/* An envd that is too busy to answer still finds the request when it gets to it. */
int step_open_links(struct operation *operation, struct error *err)
{
    bool fresh = operation->links_dropped || operation->before.state != STATE_RUNNING;
    if (control_open(ref_of(operation, operation->guest), fresh, &operation->epoch, clock_monotonic() + ENVD_TIMEOUT,
                     err) < 0)
        log_warn("sandbox %s: %s", operation->record.id, err->message);
    return 0;
}

void undo_park(struct operation *operation)
{
    step_open_links(operation, &(struct error){0});
}

int step_freeze(struct operation *operation, struct error *err)
{
    return operation->engine->runtime->freeze(operation->guest, true, clock_monotonic() + QUICK, err);
}

int step_thaw(struct operation *operation, struct error *err)
{
    return operation->engine->runtime->freeze(operation->guest, false, operation->deadline, err);
}

static void undo_with(step_function *opposite, struct operation *operation)
{
    struct error err;
    if (opposite(operation, &err) < 0)
        log_error("sandbox %s: %s", operation->record.id, err.message);
}

void undo_freeze(struct operation *operation)
{
    undo_with(step_thaw, operation);
}

void undo_thaw(struct operation *operation)
{
    undo_with(step_detach, operation);
    undo_with(step_freeze, operation);
}

static char *directory_of(const struct operation *operation)
{
    return pool_snapshot_path(&operation->engine->pool, operation->capture->stored.record.id);
}

int step_begin_snapshot(struct operation *operation, struct error *err)
{
    const struct engine *engine = operation->engine;
    cleanup_free char *directory = directory_of(operation);
    if (is_stored_at_once(operation) && archive_probe(engine->archive, err) < 0)
        return error_wrap(err, -EAGAIN, "object storage");
    int r = template_pin(&engine->datadir, engine->options.cache_dir, operation->record.makeup.template_digest, err);
    return r < 0 ? r : dir_make(directory, 0755, (uid_t)-1, (gid_t)-1, err);
}

void undo_snapshot(struct operation *operation)
{
    cleanup_free char *directory = operation->capture ? directory_of(operation) : NULL;
    struct error err;
    if (directory && tree_remove(directory, &err) < 0)
        log_warn("%s; the next start will try again", err.message);
}

int step_save_memory(struct operation *operation, struct error *err)
{
    if (!operation->capture->stored.record.has_memory)
        return 0;
    cleanup_free char *directory = directory_of(operation);
    int r = operation->engine->runtime->save_memory(operation->guest, directory, operation->deadline, err);
    return r == -EIO && !operation->engine->runtime->own_kernel
               ? error_advise(err, r, "End the program that holds this, or save only the disk")
               : r;
}

int step_save_disk(struct operation *operation, struct error *err)
{
    struct snapshot_record *snapshot = &operation->capture->stored.record;
    cleanup_free char *disk = pool_disk_path(&operation->engine->pool, operation->before.slot);
    cleanup_free char *directory = directory_of(operation), *copy = xasprintf("%s/" SNAPSHOT_DISK, directory);
    struct stat st;
    const struct runtime *runtime = operation->engine->runtime;
    int r = runtime->own_kernel || !operation->guest ? 0 : runtime->flush(operation->guest, err);
    if (r >= 0)
        r = mounts_sync(operation->engine, operation->record.volumes, err);
    if (r >= 0 && stat(disk, &st) < 0)
        r = error_set(err, errno, "%s", disk);
    if (r < 0)
        return r;

    /* An idle sandbox would otherwise push its own history out. */
    bool unchanged = memcmp(&st.st_mtim, &operation->disk_changed, sizeof(st.st_mtim)) == 0;
    operation->disk_changed = st.st_mtim;
    if (unchanged && snapshot->kind == SNAPSHOT_AUTOMATIC && !snapshot->has_memory) {
        undo_snapshot(operation);
        snapshot_free(TAKE(operation->capture));
        return 0;
    }
    snapshot->created_at = clock_wall();
    return file_reflink(disk, copy, err);
}

/* Its volumes go first, so that it never comes back to find them older than itself. */
static int upload(struct operation *operation, struct error *err)
{
    struct snapshot *capture = operation->capture;
    workers_stand_aside();
    operation->upload = upload_hold(operation->engine);
    const json_t *volumes = operation->record.volumes;
    int r = 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(volumes); i++)
        r = volume_back_up(operation->engine, json_get_string(json_array_get(volumes, i), "id"), err);
    if (r < 0)
        return r;
    r = snapshot_put(operation->engine, capture, operation->previous, &capture->stored.receipt, &operation->uploaded,
                     err);
    return r < 0 ? error_wrap(err, -EAGAIN, "object storage") : 0;
}

int step_seal(struct operation *operation, struct error *err)
{
    if (!operation->capture)
        return 0;
    struct stored_snapshot *stored = &operation->capture->stored;
    cleanup_free char *directory = directory_of(operation);
    /* A template or a fork's image is not the sandbox's own to keep, nor ever what it restarts from. */
    enum snapshot_kind kind = stored->record.kind;
    if (operation->type->event == EVENT_PAUSE ||
        (kind != SNAPSHOT_TEMPLATE && kind != SNAPSHOT_PASSING && kind != SNAPSHOT_LAYER))
        TEXT_COPY(operation->record.snapshot, stored->record.id);
    /* A power cut ends a fork's children as it does any running sandbox. */
    int r = (is_for_fork(operation) ? manifest_seal_unsynced : manifest_seal)(directory, &stored->manifest, err);
    operation->capture->whole_at = manifest_stamp(directory);
    return r >= 0 && is_stored_at_once(operation) ? upload(operation, err) : r;
}

const struct step still_steps[] = {
    {"check for room", step_check_room, NULL}, {"begin the snapshot", step_begin_snapshot, undo_snapshot},
    {"save memory", step_save_memory, NULL},   {"save the disk", step_save_disk, NULL},
    {"seal the snapshot", step_seal, NULL},    {0},
};
