/* Two chores look after snapshots. One sends them to object storage, and sweeps that. The other removes those that are
 * no longer wanted, and the pool's copies of those that are safely stored. A record always goes before its files, and
 * comes after them, so a crash leaves at most files that the next start collects. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/crash.h"
#include "engine/internal.h"
#include "engine/snapshot/manifest.h"

#define RETRY_INTERVAL SECONDS(5)

void curator_wake(struct engine *engine)
{
    janitor_wake(engine->janitor, &archive_chore);
    janitor_wake(engine->janitor, &collect_chore);
}

/* NULL once the sandbox is deleted. */
static struct sandbox *owner_of(const struct engine *engine, const struct snapshot *snapshot)
{
    const struct sandbox_record *record = engine_find(engine, NULL, snapshot->stored.record.sandbox);
    return record && record->state != STATE_DELETED ? sandbox_of(record) : NULL;
}

/* Whether somebody's work depends on this very snapshot. */
static bool is_vital(const struct engine *engine, const struct snapshot *snapshot)
{
    const struct snapshot_record *record = &snapshot->stored.record;
    const struct sandbox *owner = owner_of(engine, snapshot);
    return record->kind == SNAPSHOT_TEMPLATE ||
           (owner && state_is_resting(owner->record.state) && streq(owner->record.snapshot, record->id));
}

/* Not that of a pause, which a suspend soon replaces. A cluster's are all stored at once, but storage may lose one. */
static bool belongs_in_storage(const struct engine *engine, const struct snapshot *snapshot)
{
    enum snapshot_kind kind = snapshot->stored.record.kind;
    const struct sandbox *owner = owner_of(engine, snapshot);
    if (engine->cluster && owner &&
        (kind == SNAPSHOT_CHECKPOINT || streq(owner->record.snapshot, snapshot->stored.record.id)))
        return true;
    return is_vital(engine, snapshot) &&
           (kind == SNAPSHOT_TEMPLATE || kind == SNAPSHOT_RESTING || (owner && owner->record.state == STATE_STOPPED));
}

struct upload {
    struct snapshot *snapshot, *previous; /* Both NULL for a sweep. */
    struct archive_usage usage;
};

/* Whether that time of the wall clock has come. If not, the sleep is shortened to end then. */
static bool has_come(int64_t time, int64_t *sleep)
{
    int64_t left = time - clock_wall();
    if (left > 0)
        *sleep = MIN(*sleep, left);
    return left <= 0;
}

static void *archive_due(struct engine *engine, int64_t *ret_sleep)
{
    struct snapshot *snapshot, *chosen = NULL;
    engine->sweep_due &= !engine->cluster; /* That has a sweep of its own. */
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        if (!snapshot->archived && !snapshot->doomed && belongs_in_storage(engine, snapshot) &&
            has_come(snapshot->retry_at, ret_sleep))
            chosen = snapshot;
    }
    if (!chosen && !engine->sweep_due)
        return NULL;

    struct upload *upload = xzalloc(sizeof(*upload));
    upload->snapshot = snapshot_hold(chosen);
    engine->sweep_due &= chosen != NULL;
    if (chosen)
        upload->previous = snapshot_hold(snapshot_find_previous(engine, chosen->stored.record.sandbox));
    return upload;
}

static int sweep(struct engine *engine, struct error *err)
{
    cleanup_strv char **receipts = NULL;
    int r = store_list_receipts(engine->store, engine->datadir.node, &receipts, err);
    return r < 0 ? r : archive_sweep(engine->archive, receipts, err);
}

static int archive_work(struct engine *engine, void *job, struct error *err)
{
    struct upload *upload = job;
    return upload->snapshot ? snapshot_store(engine, upload->snapshot, upload->previous, &upload->usage, err)
                            : sweep(engine, err);
}

