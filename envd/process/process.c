#include "envd/process/process.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "envd/events.h"
#include "envd/process/tree.h"

#define PIECE_MAX KIB(32)
/* A pipe can be made to hold this much, and a child that keeps writing must not keep us reading for ever. */
#define FINAL_PIECES_MAX (MIB(1) / PIECE_MAX)

#define REMEMBER_COLLECTED SECONDS(30)
#define REMEMBER_UNCOLLECTED SECONDS(3600)
#define REMEMBERED_MAX 256
#define REMEMBERED_OUTPUT_MAX ((size_t)MIB(8))

#define REMEMBER_NAMED SECONDS(900)
#define REMEMBERED_NAMED_MAX 1024
#define REMEMBERED_NAMED_SIZE_MAX ((size_t)MIB(32))
/* As much as the buffers between here and a client can hold, with both ends of a TCP connection at their largest. */
#define HISTORY_MAX MIB(8)
#define HISTORY_MIN MIB(1)
#define HISTORY_SHARED MIB(32)
#define READER_GRACE SECONDS(30)
#define CHILDREN_GRACE SECONDS(1)

static struct process_list live = TAILQ_HEAD_INITIALIZER(live);
static struct process_list ended = TAILQ_HEAD_INITIALIZER(ended);
static bool deadlines_held;
/* The greatest name. Names rise with time, so this one string clears nearly every process that never ran. */
static char *last_forgotten;

struct process_list *processes_live(void)
{
    return &live;
}

static void set_timer(struct process *process, int64_t delay)
{
    if (deadlines_held && process->name)
        process->time_left = delay;
    else
        timer_start(process->timer, delay);
}

static void restart_grace(struct process *process)
{
    if (process->output.awaited && !deadlines_held)
        timer_start(process->grace, READER_GRACE);
    else
        timer_stop(process->grace);
}

static void hold_deadline(struct process *process)
{
    int64_t left = MAX(process->time_left, timer_left(process->timer));
    process->time_left = deadlines_held ? left : 0;
    if (deadlines_held)
        timer_stop(process->timer);
    else if (left > 0)
        timer_start(process->timer, left);
    restart_grace(process);
}

void processes_hold_deadlines(bool hold)
{
    deadlines_held = hold;
    struct process *process;
    TAILQ_FOREACH(process, &live, link)
        hold_deadline(process);
    TAILQ_FOREACH(process, &ended, link)
        if (process->name)
            hold_deadline(process);
}

static struct process *find_in(struct process_list *list, pid_t pid, const char *tag)
{
    for (struct process *process = TAILQ_LAST(list, process_list); process;
         process = TAILQ_PREV(process, process_list, link))
        if (tag ? streq(process->tag, tag) : process->pid == pid)
            return process;
    return NULL;
}

struct process *process_find(pid_t pid, const char *tag, bool ended_too)
{
    struct process *process = find_in(&live, pid, tag);
    return process || !ended_too ? process : find_in(&ended, pid, tag);
}

struct process *process_find_named(const char *name)
{
    struct process *process;
    TAILQ_FOREACH(process, &live, link)
        if (streq(process->name, name))
            return process;
    TAILQ_FOREACH(process, &ended, link)
        if (streq(process->name, name))
            return process;
    return NULL;
}

/* A name is a prefix, an underscore and an id. */
static int compare_names(const char *a, const char *b)
{
    return strcmp(strchrnul(a, '_'), strchrnul(b, '_'));
}

bool process_may_have_run(const char *name)
{
    return last_forgotten && compare_names(name, last_forgotten) <= 0;
}

static void log_event(const struct process *process, const char *message, const char *key, json_t *value)
{
    events_log(LEVEL_INFO, message, json_pack("{s:o, s:o}", "pid", json_sprintf("%d", process->pid), key, value));
}

static void forget(struct process *process)
{
    if (process->forgotten)
        return;
    process->forgotten = true;
    if (process->name && !process_may_have_run(process->name)) {
        free(last_forgotten);
        last_forgotten = xstrdup(process->name);
    }
    TAILQ_REMOVE(&ended, process, link);
    task_queue(&process->review);
}

static bool is_named(const struct process *process)
{
    return process->name;
}

static size_t size_of(const struct process *process)
{
    return process->output.records.size + process->config_size;
}

