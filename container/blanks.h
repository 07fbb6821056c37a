/* The images that new guests' disks are reflinks of. There is a blank one for each size. For the usual template and
 * size there is also a furnished one, which already has what every claim would write. */
#pragma once

#include "engine/runtime.h"

void blanks_open(const char *path);
void blanks_close(void);

/* Makes the furnished one, unless it is there, in place of any other. `furnish` gets a blank disk. Before any copy. */
int blanks_prepare(const struct guest_spec *spec,
                   int (*furnish)(const struct guest_spec *spec, const char *path, struct error *err),
                   struct error *err);
/* As runtime.h describes make_disk(). */
int blanks_copy(const struct guest_spec *spec, struct error *err);
