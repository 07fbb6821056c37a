/* Saves and restores a container's processes, with CRIU. */
#pragma once

#include "container/launch.h"

/* The guest must be frozen, and is frozen again afterwards, whether this succeeds or not. */
int memory_save(const struct criu *criu, const struct cgroups *cgroups, const char *slot, int pidfd,
                const char *directory, int64_t deadline, struct error *err);
/* Waits for a dump that an earlier server started in that slot. */
int memory_await(const struct cgroups *cgroups, const char *slot, int64_t deadline, struct error *err);

/* The last step of a launch, in the stage and in the guest's cgroups. Returns a pidfd. */
int memory_restore(const struct launch_plan *plan, struct error *err);
