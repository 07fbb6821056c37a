/* The engine's parts, for each other. Worker threads may read what is set at open; all else is the loop's. */
#pragma once

#include "common/worker.h"
#include "engine/datadir.h"
#include "engine/disk/pool.h"
#include "engine/engine.h"
#include "engine/guest/channel.h"
#include "engine/guest/events.h"
#include "engine/store/store.h"
#include "engine/template/template.h"
#include "engine/tenant/keyring.h"

struct sandbox {
    struct sandbox_record record; /* First, so that a pointer to one is a pointer to the other. */
    struct engine *engine;
    struct journal journal;
    TAILQ_HEAD(, operation) operations; /* The first is under way. */
    struct timer *expiry;

    /* While it has a guest. */
    struct guest *guest;
    struct channel *channel;
    struct events *events;
    struct watch *exit;

    TAILQ_ENTRY(sandbox) link;
};

TAILQ_HEAD(sandbox_list, sandbox);

struct engine {
    /* Set at open. */
    struct engine_options options;
    const struct runtime *runtime; /* Set once it is open. */
    struct datadir datadir;
    struct store *store;
    struct keyring keyring;
    struct pool pool;
    struct template base;
    int64_t host_cpus, memory_max;

    /* Apart, so that slow removals never hold up a create. */
    struct workers *starters, *removers;
    struct janitor *janitor;
    bool closing;

    void *by_id; /* A tsearch() tree of both lists. */
    struct sandbox_list live, deleted;
    size_t live_count, deleted_count;
};

/* sandbox.c: the sandboxes in memory. */
struct sandbox *sandbox_new(struct engine *engine, struct sandbox_record record);
void sandbox_free(struct sandbox *sandbox);
/* Moves a deleted one out of sight. */
void sandbox_retire(struct sandbox *sandbox);
/* Takes a guest whose envd has opened `epoch`, and from then on watches it and the sandbox's end. */
void sandbox_attach(struct sandbox *sandbox, struct guest *guest, uint32_t epoch);
/* Breaks every stream, and gives the guest back. */
struct guest *sandbox_detach(struct sandbox *sandbox);
void sandbox_arm_expiry(struct sandbox *sandbox);

static inline struct sandbox *sandbox_of(const struct sandbox_record *record)
{
    return (struct sandbox *)record;
}

/* lifecycle.c */
enum end_reason {
    END_KILLED,
    END_EXPIRED,
    END_DIED,
    END_ABANDONED
};
void lifecycle_delete(struct sandbox *sandbox, enum end_reason reason, struct completion completion);

/* slot.c: what a guest holds on the host. These block. */
struct slot {
    struct guest_spec spec;
    char *disk;
};
struct slot slot_of(const struct engine *engine, const struct sandbox_record *record);
void slot_done(struct slot *slot);
#define cleanup_slot __attribute__((cleanup(slot_done)))
/* Kills what runs there, and removes its disk. */
int slot_clear(const struct engine *engine, const char *slot, struct error *err);

/* recovery.c */
int recover(struct engine *engine, struct error *err);

/* janitor.c: the pool's size, the quarantine, and old records. */
struct janitor *janitor_new(struct engine *engine);
void janitor_stop(struct janitor *janitor);
bool janitor_busy(const struct janitor *janitor);
void janitor_free(struct janitor *janitor);
/* Keeps trying to clear a slot. */
void janitor_quarantine(struct janitor *janitor, const char *slot, const struct error *why);
/* NULL unless guests may write no more. */
const struct error *janitor_pool_full(const struct janitor *janitor);
