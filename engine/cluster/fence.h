/* Freezes all of a node's guests when its lease runs out. Guests outlive the server, so this is done by a process that
 * does too, and that needs nothing of it but a deadline in a shared file. For one thread at a time. */
#pragma once

#include <stdatomic.h>

#include "engine/runtime.h"

struct fence {
    char *path;
    struct brake brake;
    _Atomic int64_t *deadline; /* Of fence_clock(). */
};

/* Unlike the monotonic clock, it goes on while the host sleeps. */
int64_t fence_clock(void);

int fence_open(struct fence *fence, const char *path, const struct brake *brake, struct error *err);
void fence_close(struct fence *fence);
/* Moves the deadline, and starts the process unless it runs. */
int fence_extend(struct fence *fence, int64_t deadline, struct error *err);
/* Freezes or thaws now. */
void fence_set(const struct fence *fence, bool frozen);
bool fence_is_set(const struct fence *fence);
/* Returns once the process has ended. */
void fence_remove(const char *path);
