#include "engine/status.h"

#include "engine/internal.h"

struct engine_status engine_status(const struct engine *engine)
{
    struct engine_status status = {
        .runtime = engine->runtime->name,
        .no_memory = engine->no_memory.code != 0 ? engine->no_memory.message : NULL,
        .warm_guests = (int64_t)warm_count(engine),
        .quarantined = (int64_t)strv_length(engine->quarantine),
        .memory_mib = engine->memory_max >> 20,
        .pool = runs_sandboxes(engine) ? pool_measure(&engine->pool) : (struct pool_space){0},
        .pool_full = pool_is_full(engine),
    };
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(engine, sandbox));)
        status.sandboxes[sandbox->state]++;
    host_spare_memory(engine, &status.spare_memory_mib, NULL);
    status.spare_memory_mib = MAX(status.spare_memory_mib, 0);
    return status;
}

struct resize {
    struct engine *engine;
    int64_t size;
    struct completion completion;
    int result;
    struct error error;
};

static void resize_pool(void *data)
{
    struct resize *resize = data;
    struct engine *engine = resize->engine;
    resize->result = resize->size > 0 ? pool_grow(&engine->pool, resize->size, &resize->error)
                                      : pool_shrink(&engine->pool, &engine->closing, &resize->error);
}

static void on_resized(void *data)
{
    cleanup_free struct resize *resize = data;
    resize->engine->resizing = false;
    chores_stir(resize->engine);
    resize->completion.run(resize->completion.data,
                           &(struct outcome){.error = resize->result < 0 ? &resize->error : NULL});
}

int engine_resize_pool(struct engine *engine, int64_t size, struct completion completion, struct error *err)
{
    if (!runs_sandboxes(engine))
        return error_say(err, ENOTSUP, "this node serves only the API, and has no pool");
    if (!engine->pool.image)
        return error_say(err, ENOTSUP, "%s is on btrfs, and is the pool itself: resize that filesystem",
                         engine->datadir.path);
    if (engine->resizing)
        return error_say(err, EALREADY, "the pool is being resized already");
    engine->resizing = true;
    struct resize *resize = xzalloc(sizeof(*resize));
    *resize = (struct resize){.engine = engine, .size = size, .completion = completion};
    workers_run(engine->crews[CREW_OPERATOR], resize_pool, on_resized, resize);
    return 0;
}