/* Forgets the oldest, but first those whose end a client has seen. */
static void limit_remembered(bool named, size_t count_max, size_t size_max)
{
    size_t count = 0, size = 0;
    struct process *process;
    TAILQ_FOREACH(process, &ended, link) {
        if (is_named(process) != named)
            continue;
        count++;
        size += size_of(process);
    }
    for (int uncollected_too = 0; uncollected_too <= 1; uncollected_too++) {
        struct process *next = TAILQ_FIRST(&ended);
        while ((process = next) && (count > count_max || size > size_max)) {
            next = TAILQ_NEXT(process, link);
            if (is_named(process) != named || (!process->collected && !uncollected_too))
                continue;
            count--;
            size -= size_of(process);
            forget(process);
        }
    }
}

/* Its history may take what the other named processes have left. */
static void share_history(struct process *process)
{
    if (!process->name || process->output.records.size < HISTORY_MIN)
        return;
    int64_t left = HISTORY_SHARED;
    const struct process *other;
    TAILQ_FOREACH(other, &live, link)
        if (other != process && other->name)
            left -= (int64_t)other->output.records.size;
    process->output.history = (size_t)MAX(MIN(left, HISTORY_MAX), HISTORY_MIN);
}

/* Returns whether there may be more. After the end it reads on, for nothing: a server that the command left behind
 * would die of SIGPIPE if the pipe closed. */
static bool read_source(struct process_source *source)
{
    static char piece[PIECE_MAX];
    struct process *process = source->process;
    if (!source->watch)
        return false;
    ssize_t size = read(watch_fd(source->watch), piece, sizeof(piece));
    if (size > 0 && !process->ended) {
        share_history(process);
        output_append(&process->output, source->kind, piece, (size_t)size);
    }
    if (size == 0 || (size < 0 && errno != EAGAIN)) {
        watch_free(TAKE(source->watch));
        task_queue(&process->review);
    }
    return size > 0;
}

static void on_source_readable(void *data, int events)
{
    read_source(data);
}

static void end(struct process *process)
{
    for (size_t i = 0; i < ARRAY_SIZE(process->sources); i++)
        for (int count = 0; count < FINAL_PIECES_MAX && read_source(&process->sources[i]); count++)
            continue;
    process->ended = true;
    input_abort(&process->input);
    TAILQ_REMOVE(&live, process, link);
    TAILQ_INSERT_TAIL(&ended, process, link);
    set_timer(process, process->name ? REMEMBER_NAMED : REMEMBER_UNCOLLECTED);
    if (process->name) {
        output_compact(&process->output);
        limit_remembered(true, REMEMBERED_NAMED_MAX, REMEMBERED_NAMED_SIZE_MAX);
    } else {
        limit_remembered(false, REMEMBERED_MAX, REMEMBERED_OUTPUT_MAX);
    }
    output_notify(&process->output);
}

static void process_free(struct process *process)
{
    task_cancel(&process->review);
    timer_free(process->timer);
    timer_free(process->grace);
    output_done(&process->output);
    json_decref(process->config);
    free(process->tag);
    free(process->name);
    free(process->user);
    free(process);
}

/* Every change of state comes through here. */
static void review(void *data)
{
    struct process *process = data;
    bool drained = !process->sources[0].watch && !process->sources[1].watch;
    if (!process->ended && process->exited && (drained || process->hurried))
        end(process);

    for (struct process_waiter *waiter; process->exited && (waiter = TAILQ_FIRST(&process->waiters));) {
        process_wait_cancel(waiter);
        waiter->on_exit(waiter->data);
    }
    bool hold = !process->ended && output_full(&process->output);
    for (size_t i = 0; i < ARRAY_SIZE(process->sources); i++)
        if (process->sources[i].watch)
            watch_set(process->sources[i].watch, hold ? 0 : UV_READABLE);

    if (process->forgotten && TAILQ_EMPTY(&process->output.readers)) {
        buf_clear(&process->output.records);
        buf_trim(&process->output.records);
        if (drained)
            process_free(process);
    }
}

static void queue_review(void *data)
{
    struct process *process = data;
    task_queue(&process->review);
}

static void hurry(struct process *process)
{
    process->hurried = true;
    queue_review(process);
}

static void on_timer(void *data)
{
    struct process *process = data;
    if (process->ended) {
        forget(process);
        return;
    }
    process->timed_out = !process->exited;
    if (process->timed_out && process->name)
        tree_kill(process->pid, false);
    else if (process->timed_out)
        kill(process->pid, SIGKILL);
    hurry(process);
}

