/* What the parts of the archive share. */
#pragma once

#include "engine/archive/format.h"
#include "engine/archive/origin.h"

#define HOLE_SIZE ((size_t)KIB(4)) /* Zeroes are told from content in blocks of this size. */

struct archive {
    struct backend *backend;
    char *node;
    struct cipher_key key;
};

/* Reads the index that a receipt pins, and gives `codec` the key that the copy needs. */
int archive_load_index(struct archive *archive, const struct receipt *receipt, struct codec *codec, struct index *index,
                       struct error *err);

/* Replaces what `out` holds with exactly that part of a file. */
int read_range(int fd, int64_t offset, size_t length, struct buf *out, struct error *err);

static inline char *object_name(const char *node, const char *leaf)
{
    return xasprintf("%s/%s", node, leaf);
}

/* Whether the block at `offset`, which may be cut short by `size`, holds only zeroes. */
static inline bool block_is_zero(const char *data, size_t size, size_t offset)
{
    return data[offset] == 0 && memcmp(data + offset, data + offset + 1, MIN(HOLE_SIZE, size - offset) - 1) == 0;
}
