/* A warm guest, from its start until it is claimed or ended. */
#include "common/clock.h"
#include "engine/lifecycle/steps.h"
#include "engine/metrics/metric.h"
#include "engine/warm/internal.h"

#define RETRY_MIN 250
#define RETRY_MAX SECONDS(300)
#define MEMBER_MIN_MIB 2 /* Its cgroup is not charged for all that it takes of the kernel. */

struct member {
    struct warm_pool *pool;
    char slot[SLOT_SIZE];
    struct guest *guest;
    int link;
    bool furnished;
    int64_t memory_mib; /* What it is charged for. */
    struct usage usage;
    struct watch *exit;
    struct operation *preparation; /* While it is warming. */
    struct error error;            /* Why its slot could not be cleared. */
    TAILQ_ENTRY(member) entry;
};

static void charge(struct member *member, int64_t mib)
{
    member->pool->memory_mib += mib - member->memory_mib;
    member->pool->engine->warm->memory_mib += mib - member->memory_mib;
    member->memory_mib = mib;
}

static void member_free(struct member *member)
{
    struct warm_pool *pool = member->pool;
    charge(member, 0);
    free(member);
    warm_tend_soon(pool->engine->warm);
    warm_pool_collect(pool);
}

static void take_out(struct member *member)
{
    if (member->exit)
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
    member->pool->engine->warm->ending--;
    member_free(member);
}

static void end(struct member *member)
{
    take_out(member);
    charge(member, 0);
    member->pool->ending++;
    member->pool->engine->warm->ending++;
    workers_run(member->pool->engine->crews[CREW_REMOVERS], clear, on_cleared, member);
}

void member_end_oldest(struct warm_pool *pool)
{
    end(TAILQ_FIRST(&pool->ready));
}

/* The delay grows until a guest is of use again, so that a template whose guests all fail costs little. */
static void note_failure(struct warm_pool *pool, const char *why)
{
    log_warn("a warm guest of '%s' is lost: %s", warm_pool_name(pool), why);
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
    int r = steps_run(has_spares(member->pool) ? spare_steps : warm_steps, QUICK, operation, &operation->error);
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
    member->furnished = operation->furnished;
    if (!has_spares(pool))
        member->exit = watch_new(engine->runtime->exit_fd(member->guest), UV_READABLE, on_death, member);
    charge(member, pool->member_mib = MAX(member->usage.memory_used >> 20, MEMBER_MIN_MIB));
    pool->measured = true;
    TAILQ_INSERT_TAIL(&pool->ready, member, entry);
    pool->ready_count++;
    chores_stir(engine);
    warm_tend(engine);
}

/* As admission guesses for a sandbox. */
int64_t member_guess_mib(const struct engine *engine, const struct mould *mould)
{
    int64_t share = mould->makeup.resources.memory_mib / engine->options.memory_overcommit;
    return MAX(waits_frozen(engine, mould->with_memory) ? share : 0, MEMBER_MIN_MIB);
}

void member_start(struct warm_pool *pool)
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
    engine->warm->warming++;
    chores_stir(engine);
    workers_run(engine->crews[CREW_WARMERS], prepare, on_prepared, member);
}

/* Returns whether it had one. */
static bool hand_out(struct warm_pool *pool, struct operation *operation)
{
    struct member *member = TAILQ_FIRST(&pool->ready);
    if (!member)
        return false;
    pool->retry_delay = 0;
    take_out(member);
    TEXT_COPY(operation->record.slot, member->slot);
    operation->born = member->guest;
    operation->born_link = member->link;
    operation->furnished = member->furnished;
    member_free(member);
    return true;
}

static void take_guest(struct operation *operation)
{
    const struct sandbox_record *record = &operation->record;
    struct mould mould = {.source = operation->source, .with_memory = operation->with_memory, .makeup = record->makeup};
    struct warm_pool *pool = warm_pool_find(operation->engine->warm, record->tenant, &mould);
    if (!pool)
        return;
    demand_count_create(pool);
    if (pool->rule && pool->rule->releases > 0)
        warm_review(operation->engine);
    ++*(pool->ready_count > 0 ? &pool->hits : &pool->misses);
    metric_add(METRIC_WARM_CLAIMS, 1, pool->ready_count > 0 ? "hit" : "miss");
    operation->warm = hand_out(pool, operation);
}

static void take_spare(struct operation *operation)
{
    struct warm_pool *pool;
    TAILQ_FOREACH(pool, &operation->engine->warm->pools, link)
        if (has_spares(pool))
            break;
    if (pool && pool->mould.makeup.resources.disk_mib == operation->record.makeup.resources.disk_mib)
        hand_out(pool, operation);
}

void warm_take(struct operation *operation)
{
    if (operation->type->event != EVENT_CREATE || record_is_builder(&operation->record))
        return;
    if (!operation->record.volumes)
        take_guest(operation);
    if (!operation->warm && !operation->source)
        take_spare(operation);
}
