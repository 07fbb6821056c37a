/* Finds a CRIU that works, and runs it. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

/* Each run has a tmpfs of its own here, in a mount namespace of its own. */
#define CRIU_SCRATCH "/run"

struct criu {
    char **command;
    struct buf features; /* What CRIU learnt of the kernel. Finding out again would take most of a small dump's time. */
};

/* `setting` is "auto", "none" or a path. Releases exist that pass "criu check" and fail every dump, so only a real dump
 * counts. The verdict is cached until the next boot. */
int criu_find(struct criu *criu, const char *setting, const char *cache_dir, bool obtain, struct error *err);
void criu_done(struct criu *criu);

struct criu_run {
    char **argv;
    int pidfd, log;
};

/* Starts `argv` with the options that every dump and restore has. */
struct criu_run criu_begin(const struct criu *criu, const char *action, const char *images);
void criu_add(struct criu_run *run, const char *argument);
void criu_run_done(struct criu_run *run);
#define cleanup_criu_run __attribute__((cleanup(criu_run_done)))

/* For a child: gives it its own CRIU_SCRATCH. */
int criu_enter_scratch(void);

/* `in_child`, which may be NULL, runs before exec and returns a negative errno on failure. CRIU is not tied to our
 * life: killed in the middle of a dump, it would leave the processes broken. */
int criu_start(const struct criu *criu, struct criu_run *run, int (*in_child)(void *data), void *data,
               struct error *err);
/* On failure, the error has CRIU's own first complaint. */
int criu_wait(struct criu_run *run, int64_t deadline, struct error *err);
