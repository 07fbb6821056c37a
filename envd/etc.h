/* Reads and writes the guest's configuration files, in whose place its root may have put anything at all. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"

/* Appends a small regular file to `out`, and follows no link to it. Only -ENOENT means that nothing is there. */
int etc_read(const char *path, struct buf *out);
/* Puts a new file in the place of whatever is there, and makes missing directories. A failure leaves the old one. */
int etc_write(const char *path, mode_t mode, const struct buf *content);
