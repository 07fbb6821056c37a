/* Sends snapshots to object storage. */
#include <inttypes.h>

#include "engine/cluster/hooks.h"
#include "engine/crash.h"
#include "engine/internal.h"

struct snapshot *snapshot_find_previous(const struct engine *engine, const char *sandbox)
{
    struct snapshot *previous;
    TAILQ_FOREACH(previous, &engine->snapshots, link)
        if (previous->archived && !previous->doomed && !previous->foreign &&
            streq(previous->stored.record.sandbox, sandbox))
            break;
    return previous;
}

char *snapshot_copy_receipt(struct snapshot *snapshot)
{
    if (!snapshot)
        return NULL;
    pthread_mutex_lock(&snapshot->lock);
    char *receipt = xstrdup(snapshot->stored.receipt);
    pthread_mutex_unlock(&snapshot->lock);
    return receipt;
}

/* A snapshot in the pool is whole without its origin, so trouble with that must not keep it from safety. */
int snapshot_put(const struct engine *engine, struct snapshot *snapshot, struct snapshot *previous, char **ret_receipt,
                 struct archive_usage *ret_usage, struct error *err)
{
    const char *id = snapshot->stored.record.id;
    cleanup_free char *directory = pool_snapshot_path(&engine->pool, id), *earlier = snapshot_copy_receipt(previous);
    struct snapshot_origin room;
    const struct archive_origin *origin = snapshot_origin(engine, snapshot, &room);
    int r = depot_publish(engine, &snapshot->stored.record.makeup, err);
    if (r >= 0)
        r = archive_put(engine->archive, directory, earlier, origin, ret_receipt, ret_usage, err);
    if (!origin || (r != -ENOMEDIUM && r != -EMEDIUMTYPE))
        return r;
    log_warn("snapshot %s: storing all of its disk, since %s", id, err->message);
    return archive_put(engine->archive, directory, earlier, NULL, ret_receipt, ret_usage, err);
}

int snapshot_store(const struct engine *engine, struct snapshot *snapshot, struct snapshot *previous,
                   struct archive_usage *ret_usage, struct error *err)
{
    cleanup_hold atomic_uint *hold = upload_hold(engine);
    struct stored_snapshot *stored = &snapshot->stored;
    cleanup_free char *receipt = NULL;
    snapshot->whole_at = 0; /* What goes to storage is checked in full. */
    int r = snapshot_make_ready(engine, snapshot, false, err);
    if (r >= 0)
        r = snapshot_put(engine, snapshot, previous, &receipt, ret_usage, err);
    if (r < 0)
        return r;

    crash_point("upload", 0);
    pthread_mutex_lock(&snapshot->lock);
    r = store_set_copies(engine->store, stored->record.id, stored->manifest, receipt, err);
    if (r >= 0) {
        free(stored->receipt);
        stored->receipt = TAKE(receipt);
        snapshot->archived = true;
    }
    pthread_mutex_unlock(&snapshot->lock);
    crash_point("upload", 1);
    return r;
}

void snapshot_note_upload(struct journal *journal, const struct archive_usage *usage)
{
    cleanup_json json_t *fields =
        json_pack("{s:o, s:o}", "content_bytes", json_sprintf("%" PRId64, usage->content_bytes), "uploaded_bytes",
                  json_sprintf("%" PRId64, usage->uploaded_bytes));
    journal_log(journal, LEVEL_INFO, "Snapshot stored", fields);
}
