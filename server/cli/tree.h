/* A file or a directory as a tar stream, whose first entry is the thing itself. */
#pragma once

#include <archive.h>

#include "common/error.h"
#include "server/cli/progress.h"

DEFINE_CLEANUP(struct archive *, archive_free)

/* The bytes in its files. */
int tree_measure(const char *path, int64_t *ret, struct error *err);
/* Under that name; with "." only what is in it. A link is followed only if it is the path itself. */
int tree_pack(const char *path, const char *name, struct archive *out, struct progress *progress, struct error *err);

/* Makes it `name` in the directory, or with "." merges it into that. The stream is hostile: nothing is written outside,
 * no link is followed, and no link is made that leads out. A file appears whole or not at all. */
int tree_unpack(struct archive *in, int dir, const char *name, struct progress *progress, struct error *err);

/* Warns that an entry is not copied. */
void tree_leave_out(struct progress *progress, const char *path, const char *why);
