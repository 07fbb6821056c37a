/* Runs the chores that no request asks for. Each is a blocking half on a worker between two halves on the loop, and
 * never overlaps itself. One that finds nothing to do sleeps until it is woken, so an idle server does not poll. */
#pragma once

#include "common/error.h"

struct engine;
struct janitor;

struct chore {
    int64_t delay; /* Before its first look, and before one that janitor_remind() asks for. */
    /* Returns a job. Or returns NULL, and then may set how long to sleep at most. */
    void *(*due)(struct engine *engine, int64_t *ret_sleep);
    int (*work)(struct engine *engine, void *job, struct error *err);
    /* `err` is NULL after success. Returns how long to wait before the next look. */
    int64_t (*conclude)(struct engine *engine, void *job, const struct error *err);
};

/* `chores` ends with NULL. */
struct janitor *janitor_new(struct engine *engine, const struct chore *const *chores);
/* Has it look soon. */
void janitor_wake(struct janitor *janitor, const struct chore *chore);
/* Has it look within its delay. */
void janitor_remind(struct janitor *janitor, const struct chore *chore);
void janitor_stop(struct janitor *janitor);
bool janitor_busy(const struct janitor *janitor);
void janitor_free(struct janitor *janitor);
