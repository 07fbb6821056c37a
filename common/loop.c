#include "common/loop.h"

/* Tasks that queue each other must leave the sockets a turn. */
#define TASKS_PER_TURN 1024

struct timer {
    uv_timer_t handle;
    callback *on_expiry;
};

struct watch {
    uv_poll_t handle;
    watch_callback *on_ready;
    int fd, events;
};

static TAILQ_HEAD(, task) tasks = TAILQ_HEAD_INITIALIZER(tasks);
static uv_idle_t task_runner;

static void run_tasks(uv_idle_t *handle)
{
    for (int count = 0; count < TASKS_PER_TURN && !TAILQ_EMPTY(&tasks); count++) {
        struct task *task = TAILQ_FIRST(&tasks);
        task_cancel(task);
        task->run(task->data);
    }
    if (TAILQ_EMPTY(&tasks))
        uv_idle_stop(handle);
}

void task_queue(struct task *task)
{
    if (task->queued)
        return;
    task->queued = true;
    TAILQ_INSERT_TAIL(&tasks, task, link);
    if (!task_runner.loop)
        uv_idle_init(uv_default_loop(), &task_runner);
    uv_idle_start(&task_runner, run_tasks);
}

void task_cancel(struct task *task)
{
    if (task->queued)
        TAILQ_REMOVE(&tasks, task, link);
    task->queued = false;
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void on_timer(uv_timer_t *handle)
{
    ((struct timer *)handle)->on_expiry(handle->data);
}

struct timer *timer_new(callback *on_expiry, void *data)
{
    struct timer *timer = xzalloc(sizeof(*timer));
    uv_timer_init(uv_default_loop(), &timer->handle);
    timer->handle.data = data;
    timer->on_expiry = on_expiry;
    return timer;
}

void timer_start(struct timer *timer, int64_t delay)
{
    /* With no delay, a timer that restarts itself would keep libuv from ever polling. */
    uv_timer_start(&timer->handle, on_timer, (uint64_t)MAX(delay, 1), 0);
}

int64_t timer_left(const struct timer *timer)
{
    return uv_is_active((const uv_handle_t *)&timer->handle) ? MAX((int64_t)uv_timer_get_due_in(&timer->handle), 1) : 0;
}

void timer_hasten(struct timer *timer, int64_t delay)
{
    int64_t left = timer_left(timer);
    if (left == 0 || left > delay)
        timer_start(timer, delay);
}

void timer_stop(struct timer *timer)
{
    uv_timer_stop(&timer->handle);
}

void timer_free(struct timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, free_handle);
}

static void on_poll(uv_poll_t *handle, int status, int events)
{
    struct watch *watch = (struct watch *)handle;
    if (status < 0) {
        /* libuv has stopped polling. The owner's next read or write finds the real error. */
        events = UV_READABLE | UV_WRITABLE | UV_DISCONNECT;
        uv_poll_start(handle, watch->events, on_poll);
    }
    watch->on_ready(handle->data, events);
}

struct watch *watch_new(int fd, int events, watch_callback *on_ready, void *data)
{
    struct watch *watch = xzalloc(sizeof(*watch));
    if (uv_poll_init(uv_default_loop(), &watch->handle, fd) < 0)
        abort(); /* Only a descriptor that cannot be polled, or is watched already, gets here. */
    watch->handle.data = data;
    watch->on_ready = on_ready;
    watch->fd = fd;
    watch_set(watch, events);
    return watch;
}

void watch_set(struct watch *watch, int events)
{
    if (events == watch->events)
        return;
    watch->events = events;
    uv_poll_start(&watch->handle, events, on_poll); /* With no events, this stops it. */
}

int watch_fd(const struct watch *watch)
{
    return watch->fd;
}

int watch_release(struct watch *watch)
{
    uv_close((uv_handle_t *)&watch->handle, free_handle);
    return watch->fd;
}

void watch_free(struct watch *watch)
{
    if (watch)
        close(watch_release(watch));
}
