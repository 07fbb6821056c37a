/* The parts of warm/, for each other. Times are monotonic unless they are stored. */
#pragma once

#include "engine/lifecycle/mould.h"
#include "engine/warm/pools.h"

#define DAY_HOURS 24

/* The recent creates that named one template and size in the same words. */
struct demand {
    char tenant[ID_SIZE];
    char *template;
    struct resources size;
    bool repeated;
    int64_t second, in_second, in_second_before;
    struct buf peaks;       /* demand.c */
    struct warm_pool *pool; /* Where the latest plan counted it, or NULL. */
    TAILQ_ENTRY(demand) link;
};

struct rule {
    struct warm_rule stored; /* First, so that a pointer to one is a pointer to the other. */
    struct warm_pool *pool;  /* Of a pinned one that is in force. */
    TAILQ_ENTRY(rule) link;
};

/* The guests of one tenant and one mould. The pool without a tenant has spare disks of the built-in template, which
 * serve a guest of any size, with any volumes. */
struct warm_pool {
    struct engine *engine;
    char id[ID_SIZE], tenant[ID_SIZE];
    struct mould mould; /* Its source is held. */
    int64_t created_at;

    /* From the latest plan. */
    const struct warm_rule *rule; /* The one that sizes and paces it, or NULL. */
    int64_t burst, target;
    bool in_use;

    TAILQ_HEAD(, member) ready; /* Oldest first. */
    int64_t ready_count, warming, ending;
    int64_t memory_mib; /* Of those that are ready or warming. */
    int64_t member_mib; /* What its latest member took; or until it is `measured`, a guess. */
    bool measured, complained;
    int64_t tick_at, started_in_tick;
    int64_t retry_at, retry_delay;

    int64_t hits, misses;
    struct hour {
        int64_t number, creates;
    } hours[DAY_HOURS];
    TAILQ_ENTRY(warm_pool) link;
};

struct warm {
    TAILQ_HEAD(demand_list, demand) demands; /* The latest first. */
    size_t demand_count;
    TAILQ_HEAD(, rule) rules;
    TAILQ_HEAD(, warm_pool) pools;
    struct timer *planning, *tending;

    int64_t warming, ending, memory_mib;
    int64_t wanted_at; /* When the next refill began to wait for a CPU, or 0. */
    int64_t held_until;
};

static inline bool has_spares(const struct warm_pool *pool)
{
    return isempty(pool->tenant);
}

/* demand.c */
/* Drops those that are no longer recent. Returns how long until the next of the others gets smaller. */
int64_t demands_age(struct engine *engine);
/* The most creates that have come at once. */
int64_t demand_burst(const struct demand *demand);
/* Those of one pool, or all if that is NULL. */
void demands_forget(struct warm *warm, const struct warm_pool *pool);
void demand_count_create(struct warm_pool *pool);
/* Lowers *sleep to when that changes by itself. */
int64_t demand_of_day(const struct warm_pool *pool, int64_t *sleep);

/* rules.c */
int rules_load(struct engine *engine, struct error *err);
/* Drops those whose release has been removed, or all. */
void rules_drop(struct engine *engine, bool all);
/* Fills `ret` with the releases that it covers now, of which the built-in template's is NULL. Returns how many. */
#define RELEASES_MAX 16
size_t rule_releases(const struct engine *engine, const struct warm_rule *rule,
                     struct snapshot *ret[static RELEASES_MAX]);

/* plan.c */
void warm_plan(void *data); /* A timer's callback, which takes the engine. */
struct warm_pool *warm_pool_find(const struct warm *warm, const char *tenant, const struct mould *mould);
/* Its template's. */
const char *warm_pool_name(const struct warm_pool *pool);
/* Frees it if it is unwanted and empty. */
void warm_pool_collect(struct warm_pool *pool);

/* tend.c */
void warm_tend(void *data); /* Likewise. */
void warm_tend_soon(struct warm *warm);

/* members.c */
int64_t member_guess_mib(const struct engine *engine, const struct mould *mould);
void member_start(struct warm_pool *pool);
void member_end_oldest(struct warm_pool *pool);