void process_await_reader(struct process *process, bool await)
{
    process->output.awaited = await && !process->ended;
    restart_grace(process);
    queue_review(process);
}

static void on_grace_over(void *data)
{
    process_await_reader(data, false);
}

static void on_typed(void *data, int result)
{
    struct process *process = data;
    output_notify(&process->output);
}

void process_type(struct process *process, const struct buf *bytes)
{
    buf_append(&process->typed.bytes, buf_data(bytes), bytes->size);
    if (!process->typed.input)
        input_queue(&process->input, &process->typed);
}

void process_mark_collected(struct process *process)
{
    if (!process->collected && !process->name)
        timer_start(process->timer, REMEMBER_COLLECTED);
    process->collected = true;
}

void process_signal(struct process *process, int signal)
{
    if (signal == SIGKILL)
        tree_kill(process->pid, process->exited);
    else if (!process->exited)
        kill(process->pid, signal);
    hurry(process);
}

int process_resize(struct process *process, const struct winsize *size)
{
    if (!process->terminal || !process->input.watch)
        return -ENOTTY;
    return ioctl(watch_fd(process->input.watch), TIOCSWINSZ, size) < 0 ? -errno : 0;
}

void process_wait(struct process *process, struct process_waiter *waiter)
{
    waiter->process = process;
    TAILQ_INSERT_TAIL(&process->waiters, waiter, link);
    queue_review(process);
}

void process_wait_cancel(struct process_waiter *waiter)
{
    if (waiter->process)
        TAILQ_REMOVE(&waiter->process->waiters, waiter, link);
    waiter->process = NULL;
}

int process_start(const struct spawn_request *request, const struct process_options *options, struct process **ret,
                  struct error *err)
{
    struct spawned spawned;
    int r = spawn(request, &spawned, err);
    if (r < 0)
        return r;

    struct process *process = xzalloc(sizeof(*process));
    process->pid = spawned.pid;
    process->tag = xstrdup(options->tag);
    process->name = xstrdup(options->name);
    process->user = xstrdup(request->user->name);
    process->config = json_incref(options->config);
    process->config_size = process->name ? json_dumpb(process->config, NULL, 0, JSON_COMPACT) : 0;
    process->terminal = request->terminal;
    process->hurried = process->terminal; /* A terminal closes with its shell, whatever jobs are left. */
    process->review = (struct task){.run = review, .data = process};
    process->timer = timer_new(on_timer, process);
    if (options->timeout > 0)
        set_timer(process, options->timeout);
    process->grace = timer_new(on_grace_over, process);
    process->typed = (struct input_write){.on_done = on_typed, .data = process};
    TAILQ_INIT(&process->waiters);
    input_init(&process->input, spawned.fds[0]);
    output_init(&process->output, queue_review, process);
    process->output.history = process->name ? HISTORY_MAX : 0;
    for (size_t i = 0; i < ARRAY_SIZE(process->sources); i++) {
        struct process_source *source = &process->sources[i];
        source->process = process;
        source->kind = process->terminal ? OUTPUT_TERMINAL : i == 0 ? OUTPUT_STDOUT : OUTPUT_STDERR;
        if (spawned.fds[i + 1] >= 0)
            source->watch = watch_new(spawned.fds[i + 1], UV_READABLE, on_source_readable, source);
    }
    TAILQ_INSERT_TAIL(&live, process, link);
    log_event(process, "Process started", "user", json_text(request->user->name));
    *ret = process;
    return 0;
}

/* The one place that waits, for our commands and for orphans alike, so that no exit status goes astray. */
static void reap(void *data, int events)
{
    struct signalfd_siginfo ignored;
    while (read(*(int *)data, &ignored, sizeof(ignored)) > 0)
        continue;

    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        struct process *process = find_in(&live, pid, NULL);
        if (!process || process->exited || WIFSTOPPED(status))
            continue;
        process->exited = true;
        process->status = status;
        process->exited_at = clock_wall();
        if (process->name)
            set_timer(process, CHILDREN_GRACE);
        queue_review(process);
        if (WIFEXITED(status))
            log_event(process, "Process exited", "exit_code", json_sprintf("%d", WEXITSTATUS(status)));
        else
            log_event(process, "Process ended by a signal", "signal", json_sprintf("%d", WTERMSIG(status)));
    }
}

int processes_init(void)
{
    static int fd;
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0)
        return -errno;
    watch_new(fd, UV_READABLE, reap, &fd);
    return 0;
}
