/* At start, makes the host agree with the database. The stored records are true (operation.h), so guests are adopted
 * and put back in the state that their records give, and whatever no record names is removed. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/hooks.h"
#include "engine/network.h"
#include "engine/volume/internal.h"

#define ENVD_TIMEOUT SECONDS(1)
#define ADOPT_TIMEOUT SECONDS(600) /* A dump may still be under way. */

/* An envd that is too busy to answer still finds the request when it gets to it. */
static void settle(struct sandbox *sandbox, struct guest *guest)
{
    const struct runtime *runtime = sandbox->engine->runtime;
    bool running = sandbox->record.state == STATE_RUNNING;
    uint32_t epoch = 0;
    struct error err;
    int r = runtime->freeze(guest, !running, clock_monotonic() + ENVD_TIMEOUT, &err);
    if (running &&
        control_open((struct guest_ref){runtime, guest}, true, &epoch, clock_monotonic() + ENVD_TIMEOUT, &err) < 0)
        r = -EIO;
    if (r < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);

    sandbox->restraint = RESTRAINT_UNKNOWN;
    journal_log(&sandbox->journal, LEVEL_INFO, "Sandbox adopted after a restart of the server", NULL);
    sandbox_keep_guest(sandbox, guest);
    if (!running)
        return;
    engine_note_use(&sandbox->record, USE_COMMAND); /* When it was last used is not known. */
    sandbox_connect(sandbox, epoch);
}

/* A deletion goes ahead even if the database cannot be written, and nothing else takes away what a record names. But a
 * power cut can lose a new disk, and then the sandbox falls back on its snapshot. So it does in a cluster, where a node
 * that stops may undo a wake without having learnt that its commit went through. */
static bool was_deleted(const struct engine *engine, const struct sandbox_record *record)
{
    bool has_snapshot = snapshot_find(engine, record->snapshot);
    if (isempty(record->slot))
        return !has_snapshot && !engine->cluster; /* There a deletion waits for the database. */
    cleanup_free char *disk = pool_disk_path(&engine->pool, record->slot);
    bool rebooted = !streq(record->host_boot, engine->host_boot);
    return access(disk, F_OK) < 0 && errno == ENOENT && !((rebooted || engine->cluster) && has_snapshot);
}

/* A guest with no network is better than none. */
static int reconnect(void *data, int namespace, struct error *err)
{
    const struct network_link *link = data;
    if (network_connect(data, namespace, err) < 0)
        log_error("sandbox %s has no network: %s", link->guest.sandbox, err->message);
    return 0;
}

static void recover_sandbox(struct sandbox *sandbox)
{
    const struct engine *engine = sandbox->engine;
    enum sandbox_state state = sandbox->record.state;
    if (state == STATE_CREATING || state == STATE_DELETING || record_is_builder(&sandbox->record) ||
        was_deleted(engine, &sandbox->record)) {
        lifecycle_delete(sandbox, state == STATE_CREATING ? END_ABANDONED : END_KILLED, (struct completion){0});
    } else if (state == STATE_RUNNING || state == STATE_PAUSED) {
        cleanup_slot struct slot slot = slot_of(engine, &sandbox->record, clock_monotonic() + ADOPT_TIMEOUT);
        struct network_link link = network_link_for(engine, &sandbox->record, NULL);
        slot.spec.network = (struct network_hook){reconnect, &link};
        struct guest *guest;
        struct error err;
        if (mounts_open(engine, sandbox->record.volumes, sandbox->record.volumes, &slot, &err) < 0)
            log_error("sandbox %s: %s", sandbox->record.id, err.message);
        int r = engine->runtime->adopt(&slot.spec, &guest, &err);
        if (r < 0 && r != -ESRCH)
            log_error("sandbox %s cannot be adopted, and keeps only its disk: %s", sandbox->record.id, err.message);
        if (r < 0)
            lifecycle_crash(sandbox);
        else
            settle(sandbox, guest);
    }
    schedule_update(sandbox);
}

