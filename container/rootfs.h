#pragma once

#include "container/launch.h"

/* On the /dev tmpfs, so that no image needs a place for it. */
#define GUEST_OWN_DIR "/dev/.alcove"
#define GUEST_ENVD GUEST_OWN_DIR "/envd"

/* Furnishes the staged root with /proc, /dev and /sys, and makes it the only filesystem in sight. */
int rootfs_enter(const struct launch_plan *plan, struct error *err);

/* All that a guest has mounted from the host: a strv of sources and paths in turn. CRIU must be told of each. */
char **rootfs_outside_mounts(const struct cgroups *cgroups, const char *slot, const char *envd);
