/* The two ext4 images under a guest's overlay: its template below, shared and read-only, and its own disk above.
 * Both are id-mapped mounts that belong to no mount table, so the host's never grows and nothing is left to unmount. */
#pragma once

#include "common/error.h"

int layers_open(struct error *err);
void layers_close(void);

/* Returns a new mount. All mounts of one image, also other servers', share a page cache. */
int template_mount(const char *image, struct error *err);
/* Lets go of the images whose names begin so. */
void template_forget(const char *name);

/* Likewise, of a volume that the engine has mounted. Nothing on it is set-uid. */
int volume_mount(const char *device, struct error *err);

struct disk {
    int mount;
    char device[16]; /* "loopN" */
};

int disk_attach(struct disk *disk, const char *path, struct error *err);
/* For a disk that a running guest has mounted. */
int disk_reopen(struct disk *disk, const char *path, struct error *err);
/* Waits until the kernel has unmounted it, and writes no more. */
int disk_await_release(const char *path, int64_t deadline, struct error *err);
int disk_restrain(const struct disk *disk, bool on, struct error *err);
int disk_flush(const struct disk *disk, struct error *err);
/* From now on nothing more is written to it. */
void disk_cut_off(const struct disk *disk);
