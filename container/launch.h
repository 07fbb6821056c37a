/* Starts one container. This runs as the host's root in a process that exists for nothing else: it assembles the root
 * filesystem in a throwaway mount namespace, clones the guest's pid 1 (init.h) from there or has CRIU restore it
 * (memory.h), and exits. */
#pragma once

#include <linux/filter.h>

#include "cgroup/cgroup.h"
#include "container/criu.h"

/* In the stage, which is the working directory of the guest's pid 1 when it is born. */
#define STAGE_ROOT "root"
#define STAGE_ENVD "envd"

#define VOLUME_ID_SIZE 64

struct launch_plan {
    const struct cgroups *cgroups;
    const struct criu *criu;
    char *stage;
    struct sock_fprog filter;

    const char *slot, *envd;
    const char *memory; /* NULL to boot. */
    int64_t memory_mib, deadline;
    int template_mount, disk_mount;
    size_t volume_count; /* Those that the memory has. */
    const char (*volume_ids)[VOLUME_ID_SIZE];
    const int *volume_mounts;
    /* Has the server give the guest its link. With `wait`, it returns once that is there. */
    int (*connect)(const struct launch_plan *plan, int pidfd, bool wait, struct error *err);
    int server;
};

/* Returns a pidfd. */
int launch(const struct launch_plan *plan, struct error *err);
