#include "envd/process/process.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "envd/events.h"
#include "envd/process/tree.h"

#define PIECE_MAX KIB(32)
/* A pipe can be made to hold this much, and a child that keeps writing must not keep us reading for ever. */
#define FINAL_PIECES_MAX (MIB(1) / PIECE_MAX)

#define REMEMBER_COLLECTED SECONDS(30)
#define REMEMBER_UNCOLLECTED SECONDS(3600)
#define REMEMBERED_MAX 256
#define REMEMBERED_OUTPUT_MAX ((size_t)MIB(8))

static struct process_list live = TAILQ_HEAD_INITIALIZER(live);
static struct process_list ended = TAILQ_HEAD_INITIALIZER(ended);

struct process_list *processes_live(void)
{
    return &live;
}

void processes_hold_deadlines(bool hold)
{
    struct process *process;
    TAILQ_FOREACH(process, &live, link) {
        int64_t left = MAX(process->time_left, timer_left(process->timer));
        process->time_left = hold ? left : 0;
        if (hold)
            timer_stop(process->timer);
        else if (left > 0)
            timer_start(process->timer, left);
    }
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

static void log_event(const struct process *process, const char *message, const char *key, json_t *value)
{
    events_log(LEVEL_INFO, message, json_pack("{s:o, s:o}", "pid", json_sprintf("%d", process->pid), key, value));
}

static void forget(struct process *process)
{
    if (process->forgotten)
        return;
    process->forgotten = true;
    TAILQ_REMOVE(&ended, process, link);
    task_queue(&process->review);
}

/* Forgets the oldest, but first those whose end a client has seen. */
static void limit_remembered(void)
{
    size_t count = 0, output = 0;
    struct process *process;
    TAILQ_FOREACH(process, &ended, link) {
        count++;
        output += process->output.records.size;
    }
    for (int uncollected_too = 0; uncollected_too <= 1; uncollected_too++) {
        struct process *next = TAILQ_FIRST(&ended);
        while ((process = next) && (count > REMEMBERED_MAX || output > REMEMBERED_OUTPUT_MAX)) {
            next = TAILQ_NEXT(process, link);
            if (!process->collected && !uncollected_too)
                continue;
            count--;
            output -= process->output.records.size;
            forget(process);
        }
    }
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
    if (size > 0 && !process->ended)
        output_append(&process->output, source->kind, piece, (size_t)size);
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
    timer_start(process->timer, REMEMBER_UNCOLLECTED);
    limit_remembered();
    output_notify(&process->output);
}

static void process_free(struct process *process)
{
    task_cancel(&process->review);
    timer_free(process->timer);
    output_done(&process->output);
    json_decref(process->config);
    free(process->tag);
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
    if (!process->exited)
        kill(process->pid, SIGKILL);
    hurry(process);
}

void process_mark_collected(struct process *process)
{
    if (!process->collected)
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

int process_start(const struct spawn_request *request, json_t *config, const char *tag, int64_t timeout,
                  struct process **ret, struct error *err)
{
    struct spawned spawned;
    int r = spawn(request, &spawned, err);
    if (r < 0)
        return r;

    struct process *process = xzalloc(sizeof(*process));
    process->pid = spawned.pid;
    process->tag = xstrdup(tag);
    process->config = json_incref(config);
    process->terminal = request->terminal;
    process->hurried = process->terminal; /* A terminal closes with its shell, whatever jobs are left. */
    process->review = (struct task){.run = review, .data = process};
    process->timer = timer_new(on_timer, process);
    if (timeout > 0)
        timer_start(process->timer, timeout);
    TAILQ_INIT(&process->waiters);
    input_init(&process->input, spawned.fds[0]);
    output_init(&process->output, queue_review, process);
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
