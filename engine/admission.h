/* Decides whether the host has room for one more guest: under the limit of sandboxes, and in memory, disk and
 * descriptors. An operation that finds none waits in a line for a little while, and is then refused. Loop thread only.
 */
#pragma once

#include <sys/queue.h>

#include "common/error.h"
#include "common/loop.h"

struct engine;
struct operation;

struct admission {
    TAILQ_HEAD(, operation) line; /* Oldest first. */
    int64_t waiting;
    int64_t starting, starting_mib; /* Admitted, but what they will take does not show yet. */
    struct timer *timer;
};

void admission_open(struct engine *engine);
void admission_close(struct engine *engine);

/* INT64_MAX if there is no limit of sandboxes. */
int64_t admission_places_left(const struct engine *engine);
/* Fails with -EDQUOT if the limit of sandboxes is reached. */
int admission_check_places(const struct engine *engine, struct error *err);
/* How much of the host's memory must be free for its guest. */
int64_t admission_memory_mib(const struct operation *operation);
/* Whether a guest that nobody has asked for yet may take that much, with no harm to those that will be. */
bool admission_has_plenty(const struct engine *engine, int64_t mib);
/* For an operation that has begun, and will start a guest. It is dispatched now or later, perhaps with a `refusal`. */
void admission_enter(struct operation *operation);
/* For any operation that a worker has finished, since it may have made room. */
void admission_leave(struct operation *operation);
