/* Where Firecracker's programs are. Blocks. */
#pragma once

#include "common/error.h"

#define RELEASE_VERSION "1.16.1"

/* Returns the absolute path of a directory that holds `firecracker` and `jailer`: the operator's `directory` unless
 * that is NULL or empty, else $ALCOVE_FIRECRACKER, else one in the cache, else one on PATH. If there is none and
 * `obtain` is set, the official release is downloaded into the cache. The error says how to supply one. */
int release_find(const char *directory, const char *cache_dir, bool obtain, char **ret_directory, struct error *err);

struct release_source {
    const char *url, *sha256; /* Of an archive that is laid out as the official one is. */
};

/* The same with another source, for tests. */
int release_find_from(const struct release_source *source, const char *directory, const char *cache_dir, bool obtain,
                      char **ret_directory, struct error *err);
