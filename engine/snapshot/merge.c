/* In a cluster every node knows all templates. Those that another node has made are only in object storage until they
 * are used here. */
#include "engine/internal.h"

static void take_tags(struct snapshot_record *known, const struct snapshot_record *now)
{
    known->kind = now->kind;
    json_decref(known->tags);
    known->tags = json_incref(now->tags);
}

/* One of this node's own that is not in memory is about to be added by the operation that made it. */
void templates_merge(struct engine *engine, const char *tenant, struct stored_snapshot *stored, size_t count,
                     json_t *entries)
{
    cleanup_json json_t *unseen = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(unseen, stored[i].record.id, json_integer((json_int_t)i));

    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        struct snapshot_record *known = &snapshot->stored.record;
        const json_t *position = json_object_get(unseen, known->id);
        if (snapshot->doomed || !streq(known->tenant, tenant))
            continue;
        if (position)
            take_tags(known, &stored[json_integer_value(position)].record);
        else if (snapshot->foreign)
            known->kind = SNAPSHOT_PASSING;
        json_object_del(unseen, known->id);
    }
    for (struct stored_snapshot *next = stored; next < stored + count; next++) {
        if (!json_object_get(unseen, next->record.id) || streq(next->record.node, engine->datadir.node))
            continue;
        free(TAKE(next->manifest));
        snapshot = snapshot_new(next);
        snapshot->foreign = true;
        snapshot_insert(engine, snapshot);
        *next = (struct stored_snapshot){0};
    }

    json_object_del(engine->template_entries, tenant);
    json_object_update(engine->template_entries, entries);
    warm_review(engine);
    curator_wake(engine);
}
