/* Warm pools and their rules, as the APIs see them. Loop thread only. */
#pragma once

#include "engine/engine.h"
#include "engine/warm/record.h"

struct warm_status {
    /* The pinned rule, if there is one. Else one that stands for the pool: it has the pool's own id, and its present
     * target as both bounds. */
    struct warm_rule rule;
    bool pinned;
    int64_t ready, warming, hits, misses;
};

/* A tenant's pools, with the pinned rules that are disabled. Free the array. */
struct warm_status *warm_list(struct engine *engine, const char *tenant, size_t *ret_count);
/* Walks a tenant's rules, oldest first. Start with NULL. */
const struct warm_rule *warm_next_rule(const struct engine *engine, const char *tenant,
                                       const struct warm_rule *previous);

/* Fills in a rule's id, which follows from its tenant, its template or release, its CPUs and its memory. Returns the
 * rule that has that id now, or NULL. */
const struct warm_rule *warm_identify(const struct engine *engine, struct warm_rule *rule);

struct warm_completion {
    void (*run)(void *data, const struct error *error, const struct warm_rule *rule);
    void *data;
};

/* Stores an identified rule, in place of any with its id. Fails at once with -EINVAL, or with -EDQUOT. Disabling one
 * also forgets the demand for its pools, so that they drain. */
int warm_put_rule(struct engine *engine, const struct warm_rule *rule, struct warm_completion completion,
                  struct error *err);
/* Forgets the demand for the pool with that id. Fails with -EBUSY if a rule keeps it. */
int warm_drain(struct engine *engine, const char *tenant, const char *id, struct error *err);
