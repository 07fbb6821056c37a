/* Loop devices, with direct I/O so that nothing is cached twice. A device detaches itself once the last descriptor
 * and the last mount of it have gone. Safe on any thread. */
#pragma once

#include "common/error.h"

struct loopdev {
    int fd;
    char path[24]; /* "/dev/loopN" */
};

#define LOOPDEV_NONE ((struct loopdev){.fd = -1})

/* For an image that is surely not attached. Two devices on one writable image would destroy it. */
int loopdev_attach(const char *image, bool read_only, struct loopdev *ret, struct error *err);
/* Finds the device that an image is attached to, or fails with -ENODEV. */
int loopdev_find(const char *image, struct loopdev *ret, struct error *err);
int loopdev_find_or_attach(const char *image, bool read_only, struct loopdev *ret, struct error *err);

/* Likewise for a writable image that others attach and let go of at any time, provided that they all use this. */
int loopdev_share(const char *image, struct loopdev *ret, struct error *err);
void loopdev_close(struct loopdev *loop);
#define cleanup_loopdev __attribute__((cleanup(loopdev_close)))
