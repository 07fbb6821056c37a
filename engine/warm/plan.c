/* The plan is made afresh whenever demand, a rule or a template changes. Demand and rules name templates, and pools
 * belong to releases, so when a new build takes a tag over, the old pool loses its target and a new one gets it. */
#include "common/clock.h"
#include "engine/warm/internal.h"

#define PLAN_DELAY 5           /* Changes come in bursts. */
#define CREATES_FOR_A_GUEST 10 /* In a day, as SPACE's policies have it. */

struct warm_pool *warm_pool_find(const struct warm *warm, const char *tenant, const struct mould *mould)
{
    struct warm_pool *pool;
    TAILQ_FOREACH(pool, &warm->pools, link)
        if (mould_equal(&pool->mould, mould) && streq(pool->tenant, tenant))
            break;
    return pool;
}

/* systemd would start its services with no network. */
static bool can_wait(const struct engine *engine, const struct mould *mould)
{
    if (mould->with_memory)
        return engine->no_memory.code == 0;
    return !engine->runtime->own_kernel || !mould->source ||
           !json_is_true(json_object_get(mould->source->stored.record.settings, "systemd"));
}

/* NULL if there can be none. While the disk pool is full there are none at all, since each holds a snapshot there. */
static struct warm_pool *pool_for(struct engine *engine, const char *tenant, struct snapshot *source,
                                  const struct resources *size)
{
    struct mould mould;
    if (pool_is_full(engine) || mould_choose(engine, source, size, NULL, &mould, NULL) < 0 || !can_wait(engine, &mould))
        return NULL;
    struct warm_pool *pool = warm_pool_find(engine->warm, tenant, &mould);
    if (pool)
        return pool;
    pool = xzalloc(sizeof(*pool));
    *pool = (struct warm_pool){.engine = engine, .mould = mould, .created_at = clock_wall()};
    pool->member_mib = member_guess_mib(engine, &mould);
    id_new(pool->id);
    TEXT_COPY(pool->tenant, tenant);
    TAILQ_INIT(&pool->ready);
    snapshot_hold(source);
    TAILQ_INSERT_TAIL(&engine->warm->pools, pool, link);
    return pool;
}

const char *warm_pool_name(const struct warm_pool *pool)
{
    const struct snapshot_record *release = pool->mould.source ? &pool->mould.source->stored.record : NULL;
    return !release ? TEMPLATE_BASE : isempty(release->name) ? release->template_id : release->name;
}

static bool is_wanted(const struct warm_pool *pool)
{
    return pool->in_use || pool->rule;
}

void warm_pool_collect(struct warm_pool *pool)
{
    if (is_wanted(pool) || pool->ready_count + pool->warming + pool->ending > 0)
        return;
    TAILQ_REMOVE(&pool->engine->warm->pools, pool, link);
    snapshot_release(pool->engine, pool->mould.source);
    free(pool);
}

/* A template that was used once may well be a snapshot that nobody will ask for again. */
static void apply_demand(struct engine *engine, struct demand *demand)
{
    struct snapshot *source;
    bool counts = demand->repeated && template_resolve(engine, demand->tenant, demand->template, &source, NULL) >= 0;
    demand->pool = counts ? pool_for(engine, demand->tenant, source, &demand->size) : NULL;
    if (!demand->pool)
        return;
    demand->pool->in_use = true;
    demand->pool->burst += demand_burst(demand);
}

/* A pinned rule has the last word. */
static void apply_rule(struct engine *engine, struct rule *rule)
{
    const struct warm_rule *stored = &rule->stored;
    struct snapshot *releases[RELEASES_MAX];
    rule->pool = NULL;
    for (size_t count = stored->enabled ? rule_releases(engine, stored, releases) : 0; count-- > 0;) {
        struct warm_pool *pool = pool_for(engine, stored->tenant, releases[count], &stored->size);
        if (pool && (!pool->rule || stored->releases == 0))
            pool->rule = stored;
        if (stored->releases == 0)
            rule->pool = pool;
    }
}

static void want_spares(struct engine *engine)
{
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link)
        if (is_wanted(pool) && !pool->mould.source)
            break;
    struct warm_pool *spares =
        pool && engine->runtime->attach_disk ? pool_for(engine, "", NULL, &(struct resources){0}) : NULL;
    if (spares)
        spares->in_use = true;
}

