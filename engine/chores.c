/* The chores that keep the host in order: room in the pool and in memory, the quarantine, and old records. */
#include "common/clock.h"
#include "engine/cluster/hooks.h"
#include "engine/internal.h"
#include "engine/store/objects.h"
#include "engine/store/sessions.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

#define POOL_INTERVAL 100
#define MEMORY_INTERVAL 500
#define WATCH_INTERVAL_MAX SECONDS(10)
#define FILL_RATE MIB(5) /* In a millisecond. */
#define QUARANTINE_INTERVAL SECONDS(10)
#define PRUNE_INTERVAL SECONDS(600)
#define RECORD_RETENTION SECONDS(24 * 3600)
#define ORDER_RETENTION SECONDS(7 * 24 * 3600)

const struct error *pool_is_full(const struct engine *engine)
{
    return engine->pool_full.code != 0 ? &engine->pool_full : NULL;
}

void chores_stir(struct engine *engine)
{
    janitor_remind(engine->janitor, &pool_chore);
    janitor_remind(engine->janitor, &memory_chore);
    janitor_remind(engine->janitor, &volume_chore);
}

/* Nothing tells us when disk or memory runs low. So the next look comes before that much could have been filled. */
static int64_t time_to_fill(int64_t bytes, int64_t least)
{
    return MIN(MAX(bytes / FILL_RATE, least), WATCH_INTERVAL_MAX);
}

static bool has_guests(const struct engine *engine)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (sandbox->guest || !TAILQ_EMPTY(&sandbox->operations))
            return true;
    return false;
}

static void *pool_due(struct engine *engine, int64_t *ret_sleep)
{
    bool can_fill = has_guests(engine) || warm_is_preparing(engine) || volume_images_mounted() || engine->staging;
    return can_fill || pool_is_full(engine) ? &engine->pool : NULL;
}

static int pool_work(struct engine *engine, void *pool, struct error *err)
{
    int r = pool_maintain(pool, engine->runtime->unwritten(), err);
    volume_images_restrain(r < 0);
    return r;
}

static void restrain(struct sandbox *sandbox, bool on)
{
    const struct runtime *runtime = sandbox->engine->runtime;
    bool changes = sandbox->restraint != (on ? RESTRAINT_ON : RESTRAINT_OFF);
    if (!sandbox->guest || (runtime->own_kernel ? !sandbox->channel || !(changes || on) : !changes))
        return;
    struct error err;
    int r = runtime->restrain_disk(sandbox->guest, on, &err);
    if (r >= 0 && changes && runtime->own_kernel)
        r = control_restrain((struct guest_ref){runtime, sandbox->guest}, on, &err);
    if (r < 0)
        log_debug("sandbox %s: %s", sandbox->record.id, err.message);
    /* An envd that was not reached is told again, or its disk would read as full for good. */
    sandbox->restraint = r < 0 && runtime->own_kernel ? RESTRAINT_UNKNOWN : on ? RESTRAINT_ON : RESTRAINT_OFF;
}

/* A full pool would give guests I/O errors. Telling them that their disks are full loses nothing. */
static int64_t pool_conclude(struct engine *engine, void *pool, const struct error *err)
{
    bool full = err, was_full = pool_is_full(engine);
    engine->pool_full = full ? *err : (struct error){0};
    if (full != was_full)
        warm_review(engine);
    if (full && !was_full) {
        log_error("%s: sandboxes cannot write until some is freed", err->message);
        curator_wake(engine);
    } else if (was_full && !full) {
        log_info("the disk pool has room again");
    }
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        restrain(sandbox, full);
    return time_to_fill(engine->pool.spare, POOL_INTERVAL);
}

const struct chore pool_chore = {POOL_INTERVAL, pool_due, pool_work, pool_conclude};

/* The sandbox that has been paused the longest and is not being suspended already. */
static struct sandbox *longest_paused(const struct engine *engine)
{
    struct sandbox *sandbox, *found = NULL;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (sandbox->record.state == STATE_PAUSED && !sandbox->hurried &&
            (!found || sandbox->record.rested_at < found->record.rested_at))
            found = sandbox;
    return found;
}

/* The job is where to put how many MiB are left before memory is short. */
static void *memory_due(struct engine *engine, int64_t *ret_sleep)
{
    bool can_free = (engine->no_memory.code == 0 && longest_paused(engine)) || warm_holds_memory(engine) ||
                    (warm_memory_mib(engine) > 0 && has_guests(engine));
    return can_free ? xzalloc(sizeof(int64_t)) : NULL;
}

static int memory_work(struct engine *engine, void *job, struct error *err)
{
    int64_t *mib = job;
    int r = host_spare_memory(engine, mib, err);
    *mib -= host_short_below_mib(engine);
    return r;
}

/* Warm guests go first, since nobody misses them. */
static int64_t memory_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free int64_t *mib = job;
    if (err || *mib >= 0)
        return time_to_fill(MIB(MAX(*mib, 0)), MEMORY_INTERVAL);
    if (warm_give_way(engine))
        return MEMORY_INTERVAL;
    struct sandbox *sandbox = engine->no_memory.code == 0 ? longest_paused(engine) : NULL;
    if (sandbox) {
        sandbox->hurried = true;
        schedule_update(sandbox);
    }
    return sandbox ? MEMORY_INTERVAL / 5 : MEMORY_INTERVAL;
}

const struct chore memory_chore = {MEMORY_INTERVAL, memory_due, memory_work, memory_conclude};

void quarantine(struct engine *engine, const char *slot, const struct error *why)
{
    log_error("slot %s is in quarantine, and will be tried again: %s", slot, why->message);
    strv_push(&engine->quarantine, xstrdup(slot));
    janitor_remind(engine->janitor, &quarantine_chore);
}

static void *quarantine_due(struct engine *engine, int64_t *ret_sleep)
{
    return engine->quarantine ? engine->quarantine[0] : NULL;
}

static int quarantine_work(struct engine *engine, void *slot, struct error *err)
{
    return slot_clear(engine, slot, err);
}

static int64_t quarantine_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free char *slot = job;
    memmove(engine->quarantine, engine->quarantine + 1, strv_length(engine->quarantine) * sizeof(char *));
    if (err)
        quarantine(engine, slot, err);
    else
        log_info("slot %s is cleared and out of quarantine", slot);
    return err ? QUARANTINE_INTERVAL : 0;
}

const struct chore quarantine_chore = {QUARANTINE_INTERVAL, quarantine_due, quarantine_work, quarantine_conclude};

static void *prune_due(struct engine *engine, int64_t *ret_sleep)
{
    *ret_sleep = PRUNE_INTERVAL;
    return cluster_is_warden(engine) ? engine->store : NULL;
}

static int prune_work(struct engine *engine, void *store, struct error *err)
{
    int r = store_prune(store, clock_wall() - RECORD_RETENTION, err);
    if (r >= 0)
        r = store_prune_sessions(store, err);
    if (r >= 0 && engine->cluster)
        r = store_prune_images(store, clock_wall() - RECORD_RETENTION, err);
    return r < 0 ? r : store_prune_orders(store, clock_wall() - ORDER_RETENTION, err);
}

static int64_t prune_conclude(struct engine *engine, void *store, const struct error *err)
{
    if (err)
        log_warn("cannot drop old records: %s", err->message);
    return PRUNE_INTERVAL;
}

const struct chore prune_chore = {PRUNE_INTERVAL, prune_due, prune_work, prune_conclude};
