/* A volume is a sparse ext4 image in the pool, whose size is its limit. Only the host's kernel ever mounts it, so its
 * structure can be trusted, though not its content. The mounts are in no mount table: a filesystem and its loop device
 * last for as long as this process or a guest has something open there. These calls block; any thread may make them. */
#pragma once

#include "engine/disk/pool.h"
#include "engine/runtime.h"

int volume_image_make(const struct pool *pool, const char *id, int64_t size_mib, struct error *err);
/* A missing one is no error. */
int volume_image_remove(const struct pool *pool, const char *id, struct error *err);

/* Returns its root directory, on a mount where no device can be opened and no program run. `ret_device` may be NULL. */
int volume_image_open(const struct pool *pool, const char *id, char ret_device[VOLUME_DEVICE_SIZE], struct error *err);

/* Gets all that was written into the image, if it is mounted. This does not count as opening it. */
int volume_image_sync(const char *id, struct error *err);
/* Lets go of those that have not been opened for that long, except `wanted`. */
void volume_images_release(char *const *wanted, int64_t idle);
/* While on, all volumes read as full. */
void volume_images_restrain(bool on);
/* Whether any is mounted. Does not block. */
bool volume_images_mounted(void);