static int64_t target_of(const struct warm_pool *pool, int64_t *sleep)
{
    const struct engine_options *options = &pool->engine->options;
    const struct warm_rule *rule = pool->rule;
    int64_t target = pool->in_use ? MAX(pool->burst, options->warm.min) : 0;
    if (rule) {
        target = MAX(pool->burst, howmany(demand_of_day(pool, sleep), CREATES_FOR_A_GUEST));
        target = MIN(MAX(target, rule->fewest), rule->most);
    }
    return MIN(MIN(target, options->warm.max), options->max_sandboxes ?: INT64_MAX);
}

void warm_plan(void *data)
{
    struct engine *engine = data;
    struct warm *warm = engine->warm;
    struct warm_pool *pool;
    TAILQ_FOREACH(pool, &warm->pools, link) {
        pool->rule = NULL;
        pool->burst = 0;
        pool->in_use = false;
    }
    int64_t sleep = demands_age(engine);
    rules_drop(engine, false);
    struct demand *demand;
    TAILQ_FOREACH(demand, &warm->demands, link)
        apply_demand(engine, demand);
    struct rule *rule;
    TAILQ_FOREACH(rule, &warm->rules, link)
        apply_rule(engine, rule);
    want_spares(engine);
    TAILQ_FOREACH(pool, &warm->pools, link)
        pool->target = target_of(pool, &sleep);

    if (sleep == INT64_MAX)
        timer_stop(warm->planning);
    else
        timer_start(warm->planning, sleep);
    warm_tend(engine);
}

void warm_review(struct engine *engine)
{
    timer_hasten(engine->warm->planning, PLAN_DELAY);
}

static struct warm_status status_of(const struct warm_pool *pool, const struct warm_rule *pinned)
{
    struct warm_status status = {.pinned = pinned};
    if (pool)
        status = (struct warm_status){.pinned = pinned, pool->ready_count, pool->warming, pool->hits, pool->misses};
    if (pinned) {
        status.rule = *pinned;
        return status;
    }
    struct warm_rule *rule = &status.rule;
    *rule = (struct warm_rule){
        .size = pool->mould.makeup.resources,
        .fewest = pool->target,
        .most = pool->target,
        .per_tick = pool->rule ? pool->rule->per_tick : pool->engine->options.warm.max,
        .at_once = pool->rule ? pool->rule->at_once : pool->engine->host_cpus,
        .enabled = true,
        .created_at = pool->created_at,
        .changed_at = pool->created_at,
    };
    TEXT_COPY(rule->id, pool->id);
    TEXT_COPY(rule->tenant, pool->tenant);
    TEXT_COPY(rule->name, warm_pool_name(pool));
    TEXT_COPY(rule->snapshot, pool->mould.source ? pool->mould.source->stored.record.id : "");
    return status;
}

struct warm_status *warm_list(struct engine *engine, const char *tenant, size_t *ret_count)
{
    warm_plan(engine);
    struct buf list = {0};
    struct warm_status status;
    const struct rule *rule;
    TAILQ_FOREACH(rule, &engine->warm->rules, link) {
        if (rule->stored.releases > 0 || !streq(rule->stored.tenant, tenant) ||
            rule_releases(engine, &rule->stored, (struct snapshot *[RELEASES_MAX]){0}) == 0)
            continue;
        status = status_of(rule->pool, &rule->stored);
        buf_append(&list, &status, sizeof(status));
    }
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link) {
        if (!is_wanted(pool) || (pool->rule && pool->rule->releases == 0) || !streq(pool->tenant, tenant))
            continue;
        status = status_of(pool, NULL);
        buf_append(&list, &status, sizeof(status));
    }
    *ret_count = list.size / sizeof(status);
    return (void *)list.memory;
}

int warm_drain(struct engine *engine, const char *tenant, const char *id, struct error *err)
{
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link)
        if (streq(pool->id, id) && streq(pool->tenant, tenant))
            break;
    if (pool && pool->rule)
        return error_say(err, EBUSY, "a policy keeps this pool: disable that");
    if (pool)
        demands_forget(engine->warm, pool);
    warm_plan(engine);
    return 0;
}

int warm_open(struct engine *engine, struct error *err)
{
    struct warm *warm = engine->warm = xzalloc(sizeof(*warm));
    TAILQ_INIT(&warm->demands);
    TAILQ_INIT(&warm->rules);
    TAILQ_INIT(&warm->pools);
    warm->planning = timer_new(warm_plan, engine);
    warm->tending = timer_new(warm_tend, engine);
    return rules_load(engine, err);
}

void warm_close(struct engine *engine)
{
    if (!engine->warm)
        return;
    demands_forget(engine->warm, NULL);
    rules_drop(engine, true);
    warm_plan(engine); /* Which leaves no pool. */
    timer_free(engine->warm->planning);
    timer_free(engine->warm->tending);
    free(TAKE(engine->warm));
}
