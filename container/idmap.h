/* Guests' user and group ids. The range is the same on every host, so that a snapshot can move, and lies above those
 * that systemd and useradd hand out. On disk, files have the guest's own ids. */
#pragma once

#include "common/error.h"

#define GUEST_ID_BASE 0x70000000U
#define GUEST_ID_COUNT 0x0f000000U

/* The kernel charges a user namespace's inotify instances, queued signals and the like to the uid that made it. Each
 * guest gets an owner of its own from here, so that it can use up neither root's allowance nor a neighbour's. */
#define OWNER_ID_BASE (GUEST_ID_BASE + GUEST_ID_COUNT)
#define OWNER_ID_COUNT 0x00f00000U

/* Gives the new user namespace of that process the guests' mapping. */
int idmap_write(pid_t pid, struct error *err);
/* Returns a user namespace with that mapping and no process, for id-mapped mounts. */
int idmap_open(struct error *err);
