/* The chores that no request asks for. Each is a blocking half on a worker and a second half on the loop, repeated. */
#include "common/clock.h"
#include "engine/internal.h"

#define RECORD_RETENTION SECONDS(24 * 3600)

enum {
    CHORE_POOL,
    CHORE_QUARANTINE,
    CHORE_PRUNE,
    CHORE_COUNT
};

struct chore {
    struct janitor *janitor;
    struct timer *timer;
    int result;
    struct error error;
};

struct quarantined {
    char *slot;
    TAILQ_ENTRY(quarantined) link;
};

struct janitor {
    struct engine *engine;
    struct workers *workers;
    struct chore chores[CHORE_COUNT];
    bool stopped;

    struct error pool_full;
    TAILQ_HEAD(, quarantined) quarantine;
    struct quarantined *retrying;
};

static bool pool_due(struct janitor *janitor)
{
    return janitor->engine->live_count > 0 || janitor->pool_full.code != 0;
}

static int pool_work(struct janitor *janitor, struct error *err)
{
    return pool_maintain(&janitor->engine->pool, janitor->engine->runtime->unwritten(), err);
}

/* A full pool would give guests I/O errors. Telling them that their disks are full loses nothing. */
static void pool_conclude(struct janitor *janitor, const struct error *err)
{
    bool full = err, was_full = janitor->pool_full.code != 0;
    janitor->pool_full = full ? *err : (struct error){0};
    if (full && !was_full)
        log_error("%s: sandboxes cannot write until some is freed", err->message);
    else if (was_full && !full)
        log_info("the disk pool has room again");
    else if (!full)
        return;

    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &janitor->engine->live, link) {
        struct error problem;
        if (sandbox->guest && janitor->engine->runtime->restrain_disk(sandbox->guest, full, &problem) < 0)
            log_debug("sandbox %s: %s", sandbox->record.id, problem.message);
    }
}

static bool quarantine_due(struct janitor *janitor)
{
    janitor->retrying = TAILQ_FIRST(&janitor->quarantine);
    return janitor->retrying;
}

static int quarantine_work(struct janitor *janitor, struct error *err)
{
    return slot_clear(janitor->engine, janitor->retrying->slot, err);
}

static void quarantine_conclude(struct janitor *janitor, const struct error *err)
{
    struct quarantined *entry = janitor->retrying;
    TAILQ_REMOVE(&janitor->quarantine, entry, link);
    if (err) {
        log_warn("slot %s stays in quarantine: %s", entry->slot, err->message);
        TAILQ_INSERT_TAIL(&janitor->quarantine, entry, link);
        return;
    }
    log_info("slot %s is cleared and out of quarantine", entry->slot);
    free(entry->slot);
    free(entry);
}

static int prune_work(struct janitor *janitor, struct error *err)
{
    return store_prune(janitor->engine->store, clock_wall() - RECORD_RETENTION, err);
}

static void prune_conclude(struct janitor *janitor, const struct error *err)
{
    if (err)
        log_warn("cannot drop old records: %s", err->message);
}

static const struct chore_type {
    int64_t interval;
    bool (*due)(struct janitor *janitor); /* NULL: always. */
    int (*work)(struct janitor *janitor, struct error *err);
    void (*conclude)(struct janitor *janitor, const struct error *err);
} chore_types[CHORE_COUNT] = {
    [CHORE_POOL] = {100, pool_due, pool_work, pool_conclude},
    [CHORE_QUARANTINE] = {SECONDS(10), quarantine_due, quarantine_work, quarantine_conclude},
    [CHORE_PRUNE] = {SECONDS(600), NULL, prune_work, prune_conclude},
};

static const struct chore_type *type_of(const struct chore *chore)
{
    return &chore_types[chore - chore->janitor->chores];
}

static void schedule(struct chore *chore)
{
    if (!chore->janitor->stopped)
        timer_start(chore->timer, type_of(chore)->interval);
}

static void work(void *data)
{
    struct chore *chore = data;
    chore->result = type_of(chore)->work(chore->janitor, &chore->error);
}

static void on_worked(void *data)
{
    struct chore *chore = data;
    type_of(chore)->conclude(chore->janitor, chore->result < 0 ? &chore->error : NULL);
    schedule(chore);
}

static void on_due(void *data)
{
    struct chore *chore = data;
    if (!type_of(chore)->due || type_of(chore)->due(chore->janitor))
        workers_run(chore->janitor->workers, work, on_worked, chore);
    else
        schedule(chore);
}

struct janitor *janitor_new(struct engine *engine)
{
    struct janitor *janitor = xzalloc(sizeof(*janitor));
    janitor->engine = engine;
    janitor->workers = workers_new(CHORE_COUNT);
    TAILQ_INIT(&janitor->quarantine);
    for (struct chore *chore = janitor->chores; chore < janitor->chores + CHORE_COUNT; chore++) {
        *chore = (struct chore){.janitor = janitor, .timer = timer_new(on_due, chore)};
        schedule(chore);
    }
    return janitor;
}

void janitor_stop(struct janitor *janitor)
{
    janitor->stopped = true;
    for (size_t i = 0; i < CHORE_COUNT; i++)
        timer_stop(janitor->chores[i].timer);
}

bool janitor_busy(const struct janitor *janitor)
{
    return workers_busy(janitor->workers);
}

void janitor_free(struct janitor *janitor)
{
    if (!janitor)
        return;
    for (size_t i = 0; i < CHORE_COUNT; i++)
        timer_free(janitor->chores[i].timer);
    for (struct quarantined *entry = TAILQ_FIRST(&janitor->quarantine), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        free(entry->slot);
        free(entry);
    }
    free(janitor);
}

void janitor_quarantine(struct janitor *janitor, const char *slot, const struct error *why)
{
    log_error("slot %s is in quarantine, and will be tried again: %s", slot, why->message);
    struct quarantined *entry = xzalloc(sizeof(*entry));
    entry->slot = xstrdup(slot);
    TAILQ_INSERT_TAIL(&janitor->quarantine, entry, link);
}

const struct error *janitor_pool_full(const struct janitor *janitor)
{
    return janitor->pool_full.code != 0 ? &janitor->pool_full : NULL;
}
