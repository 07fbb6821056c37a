/* Refills must not slow the sandboxes that people are waiting for. They run at the usual priority all the same, since
 * a thread that hardly ever ran would hold the kernel's locks for mounts, links and cgroups against every create. They
 * give way by when they start: one at a time, and only while a CPU is idle, or when none has been for a long time. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/lifecycle/steps.h"
#include "engine/warm/internal.h"

#define LOOK_INTERVAL 4
#define PATIENCE 500
#define SHORTAGE_INTERVAL SECONDS(5)
#define TICK SECONDS(5)

void warm_tend_soon(struct warm *warm)
{
    timer_hasten(warm->tending, LOOK_INTERVAL);
}

/* Negative if they hold too much. */
static int64_t budget_left_mib(const struct engine *engine)
{
    return (engine->options.warm.max_memory_mib ?: (engine->memory_max >> 20) / 8) - engine->warm->memory_mib;
}

/* The pool that holds the most, if it has a guest to give up and would still hold `level` then. */
static struct warm_pool *richest_above(const struct warm *warm, int64_t level)
{
    struct warm_pool *pool, *richest = NULL;
    TAILQ_FOREACH(pool, &warm->pools, link)
        if (pool->ready_count > 0 && pool->memory_mib - pool->member_mib >= level &&
            (!richest || pool->memory_mib > richest->memory_mib))
            richest = pool;
    return richest;
}

/* A pool may take from those that would still hold more than it. So the first to fill cannot shut the others out. */
static bool can_afford(const struct warm_pool *pool)
{
    int64_t within_reach = budget_left_mib(pool->engine), level = pool->memory_mib + pool->member_mib;
    const struct warm_pool *other;
    TAILQ_FOREACH(other, &pool->engine->warm->pools, link)
        if (within_reach < pool->member_mib && other->memory_mib > level)
            within_reach +=
                MIN((other->memory_mib - level) / other->member_mib, other->ready_count) * other->member_mib;
    return within_reach >= pool->member_mib;
}

static void make_room(const struct engine *engine, int64_t mib, int64_t level)
{
    for (struct warm_pool *pool; budget_left_mib(engine) < mib && (pool = richest_above(engine->warm, level));)
        member_end_oldest(pool);
}

/* Returns how long until it may start another: INT64_MAX if that is up to something else than time. */
static int64_t wait_of(struct warm_pool *pool, int64_t now)
{
    /* Until one has been measured there is no telling how many fit. */
    int64_t at_once = !pool->measured ? 1 : pool->rule ? pool->rule->at_once : INT64_MAX;
    if (pool->ready_count + pool->warming >= pool->target || pool->warming >= at_once)
        return INT64_MAX;
    if (!can_afford(pool)) {
        if (!pool->complained)
            log_info("the warm pool of '%s' stops at %" PRId64
                     " guests, for the memory that each takes (warm.max_memory_mib)",
                     warm_pool_name(pool), pool->ready_count + pool->warming);
        pool->complained = true;
        return INT64_MAX;
    }
    if (now >= pool->tick_at + TICK) {
        pool->tick_at = now;
        pool->started_in_tick = 0;
    }
    bool spent = pool->rule && pool->started_in_tick >= pool->rule->per_tick;
    return MAX(MAX(spent ? pool->tick_at + TICK : 0, pool->retry_at), now) - now;
}

/* The count of runnable threads has this one in it, which is about to sleep. */
static bool a_cpu_is_idle(void)
{
    cleanup_free char *text = NULL;
    const char *slash = file_read(AT_FDCWD, "/proc/loadavg", &text, NULL) < 0 ? NULL : strchr(text, '/');
    const char *count = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
    static long cpus;
    cpus = cpus ?: sysconf(_SC_NPROCESSORS_ONLN);
    return !count || strtol(count, NULL, 10) - 1 < cpus;
}

static void refill(struct warm_pool *pool, int64_t now)
{
    struct engine *engine = pool->engine;
    struct warm *warm = engine->warm;
    if (!admission_has_plenty(engine, pool->member_mib)) {
        timer_hasten(warm->tending, SHORTAGE_INTERVAL);
        return;
    }
    warm->wanted_at = warm->wanted_at ?: now;
    if (a_cpu_is_idle() || (warm->warming == 0 && now - warm->wanted_at >= PATIENCE)) {
        make_room(engine, pool->member_mib, pool->memory_mib + pool->member_mib);
        pool->started_in_tick++;
        warm->wanted_at = 0;
        member_start(pool);
    }
    warm_tend_soon(warm);
}

void warm_tend(void *data)
{
    struct engine *engine = data;
    struct warm *warm = engine->warm;
    int64_t now = clock_monotonic(), sleep = INT64_MAX;
    bool held = engine_is_draining(engine) || now < warm->held_until;
    struct warm_pool *emptiest = NULL;
    make_room(engine, 0, INT64_MIN); /* A guest may have taken more than was expected. */
    for (struct warm_pool *pool = TAILQ_FIRST(&warm->pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        while (pool->ready_count > (held ? 0 : pool->target))
            member_end_oldest(pool);
        int64_t wait = wait_of(pool, now);
        sleep = MIN(sleep, wait);
        if (wait == 0 && (!emptiest || pool->memory_mib < emptiest->memory_mib))
            emptiest = pool;
        warm_pool_collect(pool);
    }
    timer_stop(warm->tending);
    if (engine_is_draining(engine) || sleep == INT64_MAX || warm->warming >= engine->host_cpus)
        return;
    if (emptiest && !held)
        refill(emptiest, now);
    else
        timer_hasten(warm->tending, MAX(sleep, warm->held_until - now));
}

size_t warm_count(const struct engine *engine)
{
    size_t count = 0;
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link)
        count += (size_t)pool->ready_count;
    return count;
}

bool warm_holds_memory(const struct engine *engine)
{
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link)
        if (pool->ready_count > 0 && waits_frozen(engine, pool->mould.with_memory))
            return true;
    return false;
}

bool warm_give_way(struct engine *engine)
{
    bool had_any = warm_count(engine) > 0;
    engine->warm->held_until = clock_monotonic() + SHORTAGE_INTERVAL;
    warm_tend(engine);
    return had_any;
}

bool warm_is_leaving(const struct engine *engine)
{
    return engine->warm->ending > 0 && clock_monotonic() < engine->warm->held_until;
}

bool warm_is_preparing(const struct engine *engine)
{
    return engine->warm->warming > 0;
}

bool warm_is_empty(const struct engine *engine)
{
    return warm_count(engine) == 0 && engine->warm->warming + engine->warm->ending == 0;
}

int64_t warm_memory_mib(const struct engine *engine)
{
    return engine->warm->memory_mib;
}
