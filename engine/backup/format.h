/* The file of a backup. Add to it, and change nothing.
 *
 *     "alcove backup 1\n"
 *     blocks     Each is at most 1 MiB of some file. None is there twice, so what disks share takes room once.
 *     manifest   JSON
 *     trailer    The manifest's offset in 20 digits, a space, its SHA-256 and a newline
 *
 * The manifest has "layout" and "database", the versions of the data; "created_at"; "blocks", an array of [size,
 * SHA-256] in their order; and "entries", parents first. An entry has its "path" in the data directory and its "mode".
 * A file also has its "size", its "mtime" in nanoseconds, and "pieces", an array of [offset, number of a block]. What
 * no piece covers is a hole. */
#pragma once

#include "common/json.h"
#include "engine/backup/bundle.h"
#include "engine/id.h"

#define BUNDLE_MAGIC "alcove backup "
#define BUNDLE_VERSION "1"
#define BUNDLE_HEADER BUNDLE_MAGIC BUNDLE_VERSION "\n"
#define OFFSET_DIGITS 20
#define TRAILER_SIZE (OFFSET_DIGITS + 1 + DIGEST_SIZE)
#define BLOCK_MAX MIB(1)
#define NANOSECONDS 1000000000

struct block {
    int64_t offset, size; /* In the backup. */
};

/* A backup that has been verified. */
struct bundle_reader {
    int fd;
    json_t *manifest;
    struct block *blocks;
    size_t block_count;
};

int reader_open(struct bundle_reader *reader, const char *path, struct bundle_watcher watcher, struct error *err);
void reader_close(struct bundle_reader *reader);
#define cleanup_reader __attribute__((cleanup(reader_close)))

static inline int64_t number_in(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}
