/* ext4 images that the host's own kernel mounts. These calls block. */
#pragma once

#include "common/error.h"

/* Makes a sparse, empty and durable one. The path appears only once it is whole. */
int ext4_make(const char *path, int64_t size_mib, struct error *err);
/* Returns a mount that is in no mount table. `flags` ends with NULL, and counts only for a device's first mount. */
int ext4_mount(const char *device, const char *const *flags, unsigned attributes, struct error *err);
/* While on, every write that needs room fails with ENOSPC. `device` is a name such as "loop0". */
int ext4_restrain(int mount, const char *device, bool on, struct error *err);
