/* Webhooks: URLs to which a tenant's lifecycle events are posted, each at least once. Loop thread only. What it hands
 * out is valid until the caller returns to the loop. */
#pragma once

#include "engine/engine.h"

struct webhook_status {
    struct webhook_record record;
    int64_t backlog;
    int64_t failures; /* In a row. This and the next two begin anew with the server, and after a change. */
    int64_t failed_at;
    struct error failure;
};

/* Walks a tenant's, or with NULL everyone's, oldest first. Start with NULL. */
const struct webhook_status *webhook_next(const struct engine *engine, const char *tenant,
                                          const struct webhook_status *previous);
const struct webhook_status *webhook_find(const struct engine *engine, const char *tenant, const char *id);

struct webhook_completion {
    /* `webhook` is NULL after a removal. EDQUOT: the tenant has as many as it may. */
    void (*run)(void *data, const struct error *error, const struct webhook_status *webhook);
    void *data;
};

/* It is synced, and in force before it calls back. A new one gets its id here. `secret` may be NULL for an update.
 * Fails at once with -EINVAL, also for a URL that the operator's settings block. */
int webhook_change(struct engine *engine, const struct webhook_change *change, const char *secret,
                   struct webhook_completion completion, struct error *err);

/* The rest is for the engine. */
int webhooks_open(struct engine *engine, struct error *err);
/* Says that an event of that kind has been stored. */
void webhooks_stir(struct engine *engine, const char *tenant, int64_t kind);
/* Cuts the attempts under way short, and begins no more. These two accept an engine that has not opened them. */
void webhooks_stop(struct engine *engine);
/* Makes these the only ones, as the store has them. */
void webhooks_merge(struct engine *engine, const struct webhook_record *records, size_t count);
void webhooks_close(struct engine *engine);
