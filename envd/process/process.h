/* The processes that clients started, from their start until nobody can still ask how they ended.
 *
 * One that the host has named is a command of the native API. It keeps a history of its output, waits a while for a
 * reader that was cut off, ends soon after its leader exits, and at its deadline takes its children with it. */
#pragma once

#include "common/json.h"
#include "envd/process/input.h"
#include "envd/process/output.h"
#include "envd/process/spawn.h"

struct process_source {
    struct process *process;
    struct watch *watch;
    enum output_kind kind;
};

struct process_waiter {
    callback *on_exit;
    void *data;
    struct process *process; /* Set while it waits. */
    TAILQ_ENTRY(process_waiter) link;
};

struct process_options {
    json_t *config;         /* In E2B's form. */
    const char *tag, *name; /* Either may be NULL. */
    int64_t timeout;        /* After this, unless it is 0, the process is killed. */
};

struct process {
    pid_t pid;
    char *tag, *name, *user;
    json_t *config; /* As it was requested. */
    bool terminal;
    struct input input;
    struct input_write typed; /* What process_type() has yet to write. */
    struct output output;

    bool exited; /* It has been reaped, and `status` is its wait status. */
    bool ended;  /* Nothing more will be added to `output`. */
    bool timed_out;
    int status;
    int64_t exited_at;

    struct process_source sources[2];
    struct timer *timer; /* The deadline; once it has ended, how long it is remembered. */
    int64_t time_left;   /* To the deadline, while deadlines are held. */
    struct timer *grace; /* How long a reader is awaited. */
    size_t config_size;
    struct task review;
    bool hurried;   /* End at exit, without waiting for children to close the pipes. */
    bool collected; /* A client has seen the end. */
    bool forgotten;
    TAILQ_HEAD(, process_waiter) waiters;
    TAILQ_ENTRY(process) link;
};

TAILQ_HEAD(process_list, process);

/* Starts reaping. Call it before any thread exists. */
int processes_init(void);
/* Those that have not ended, oldest first. */
struct process_list *processes_live(void);

/* The time that a sandbox spends paused does not count towards its commands' timeouts. */
void processes_hold_deadlines(bool hold);

int process_start(const struct spawn_request *request, const struct process_options *options, struct process **ret,
                  struct error *err);
/* By pid, or by tag if that is not NULL. */
struct process *process_find(pid_t pid, const char *tag, bool ended_too);
/* Also among those that have ended. */
struct process *process_find_named(const char *name);
/* False only if no process of that name can have been forgotten. */
bool process_may_have_run(const char *name);

/* SIGKILL takes the whole tree; another signal goes to the process alone. */
void process_signal(struct process *process, int signal);
int process_resize(struct process *process, const struct winsize *size);
/* Queues input that outlasts its sender. Readers get news once all of it is written. */
void process_type(struct process *process, const struct buf *bytes);
void process_mark_collected(struct process *process);
/* Says whether a reader that is gone may want to continue where it was. */
void process_await_reader(struct process *process, bool await);

void process_wait(struct process *process, struct process_waiter *waiter);
void process_wait_cancel(struct process_waiter *waiter);
