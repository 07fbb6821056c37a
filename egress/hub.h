/* The hub: a network namespace with no way out, in which every guest's link ends. A bind mount pins it, so it outlives
 * the server. Every address but a guest's is local there. Blocks. Any thread. */
#pragma once

#include "common/error.h"

/* Returns a descriptor of the hub that is pinned at that path; -ENOENT if there is none and `create` is false. */
int hub_open(const char *path, bool create, struct error *err);
int hub_unpin(const char *path, struct error *err);

/* Gives the guest in that namespace its "eth0", unless it has it. Returns the number of the link, which is never used
 * again. A link needs no removal: the kernel takes it away, in the background, with the guest's namespace. */
int hub_link(int hub, const char *slot, int namespace, struct error *err);
/* Returns the number of the slot's link, and how many bytes the guest has sent and received on it. */
int hub_count(int hub, const char *slot, int64_t *ret_sent, int64_t *ret_received, struct error *err);
