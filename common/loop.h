/* The process's one event loop, libuv's default. These wrappers can be freed at any moment, also from their own
 * callback, where a bare libuv handle must be closed first and freed later. Loop thread only. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "common/base.h"

typedef void callback(void *data);

/* Work put off until the current callback has returned, but done before the loop sleeps. Embed it in its owner. */
struct task {
    callback *run;
    void *data;
    bool queued;
    TAILQ_ENTRY(task) link;
};

void task_queue(struct task *task);
void task_cancel(struct task *task);

struct timer;

struct timer *timer_new(callback *on_expiry, void *data);
/* Fires once. Starting it again moves the expiry. */
void timer_start(struct timer *timer, int64_t delay);
/* Starts it, unless it would fire sooner as it is. */
void timer_hasten(struct timer *timer, int64_t delay);
/* How long until it fires; 0 if it is not running. */
int64_t timer_left(const struct timer *timer);
void timer_stop(struct timer *timer);
void timer_free(struct timer *timer);

/* Level-triggered readiness, in UV_READABLE, UV_WRITABLE and UV_DISCONNECT. An error shows as all of them. */
struct watch;
typedef void watch_callback(void *data, int events);

/* Takes the descriptor and makes it non-blocking. */
struct watch *watch_new(int fd, int events, watch_callback *on_ready, void *data);
void watch_set(struct watch *watch, int events);
int watch_fd(const struct watch *watch);
/* Frees the watch and gives the descriptor back. */
int watch_release(struct watch *watch);
/* Closes the descriptor too. */
void watch_free(struct watch *watch);
