/* Guests' cgroups: <hierarchy>/<server>/<slot>. They hang off the root, not off the server's own cgroup, so that
 * stopping the service leaves them alone. Either every controller is on v2, or each is on a v1 hierarchy. */
#pragma once

#include <sched.h>

#include "engine/runtime.h"

enum controller {
    CGROUP_MEMORY,
    CGROUP_PIDS,
    CGROUP_CPUSET,
    CGROUP_CPU,
    CGROUP_CPUACCT,
    CGROUP_FREEZER,
    CGROUP_COUNT
};

extern const char *const controller_names[CGROUP_COUNT];

struct cgroups {
    bool v2;
    char *server;
    char *mounts[CGROUP_COUNT]; /* Controllers may share one. */
    cpu_set_t cpus;             /* Those that guests may have. */
};

/* Changes nothing. Call cgroups_done() even if it fails. */
int cgroups_find(struct cgroups *cgroups, const char *server, struct error *err);
void cgroups_done(struct cgroups *cgroups);

/* An empty slot means the server's parent group. */
char *cgroups_path(const struct cgroups *cgroups, enum controller controller, const char *slot);

int cgroups_make_parent(const struct cgroups *cgroups, int64_t memory_max, struct error *err);
int cgroups_make(const struct cgroups *cgroups, const char *slot, const struct resources *resources, struct error *err);
/* -EBUSY while it has processes or children. */
int cgroups_remove(const struct cgroups *cgroups, const char *slot, struct error *err);
int cgroups_list(const struct cgroups *cgroups, char ***ret_slots, struct error *err);

/* As runtime.h describes resize(). */
int cgroups_resize(const struct cgroups *cgroups, const char *slot, const struct resources *size, struct error *err);
/* Limits its time to that of so many CPUs, and leaves it those that it has. */
int cgroups_set_quota(const struct cgroups *cgroups, const char *slot, int64_t cpus, struct error *err);
int cgroups_measure(const struct cgroups *cgroups, const char *slot, struct usage *ret, struct error *err);
/* How many bytes the slot has written that are not on its disk yet. */
int64_t cgroups_dirty(const struct cgroups *cgroups, const char *slot);

int cgroups_freeze(const struct cgroups *cgroups, const char *slot, bool on, int64_t deadline, struct error *err);

/* Moves the calling process, which must have one thread. On v2 that is slow: clone into the group where you can. */
int cgroups_join(const struct cgroups *cgroups, const char *slot, struct error *err);
/* For a child that can only make system calls: on v2, the group to clone into; on v1, the files to write "0" to. The
 * caller closes those that are not -1, also on failure. */
int cgroups_open_entry(const struct cgroups *cgroups, const char *slot, int *ret_group,
                       int ret_tasks[static CGROUP_COUNT], struct error *err);
/* Returns a pidfd of the slot's pid 1, proven to be in that slot's cgroup; or -ESRCH. */
int cgroups_find_init(const struct cgroups *cgroups, const char *slot, struct error *err);
/* Kills each process that is proven to be in the slot's cgroup, and removes that. */
int cgroups_end(const struct cgroups *cgroups, const char *slot, int64_t deadline, struct error *err);
/* The same for every slot of a server, and then its parent group. */
int cgroups_purge(const char *server, struct error *err);
/* As runtime.h describes them. */
int cgroups_find_brake(const char *server, struct brake *ret, struct error *err);
void cgroups_doom(const char *server, const char *slot);
