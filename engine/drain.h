/* Draining brings every sandbox to rest, so that the host can go down, and starts no guest until it is undone.
 *
 * The pause that ends a sandbox's run stores, in the same transaction, the time that the run had left. A server that is
 * not draining wakes whatever has that mark, and beginning a run clears it. So nothing else needs storing, and a crash
 * at any point is the same as an undo. In a cluster, what is at rest then moves to other nodes, and they do the
 * waking. Loop thread only. */
#pragma once

#include "common/json.h"
#include "common/loop.h"

struct engine;

struct drain {
    bool on;
    size_t busy;      /* Its operations that are under way. */
    size_t calming;   /* In a cluster: sandboxes whose requests it lets finish, or that wake elsewhere. */
    size_t pending;   /* The sandboxes that it has yet to try, with those. */
    size_t retrying;  /* In a cluster: the failures that count as pending too, since it will try them again. */
    json_t *failures; /* Since it was last turned on or off: why, by the sandbox's id. */
    struct timer *timer;
    struct task *on_settled;
};

/* Turns it on or off. Asking again for the same tries those again that have failed. */
void drain_set(struct engine *engine, bool on);
const struct drain *drain_state(const struct engine *engine);
/* Queues the task once nothing is pending. */
void drain_await(struct engine *engine, struct task *task);

/* For the engine's parts. */
void drain_open(struct engine *engine);
void drain_close(struct engine *engine);
/* Says that sandboxes have come or gone. */
void drain_stir(struct engine *engine);
/* Fails with -EAGAIN while it is on. */
int drain_check(const struct engine *engine, struct error *err);
