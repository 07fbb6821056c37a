/* Puts what has moved into this node's memory, or out of it. */
#include <inttypes.h>

#include "common/clock.h"
#include "engine/cluster/internal.h"
#include "engine/store/places.h"
#include "engine/volume/internal.h"

static void greet(struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    if (record->recovered_at != record->changed_at) {
        journal_log(&sandbox->journal, LEVEL_INFO, "Sandbox moved here from another node", NULL);
        return;
    }
    cleanup_free char *message =
        record->recovered_from == 0
            ? xstrdup("Its node was lost before any snapshot of it was stored")
            : xasprintf("Its node was lost: it goes on from %s, which is %" PRId64 " s old",
                        isempty(record->snapshot) ? "its template, as of its creation" : "its latest snapshot",
                        (record->recovered_at - record->recovered_from) / 1000);
    journal_log(&sandbox->journal, LEVEL_ERROR, message, NULL);
    log_warn("sandbox %s: %s", record->id, message);
}

/* A start may have loaded some of it already. */
void arrival_unpack(struct engine *engine, struct cargo *cargo)
{
    volumes_adopt(engine, cargo->volumes, cargo->volume_count);
    builds_adopt(engine, cargo->builds, cargo->build_count);
    for (struct stored_snapshot *next = cargo->snapshots; next < cargo->snapshots + cargo->snapshot_count; next++) {
        if (snapshot_find(engine, next->record.id))
            continue;
        snapshot_insert(engine, snapshot_new(next));
        *next = (struct stored_snapshot){0};
    }
    for (struct sandbox_record *next = cargo->sandboxes; next < cargo->sandboxes + cargo->sandbox_count; next++) {
        if (engine_find(engine, NULL, next->id))
            continue;
        struct sandbox *sandbox = sandbox_new(engine, record_copy(next));
        greet(sandbox);
        schedule_update(sandbox);
    }
    orders_adopt(engine, cargo->orders, cargo->order_count);
}

/* The curator removes the files. */
static void forget_sandbox(struct sandbox *sandbox)
{
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &sandbox->engine->snapshots, link) {
        struct snapshot_record *record = &snapshot->stored.record;
        if (streq(record->sandbox, sandbox->record.id) && isempty(record->template_id)) {
            snapshot->foreign = true;
            record->kind = SNAPSHOT_PASSING;
        }
    }
    log_debug("sandbox %s has moved to another node", sandbox->record.id);
    sandbox_free(sandbox);
}

bool sandbox_lives_in(const struct sandbox *sandbox, const char *home)
{
    return sandbox->record.volumes && streq(sandbox->record.tenant, home);
}

bool sandbox_moves_with(const struct sandbox *sandbox, const struct subject *subject)
{
    return subject->is_home ? sandbox_lives_in(sandbox, subject->id) : streq(sandbox->record.id, subject->id);
}

void departure_forget(struct engine *engine, const struct subject *subject)
{
    for (struct sandbox *sandbox = TAILQ_FIRST(&engine->live), *next; sandbox; sandbox = next) {
        next = TAILQ_NEXT(sandbox, link);
        if (sandbox_moves_with(sandbox, subject))
            forget_sandbox(sandbox);
    }
    if (subject->is_home) {
        volumes_forget(engine, subject->id);
        builds_forget(engine, subject->id);
        json_object_del(engine->cluster->homes, subject->id);
    }
    curator_wake(engine);
    if (engine->cluster->on_change)
        task_queue(engine->cluster->on_change);
}