static int64_t archive_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct upload *upload = job;
    struct snapshot *snapshot = upload->snapshot;
    struct sandbox *owner = snapshot ? owner_of(engine, snapshot) : NULL;
    if (err && err->code != ECANCELED) {
        log_warn("object storage: %s%s; will try again", snapshot ? "a snapshot is only in the pool: " : "",
                 err->message);
        engine->sweep_due = true;
    }
    if (snapshot && err)
        snapshot->retry_at = clock_wall() + (err->code == EBADMSG ? SECONDS(3600) : RETRY_INTERVAL);
    if (owner && !err)
        snapshot_note_upload(&owner->journal, &upload->usage);
    snapshot_release(engine, snapshot);
    snapshot_release(engine, upload->previous);
    janitor_wake(engine->janitor, &collect_chore);
    return err && !snapshot ? RETRY_INTERVAL : 0;
}

const struct chore archive_chore = {RETRY_INTERVAL, archive_due, archive_work, archive_conclude};

struct collection {
    char **doomed, **own;     /* The second are those of the first whose rows are this node's. */
    struct snapshot *evicted; /* One whose copy in the pool is to go. */
    bool kept;
};

/* Called for each snapshot in turn, newest first. */
static bool is_wanted(const struct engine *engine, const struct snapshot *snapshot, int64_t *sleep)
{
    const struct snapshot_record *record = &snapshot->stored.record;
    const struct snapshot_options *options = &engine->options.snapshots;
    struct sandbox *owner = owner_of(engine, snapshot);
    bool wanted = record->kind == SNAPSHOT_TEMPLATE || snapshot->users > 0;
    if (record->kind == SNAPSHOT_LAYER && !pool_is_full(engine))
        wanted |= !has_come(snapshot->used_at + SECONDS(engine->options.builds.cache_seconds), sleep);
    if (!owner)
        return wanted;

    wanted |= record->kind == SNAPSHOT_CHECKPOINT;
    /* History gives way when the pool is full. */
    if (record->kind == SNAPSHOT_AUTOMATIC && !pool_is_full(engine))
        wanted |=
            record->has_memory ? owner->tally.full++ < options->full_keep : owner->tally.disk++ < options->disk_keep;
    /* The next upload sends only what this one lacks. */
    if (record->kind == SNAPSHOT_RESTING && snapshot->archived)
        wanted |= owner->tally.archived++ == 0;
    return wanted || streq(owner->record.snapshot, record->id);
}

static bool is_evictable(const struct engine *engine, const struct snapshot *snapshot, int64_t *sleep)
{
    const struct sandbox *owner = owner_of(engine, snapshot);
    bool current = is_vital(engine, snapshot) || (owner && streq(owner->record.snapshot, snapshot->stored.record.id));
    current |= engine->cluster && snapshot->stored.record.kind != SNAPSHOT_RESTING; /* There all are stored. */
    int64_t stale_at = snapshot->used_at + SECONDS(engine->options.snapshots.keep_local_seconds);
    return snapshot->local && snapshot->archived && snapshot->users == 0 &&
           has_come(MAX(snapshot->retry_at, current && !pool_is_full(engine) ? stale_at : 0), sleep);
}

static void *collect_due(struct engine *engine, int64_t *ret_sleep)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        sandbox->tally = (struct tally){0};

    struct collection collection = {0};
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        snapshot->doomed = snapshot->doomed || !is_wanted(engine, snapshot, ret_sleep);
        if (snapshot->doomed && !snapshot->foreign)
            strv_push(&collection.own, xstrdup(snapshot->stored.record.id));
        if (snapshot->doomed)
            strv_push(&collection.doomed, xstrdup(snapshot->stored.record.id));
        else if (is_evictable(engine, snapshot, ret_sleep))
            collection.evicted = snapshot;
    }
    if (!collection.doomed && !collection.evicted)
        return NULL;
    return memcpy(xzalloc(sizeof(collection)), &collection, sizeof(collection));
}

