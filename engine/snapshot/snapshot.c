#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/hooks.h"
#include "engine/internal.h"
#include "engine/snapshot/manifest.h"

struct snapshot *snapshot_new(const struct stored_snapshot *stored)
{
    struct snapshot *snapshot = xzalloc(sizeof(*snapshot));
    snapshot->stored = *stored;
    pthread_mutex_init(&snapshot->lock, NULL);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    stored_snapshot_done(&snapshot->stored);
    free(snapshot);
}

/* Ahead of `older`, or last. */
static void enter(struct engine *engine, struct snapshot *snapshot, struct snapshot *older)
{
    snapshot->local = snapshot->stored.manifest;
    snapshot->archived = snapshot->stored.receipt;
    snapshot->used_at = clock_wall();
    if (older)
        TAILQ_INSERT_BEFORE(older, snapshot, link);
    else
        TAILQ_INSERT_TAIL(&engine->snapshots, snapshot, link);
    curator_wake(engine);
}

void snapshot_add(struct engine *engine, struct snapshot *snapshot)
{
    const struct snapshot_record *added = &snapshot->stored.record;
    if (added->kind == SNAPSHOT_TEMPLATE)
        template_retag(engine, added, added->tags, false);
    enter(engine, snapshot, TAILQ_FIRST(&engine->snapshots));
}

void snapshot_insert(struct engine *engine, struct snapshot *snapshot)
{
    struct snapshot *older = TAILQ_FIRST(&engine->snapshots);
    while (older && older->stored.record.created_at > snapshot->stored.record.created_at)
        older = TAILQ_NEXT(older, link);
    enter(engine, snapshot, older);
}

struct snapshot *snapshot_find(const struct engine *engine, const char *id)
{
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        if (!snapshot->doomed && streq(snapshot->stored.record.id, id))
            break;
    return snapshot;
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
    if (snapshot)
        snapshot->users++;
    return snapshot;
}

void snapshot_release(struct engine *engine, struct snapshot *snapshot)
{
    if (snapshot && --snapshot->users == 0)
        curator_wake(engine);
}

/* The image is there for as long as the snapshot is: taking one pins its template. */
static int find_origin(const void *data, char **ret_path, struct error *err)
{
    const struct snapshot_origin *origin = data;
    const struct engine *engine = origin->engine;
    cleanup_free char *image = template_image(&engine->datadir, engine->options.cache_dir, origin->source.digest);
    return engine->runtime->find_origin(image, ret_path, err);
}

const struct archive_origin *snapshot_origin(const struct engine *engine, const struct snapshot *snapshot,
                                             struct snapshot_origin *room)
{
    const struct makeup *makeup = &snapshot->stored.record.makeup;
    if (!engine->runtime->find_origin || !streq(makeup->runtime, engine->runtime->name))
        return NULL;
    *room = (struct snapshot_origin){{SNAPSHOT_DISK, makeup->template_digest, find_origin, room}, engine};
    return &room->source;
}

