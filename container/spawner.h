/* The helper process that starts containers: a small program with one thread (main.c), which forks for each request.
 * If it dies, the next request starts another. */
#pragma once

#include "cgroup/cgroup.h"
#include "container/criu.h"

/* `criu` must outlive it.
 * `stage` is an empty directory to mount on, which only the children ever see filled. */
int spawner_open(const struct cgroups *cgroups, const struct criu *criu, const char *stage, struct error *err);
void spawner_close(void);

/* Takes neither mount. Returns a pidfd of the guest's pid 1, which is envd by then. Safe on any thread. */
int spawner_spawn(const struct guest_spec *spec, int template_mount, int disk_mount, struct error *err);
