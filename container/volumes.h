/* A container's volumes are id-mapped mounts of their filesystems. A guest can make no mount, so the host adds them to
 * one that runs already, whether it booted or came from a template's memory. To CRIU they are external. */
#pragma once

#include "container/criu.h"
#include "engine/runtime.h"

/* Mounts those that the guest's memory does not have. */
int volumes_attach(const struct guest_spec *spec, int pidfd, struct error *err);

/* Declares the volumes of a frozen guest to a dump, and gives the paths that they have now. */
int volumes_declare(struct criu_run *run, pid_t pid, char ***ret_paths, struct error *err);
/* For a launcher in its stage: offers a mount to a restore. */
int volumes_offer(struct criu_run *run, const char *id, int mount, struct error *err);
/* Whether a restore into that slot is stuck on a file lock that somebody else has by now. */
bool volumes_block_restore(const char *slot);