/* A damaged copy in the pool stays until a whole one replaces it, since its disk may be the last good one. */
static int fetch(const struct engine *engine, struct snapshot *snapshot, const char *directory, bool disk_only,
                 struct error *err)
{
    struct stored_snapshot *stored = &snapshot->stored;
    cleanup_free char *fresh = xasprintf("%s.new", directory), *manifest = NULL;
    struct snapshot_origin room;
    const struct archive_origin *origin = snapshot_origin(engine, snapshot, &room);
    int r = depot_fetch(engine, &stored->record.makeup, err);
    if (r >= 0)
        r = tree_remove(fresh, err);
    if (r >= 0)
        r = dir_make(fresh, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = archive_get(engine->archive, stored->receipt, origin, disk_only ? SNAPSHOT_DISK : NULL, fresh, err);
    if (r >= 0)
        r = manifest_seal(fresh, &manifest, err);
    if (r >= 0 && renameat2(AT_FDCWD, fresh, AT_FDCWD, directory, RENAME_EXCHANGE) < 0 &&
        (errno != ENOENT || rename(fresh, directory) < 0))
        r = error_set(err, errno, "replace %s", directory);
    tree_remove(fresh, NULL);
    if (r == -ECANCELED)
        return error_say(err, EAGAIN, "the server is stopping");
    /* Another node's template may have been replaced and swept since the request came. */
    if (r < 0 && engine->cluster && r != -ENOSPC && (r != -EBADMSG || snapshot->foreign))
        return error_wrap(err, -EAGAIN, "object storage");
    if (r < 0)
        return r;

    /* Should the record or the renaming be lost, the copy fails its next check and is fetched again. */
    free(stored->manifest);
    stored->manifest = TAKE(manifest);
    snapshot->local = true;
    return snapshot->foreign
               ? 0
               : store_set_copies(engine->store, stored->record.id, stored->manifest, stored->receipt, err);
}

static int make_ready(const struct engine *engine, struct snapshot *snapshot, bool disk_only, struct error *err)
{
    const struct stored_snapshot *stored = &snapshot->stored;
    cleanup_free char *directory = pool_snapshot_path(&engine->pool, stored->record.id);
    uint64_t stamp = manifest_stamp(directory);
    if (stored->manifest && stamp != 0 && stamp == snapshot->whole_at)
        return 0;

    int r = stored->manifest ? manifest_check(directory, stored->manifest, disk_only, err)
                             : error_say(err, EBADMSG, "it has no copy");
    if (r >= 0 && !disk_only && stored->record.has_memory && !manifest_has_memory(stored->manifest))
        r = error_say(err, EBADMSG, "the pool has only its disk");
    if (r == -EBADMSG && stored->receipt) {
        if (stored->manifest)
            log_warn("snapshot %s: fetching it again, since %s", stored->record.id, err->message);
        r = fetch(engine, snapshot, directory, disk_only, err);
        stamp = manifest_stamp(directory);
    }
    snapshot->whole_at = r >= 0 && !disk_only ? stamp : 0;
    return r == -EBADMSG ? error_wrap(err, r, "snapshot %s is damaged", stored->record.id) : r;
}

int snapshot_make_ready(const struct engine *engine, struct snapshot *snapshot, bool disk_only, struct error *err)
{
    pthread_mutex_lock(&snapshot->lock);
    int r = make_ready(engine, snapshot, disk_only, err);
    pthread_mutex_unlock(&snapshot->lock);
    return r;
}

const struct snapshot_record *engine_next_snapshot(const struct engine *engine, const struct snapshot_record *previous)
{
    const struct snapshot *next =
        previous ? TAILQ_NEXT((const struct snapshot *)previous, link) : TAILQ_FIRST(&engine->snapshots);
    while (next && next->doomed)
        next = TAILQ_NEXT(next, link);
    return next ? &next->stored.record : NULL;
}

const struct snapshot_record *engine_find_snapshot(const struct engine *engine, const char *tenant, const char *id)
{
    const struct snapshot *snapshot = snapshot_find(engine, id);
    if (!snapshot)
        return NULL;
    const struct snapshot_record *record = &snapshot->stored.record;
    const struct sandbox_record *owner = engine_find(engine, tenant, record->sandbox);
    bool kept =
        record->kind == SNAPSHOT_TEMPLATE ||
        (record->kind != SNAPSHOT_PASSING && record->kind != SNAPSHOT_LAYER && owner && owner->state != STATE_DELETED);
    return kept && streq(record->tenant, tenant) ? record : NULL;
}

bool engine_snapshot_is_stored(const struct snapshot_record *snapshot)
{
    return ((const struct snapshot *)snapshot)->archived;
}

bool engine_has_memory(const struct sandbox_record *sandbox)
{
    return sandbox->state != STATE_STOPPING && sandbox->state != STATE_STOPPED && sandbox->state != STATE_STARTING &&
           sandbox->state != STATE_FAILED;
}