static int remove_files(const struct engine *engine, const char *id, struct error *err)
{
    cleanup_free char *directory = pool_snapshot_path(&engine->pool, id);
    return tree_remove(directory, err);
}

static int drop_local(const struct engine *engine, struct snapshot *snapshot, struct error *err)
{
    struct stored_snapshot *stored = &snapshot->stored;
    int r = snapshot->foreign ? 0 : store_set_copies(engine->store, stored->record.id, NULL, stored->receipt, err);
    if (r < 0)
        return r;
    crash_point("evict", 0);
    free(TAKE(stored->manifest));
    snapshot->local = false;
    return remove_files(engine, stored->record.id, err);
}

static int drop_receipt(const struct engine *engine, struct snapshot *snapshot, struct error *err)
{
    struct stored_snapshot *stored = &snapshot->stored;
    log_warn("snapshot %s will be uploaded again, since object storage has lost it: %s", stored->record.id,
             err->message);
    int r = store_set_copies(engine->store, stored->record.id, stored->manifest, NULL, err);
    if (r >= 0) {
        free(TAKE(stored->receipt));
        snapshot->archived = false;
    }
    return r;
}

/* The storage or the origin may have been lost or changed since the upload, so both are checked. Whoever comes for the
 * snapshot after the lock is taken finds it gone, and fetches it. */
static int evict(const struct engine *engine, struct snapshot *snapshot, struct error *err)
{
    cleanup_free char *receipt = snapshot_copy_receipt(snapshot);
    struct snapshot_origin room;
    int r = archive_verify(engine->archive, receipt, snapshot_origin(engine, snapshot, &room), err);
    bool lost = r == -EBADMSG || r == -ENOKEY || r == -EKEYREJECTED || r == -ENOMEDIUM || r == -EMEDIUMTYPE;

    pthread_mutex_lock(&snapshot->lock);
    const struct stored_snapshot *stored = &snapshot->stored;
    bool whole_here = !stored->record.has_memory || manifest_has_memory(stored->manifest);
    if (snapshot->users == 0 && r >= 0)
        r = drop_local(engine, snapshot, err);
    else if (snapshot->users == 0 && lost && whole_here && !snapshot->foreign)
        r = drop_receipt(engine, snapshot, err);
    pthread_mutex_unlock(&snapshot->lock);
    return r;
}

static int collect_work(struct engine *engine, void *job, struct error *err)
{
    struct collection *collection = job;
    int r = collection->own ? store_delete_snapshots(engine->store, collection->own, err) : 0;
    for (char **id = collection->doomed; r >= 0 && id && *id && runs_sandboxes(engine); id++) {
        crash_point("collect", 0);
        r = remove_files(engine, *id, err);
    }
    /* A failure here must not hold up the removals. */
    if (r >= 0 && collection->evicted && evict(engine, collection->evicted, err) < 0) {
        log_warn("the pool keeps its copy of a snapshot: %s", err->message);
        collection->kept = true;
    }
    return r;
}

static int64_t collect_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct collection *collection = job;
    strv_free(collection->doomed);
    strv_free(collection->own);
    if (collection->kept)
        collection->evicted->retry_at = clock_wall() + SECONDS(60);
    if (err) {
        log_warn("cannot remove a snapshot, and will try again: %s", err->message);
        return RETRY_INTERVAL;
    }
    for (struct snapshot *snapshot = TAILQ_FIRST(&engine->snapshots), *next; snapshot; snapshot = next) {
        next = TAILQ_NEXT(snapshot, link);
        if (!snapshot->doomed)
            continue;
        engine->sweep_due |= snapshot->archived;
        TAILQ_REMOVE(&engine->snapshots, snapshot, link);
        snapshot_free(snapshot);
    }
    janitor_wake(engine->janitor, &archive_chore);
    return 0;
}

const struct chore collect_chore = {RETRY_INTERVAL, collect_due, collect_work, collect_conclude};
