/* Refills must not slow the sandboxes that people are waiting for. They run at the usual priority all the same, since
 * a thread that hardly ever ran would hold the kernel's locks for mounts, links and cgroups against every create. They
 * give way by when they start: one at a time, and only while a CPU is idle, or when none has been for a long time. */
#include "common/clock.h"
#include "common/file.h"
#include "engine/lifecycle/steps.h"
#include "engine/warm/internal.h"

#define LOOK_INTERVAL 4
#define PATIENCE 500
#define SHORTAGE_INTERVAL SECONDS(5)
#define TICK SECONDS(5)
#define RETRY_MIN 250
#define RETRY_MAX SECONDS(300)
#define MEMBER_MIN_MIB 2 /* Its cgroup is not charged for all that it takes of the kernel. */

struct member {
    struct warm_pool *pool;
    char slot[SLOT_SIZE];
    struct guest *guest;
    int link;
    int64_t memory_mib; /* What it is charged for. */
    struct usage usage;
    struct watch *exit;
    struct operation *preparation; /* While it is warming. */
    struct error error;            /* Why its slot could not be cleared. */
    TAILQ_ENTRY(member) entry;
};

static void charge(struct member *member, int64_t mib)
{
    member->pool->engine->warm->memory_mib += mib - member->memory_mib;
    member->memory_mib = mib;
}

static void member_free(struct member *member)
{
    struct warm_pool *pool = member->pool;
    charge(member, 0);
    free(member);
    timer_hasten(pool->engine->warm->tending, LOOK_INTERVAL);
    pool_collect(pool);
}

static void take_out(struct member *member)
{
    watch_release(TAKE(member->exit));
    TAILQ_REMOVE(&member->pool->ready, member, entry);
    member->pool->ready_count--;
}

static void clear(void *data)
{
    struct member *member = data;
    const struct engine *engine = member->pool->engine;
    engine->runtime->release(member->guest, true);
    struct error err;
    if (slot_clear(engine, member->slot, &err) < 0)
        member->error = err;
}

static void on_cleared(void *data)
{
    struct member *member = data;
    if (member->error.code != 0)
        quarantine(member->pool->engine, member->slot, &member->error);
    member->pool->ending--;
    member_free(member);
}

static void end(struct member *member)
{
    take_out(member);
    member->pool->ending++;
    workers_run(member->pool->engine->crews[CREW_REMOVERS], clear, on_cleared, member);
}

/* The delay grows until a guest is of use again, so that a template whose guests all fail costs little. */
static void note_failure(struct warm_pool *pool, const char *why)
{
    const struct snapshot *source = pool->mould.source;
    log_warn("a warm guest of '%s' is lost: %s", source ? source->stored.record.template_id : TEMPLATE_BASE, why);
    if (pool->retry_at > clock_monotonic())
        return;
    pool->retry_delay = MIN(MAX(pool->retry_delay * 2, RETRY_MIN), RETRY_MAX);
    pool->retry_at = clock_monotonic() + pool->retry_delay;
}

static void on_death(void *data, int events)
{
    struct member *member = data;
    note_failure(member->pool, "it died");
    end(member);
}

static void prepare(void *data)
{
    struct member *member = data;
    struct operation *operation = member->preparation;
    int r = steps_run(warm_steps, QUICK, operation, &operation->error);
    operation->error.code = r < 0 ? -r : 0;
    if (r >= 0)
        operation->engine->runtime->measure(member->slot, &member->usage, NULL);
}

static void on_prepared(void *data)
{
    struct member *member = data;
    struct warm_pool *pool = member->pool;
    struct engine *engine = pool->engine;
    cleanup_free struct operation *operation = TAKE(member->preparation);
    record_done(&operation->record);
    pool->warming--;
    engine->warm->warming--;
    if (operation->leftover.code != 0)
        quarantine(engine, operation->leftover_slot, &operation->leftover);
    if (operation->error.code != 0) {
        note_failure(pool, operation->error.message);
        member_free(member);
        return;
    }
    member->guest = operation->born;
    member->link = operation->born_link;
    member->exit = watch_new(engine->runtime->exit_fd(member->guest), UV_READABLE, on_death, member);
    charge(member, pool->member_mib = MAX(member->usage.memory_used >> 20, MEMBER_MIN_MIB));
    TAILQ_INSERT_TAIL(&pool->ready, member, entry);
    pool->ready_count++;
    chores_stir(engine);
    tend(engine);
}

