/* Threads for blocking work. They start on demand and end when idle, so a quiet process has none. libuv's own pool
 * cannot serve: it is one queue for all kinds of work, and it aborts when it cannot start a thread. */
#pragma once

#include "common/loop.h"

struct workers;

struct workers *workers_new(unsigned max_threads);

/* From the loop: runs `work` on a thread, in order of submission, and then `done` on the loop. If no thread can be
 * had, as in a guest that is out of pids, the work is done on the spot. */
void workers_run(struct workers *workers, callback *work, callback *done, void *data);

/* From within `work` that is being kept waiting: until it returns, its thread does not count against the limit, so
 * that the jobs behind it go ahead, up to four times the limit in all. Does nothing on any other thread. */
void workers_stand_aside(void);

/* Whether some `done` is still to come. */
bool workers_busy(const struct workers *workers);
