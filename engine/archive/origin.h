/* The file that a copy was stored against. It is not in the storage, so nothing but its digest ties it to the copy:
 * it is never used before that has been checked. Past its end it counts as zeroes. */
#pragma once

#include "engine/archive/format.h"

/* For one thread. Set `fd` to -1, and zero the rest. */
struct origin {
    int fd;
    int64_t size;
    struct buf content;
};

/* Finds the file, which must have that digest. `source` may be NULL, which is -ENOMEDIUM. */
int origin_open(struct archive *archive, const struct archive_origin *source, const char *digest, struct origin *origin,
                struct error *err);
void origin_done(struct origin *origin);

/* Replaces origin->content. */
int origin_read(struct origin *origin, int64_t offset, size_t length, struct error *err);
/* Reflinks a range into the same place of `fd`. False if the filesystem would not. */
bool origin_share(const struct origin *origin, int fd, int64_t offset, int64_t length);
