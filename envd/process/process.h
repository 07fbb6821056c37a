/* The processes that clients started, from their start until nobody can still ask how they ended. */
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

struct process {
    pid_t pid;
    char *tag;
    json_t *config; /* As it was requested. */
    bool terminal;
    struct input input;
    struct output output;

    bool exited; /* It has been reaped, and `status` is its wait status. */
    bool ended;  /* Nothing more will be added to `output`. */
    int status;

    struct process_source sources[2];
    struct timer *timer; /* The deadline; once it has ended, how long it is remembered. */
    int64_t time_left;   /* To the deadline, while deadlines are held. */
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

/* After `timeout`, unless that is 0, the process is killed and its children are left alone. */
int process_start(const struct spawn_request *request, json_t *config, const char *tag, int64_t timeout,
                  struct process **ret, struct error *err);
/* By pid, or by tag if that is not NULL. */
struct process *process_find(pid_t pid, const char *tag, bool ended_too);

/* SIGKILL takes the whole tree; another signal goes to the process alone. */
void process_signal(struct process *process, int signal);
int process_resize(struct process *process, const struct winsize *size);
void process_mark_collected(struct process *process);

void process_wait(struct process *process, struct process_waiter *waiter);
void process_wait_cancel(struct process_waiter *waiter);