static void start(struct warm_pool *pool)
{
    static const struct operation_type type = {.name = "warm", .event = EVENT_CREATE};
    struct engine *engine = pool->engine;
    const struct mould *mould = &pool->mould;
    struct operation *operation = xzalloc(sizeof(*operation));
    operation->type = &type;
    operation->engine = engine;
    operation->source = mould->source;
    operation->with_memory = mould->with_memory;
    operation->record.makeup = mould->makeup;
    operation->record.settings = mould->source ? json_incref(mould->source->stored.record.settings) : NULL;
    boot_begin(operation);

    struct member *member = xzalloc(sizeof(*member));
    *member = (struct member){.pool = pool, .preparation = operation};
    TEXT_COPY(member->slot, operation->record.slot);
    charge(member, pool->member_mib);
    pool->warming++;
    pool->started_in_tick++;
    engine->warm->warming++;
    engine->warm->started_at = clock_monotonic();
    workers_run(engine->crews[CREW_WARMERS], prepare, on_prepared, member);
}

static int64_t memory_budget_mib(const struct engine *engine)
{
    return engine->options.warm.max_memory_mib ?: (engine->memory_max >> 20) / 8;
}

/* Returns how long until it may start another: INT64_MAX if that is up to something else than time. */
static int64_t wait_of(struct warm_pool *pool, int64_t now)
{
    const struct engine *engine = pool->engine;
    /* Until one has been measured there is no telling how many fit. */
    int64_t at_once = pool->member_mib == 0 ? 1 : pool->rule ? pool->rule->at_once : INT64_MAX;
    if (pool->ready_count + pool->warming >= pool->target || pool->warming >= at_once ||
        engine->warm->memory_mib + pool->member_mib > memory_budget_mib(engine))
        return INT64_MAX;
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
    if (a_cpu_is_idle() || (warm->warming == 0 && now - warm->started_at >= PATIENCE))
        start(pool);
    timer_hasten(warm->tending, LOOK_INTERVAL);
}

void tend(void *data)
{
    struct engine *engine = data;
    struct warm *warm = engine->warm;
    int64_t now = clock_monotonic(), sleep = INT64_MAX;
    bool held = engine->closing || now < warm->held_until;
    struct warm_pool *emptiest = NULL;
    for (struct warm_pool *pool = TAILQ_FIRST(&warm->pools), *next; pool; pool = next) {
        next = TAILQ_NEXT(pool, link);
        while (pool->ready_count > (held ? 0 : pool->target))
            end(TAILQ_FIRST(&pool->ready));
        int64_t wait = wait_of(pool, now);
        sleep = MIN(sleep, wait);
        if (wait == 0 && (!emptiest || pool->ready_count + pool->warming < emptiest->ready_count + emptiest->warming))
            emptiest = pool;
        pool_collect(pool);
    }
    timer_stop(warm->tending);
    if (engine->closing || sleep == INT64_MAX || warm->warming >= engine->host_cpus)
        return;
    if (emptiest && !held)
        refill(emptiest, now);
    else
        timer_hasten(warm->tending, MAX(sleep, warm->held_until - now));
}

void warm_take(struct operation *operation)
{
    struct sandbox_record *record = &operation->record;
    if (operation->type->event != EVENT_CREATE || record->volumes || is_builder(record))
        return;
    struct mould mould = {.source = operation->source, .with_memory = operation->with_memory, .makeup = record->makeup};
    struct warm_pool *pool = pool_find(operation->engine->warm, record->tenant, &mould);
    if (!pool)
        return;
    demand_count_create(pool);
    if (pool->rule && pool->rule->releases > 0)
        warm_review(operation->engine);
    struct member *member = TAILQ_FIRST(&pool->ready);
    if (!member) {
        pool->misses++;
        return;
    }
    pool->hits++;
    pool->retry_delay = 0;
    take_out(member);
    TEXT_COPY(record->slot, member->slot);
    operation->born = member->guest;
    operation->born_link = member->link;
    operation->warm = true;
    member_free(member);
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
    tend(engine);
    return had_any;
}
