/* Removes what builds have left and nothing needs: old records, uploads and images. The curator sees to layers. */
#include "engine/build/internal.h"

#define CHORE_INTERVAL SECONDS(600)

/* The job is the digests of the images that are in use. */
static void *chore_due(struct engine *engine, int64_t *ret_sleep)
{
    if (!engine->builder || !runs_sandboxes(engine))
        return NULL;
    builds_forget_oldest(engine);
    char **digests = xzalloc(sizeof(char *));
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (!strv_contains(digests, sandbox->record.makeup.template_digest))
            strv_push(&digests, xstrdup(sandbox->record.makeup.template_digest));
    const struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        if (!strv_contains(digests, snapshot->stored.record.makeup.template_digest))
            strv_push(&digests, xstrdup(snapshot->stored.record.makeup.template_digest));
    return digests;
}

static int chore_work(struct engine *engine, void *digests, struct error *err)
{
    uploads_collect(engine);
    cleanup_strv char **removed = NULL;
    int r = images_collect(engine->images, digests, &removed, err);
    for (char **digest = removed; engine->runtime->forget_template && digest && *digest; digest++)
        engine->runtime->forget_template(*digest);
    return r;
}

static int64_t chore_conclude(struct engine *engine, void *digests, const struct error *err)
{
    strv_free(digests);
    if (err)
        log_warn("cannot remove unused images: %s", err->message);
    return CHORE_INTERVAL;
}

const struct chore build_chore = {CHORE_INTERVAL, chore_due, chore_work, chore_conclude};