/* Else each restart would take new ones at once, and a few restarts would push the history out. */
static void recall_automatic_snapshots(struct engine *engine)
{
    const struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        const struct snapshot_record *record = &snapshot->stored.record;
        struct sandbox *sandbox = sandbox_of(engine_find(engine, NULL, record->sandbox));
        if (!sandbox || record->kind != SNAPSHOT_AUTOMATIC)
            continue;
        sandbox->disk_saved_at = MAX(sandbox->disk_saved_at, record->created_at);
        if (record->has_memory)
            sandbox->memory_saved_at = MAX(sandbox->memory_saved_at, record->created_at);
    }
}

static int load(struct engine *engine, struct error *err)
{
    cleanup_free struct stored_snapshot *snapshots = NULL;
    cleanup_free struct sandbox_record *records = NULL;
    size_t snapshot_count = 0, count = 0;
    int r = store_list_snapshots(engine->store, engine->datadir.node, &snapshots, &snapshot_count, err);
    if (r >= 0)
        r = store_recover(engine->store, engine->datadir.node, &records, &count, err);
    for (size_t i = 0; i < snapshot_count; i++)
        snapshot_add(engine, snapshot_new(&snapshots[i]));
    for (size_t i = 0; i < count; i++)
        sandbox_new(engine, records[i]);
    recall_automatic_snapshots(engine);
    return r;
}

static bool slot_owned(const struct engine *engine, const char *slot)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (streq(sandbox->record.slot, slot))
            return true;
    return false;
}

static void collect_slots(struct engine *engine, char **slots)
{
    for (; slots && *slots; slots++) {
        struct error err;
        if (!slot_owned(engine, *slots) && slot_clear(engine, *slots, &err) < 0)
            quarantine(engine, *slots, &err);
    }
}

static bool snapshot_owned(const struct engine *engine, const char *name)
{
    const struct snapshot *snapshot = snapshot_find(engine, name);
    return snapshot && snapshot->local;
}

static bool pins(const struct makeup *makeup, const char *name)
{
    return streq(name, makeup->envd_digest) || streq(startswith(name, makeup->template_digest), ".ext4");
}

/* Of the files that are named by a digest. */
static bool file_pinned(const struct engine *engine, const char *name)
{
    bool pinned = streq(name, engine->envd_digest) || (engine->cluster && startswith(name, engine->base.digest));
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        pinned = pinned || pins(&sandbox->record.makeup, name);
    const struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        pinned = pinned || pins(&snapshot->stored.record.makeup, name);
    return pinned;
}

/* Takes the path. */
static void collect_files(const struct engine *engine, char *directory,
                          bool (*owned)(const struct engine *, const char *))
{
    cleanup_strv char **names = NULL;
    dir_list(AT_FDCWD, directory, &names, NULL);
    for (char **name = names; name && *name; name++) {
        struct error err;
        cleanup_free char *path = xasprintf("%s/%s", directory, *name);
        if (!owned(engine, *name) && tree_remove(path, &err) < 0)
            log_warn("%s; the next start will try again", err.message);
    }
    free(directory);
}

int recover(struct engine *engine, struct error *err)
{
    int r = load(engine, err);
    if (r >= 0 && engine->cluster)
        r = cluster_recover(engine, err);
    for (struct sandbox *sandbox = TAILQ_FIRST(&engine->live); r >= 0 && sandbox; sandbox = TAILQ_NEXT(sandbox, link))
        recover_sandbox(sandbox);

    cleanup_strv char **guests = NULL, **disks = NULL;
    if (r >= 0)
        r = engine->runtime->list(&guests, err);
    if (r >= 0)
        r = pool_list_disks(&engine->pool, &disks, err);
    if (r < 0)
        return r;
    collect_slots(engine, guests);
    collect_slots(engine, disks);
    collect_files(engine, pool_snapshot_path(&engine->pool, ""), snapshot_owned);
    collect_files(engine, datadir_path(&engine->datadir, DATA_TEMPLATES), file_pinned);
    collect_files(engine, datadir_path(&engine->datadir, DATA_ENVD), file_pinned);
    engine->sweep_due = true;
    if (engine->cluster && archive_drop_uploads(engine->archive, engine->datadir.node, err) < 0)
        log_warn("object storage: %s", err->message);
    curator_wake(engine);
    return 0;
}
