/* How the whole server is doing, for its operator. Loop thread only. */
#pragma once

#include "engine/disk/pool.h"
#include "engine/engine.h"

struct engine_status {
    const char *runtime;
    const char *no_memory; /* Why memory cannot be saved, or NULL. */
    int64_t sandboxes[STATE_COUNT], warm_guests, quarantined;
    int64_t memory_mib, spare_memory_mib; /* What all sandboxes may have together, and what is free of that. */
    struct pool_space pool;
    bool pool_full;
};

struct engine_status engine_status(const struct engine *engine);

/* Grows the pool's image to that size; or, with 0, gives the host what the pool does not need. Fails at once with
 * -ENOTSUP if there is no image, or with -EALREADY while another resize is under way. */
int engine_resize_pool(struct engine *engine, int64_t size, struct completion completion, struct error *err);
