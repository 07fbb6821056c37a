/* The tree into which hostile layers are unpacked. The kernel resolves every directory as if the tree were "/", and
 * callers act on one name in such a directory without following it, so nothing leads outside. */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "common/json.h"

struct root_limits {
    int64_t max_mib, max_entries; /* Of all layers together, with what later ones remove. */
};

struct root {
    int fd;
    size_t path_size;
    struct root_limits limits;
    const atomic_bool *cancelled;
    int64_t bytes, entries;
    int64_t room;  /* How much may be written before the disk is asked again. */
    json_t *fresh; /* The set of what the current layer has put there. */

    struct { /* That of the latest entry, since the next one is mostly in the same. */
        int fd;
        char *asked; /* As the archive spells it. */
        char *path;  /* On the host, with no link in it. */
        struct timespec changed;
    } directory;
};

#define ROOT_NONE                    \
    {                                \
        .fd = -1, .directory.fd = -1 \
    }

/* Makes the directory. Its parent must be closed to all but root, since set-uid files will lie there. */
int root_open(struct root *root, const char *path, struct root_limits limits, const atomic_bool *cancelled,
              struct error *err);
void root_close(struct root *root);
#define cleanup_root __attribute__((cleanup(root_close)))

/* Counts towards the limits, beyond which it is -EFBIG. Also notices a cancellation and a full disk. */
int root_spend(struct root *root, int64_t entries, int64_t bytes, struct error *err);

/* Opens a directory that exists, and returns the descriptor or -errno. */
int root_resolve(const struct root *root, const char *directory);
bool root_has(const struct root *root, const char *path);
/* Makes it the current directory, with what is missing of it. It keeps its mtime, whatever is done in it. */
int root_enter(struct root *root, const char *directory, struct error *err);
void root_end_layer(struct root *root);

/* These act in the current directory. */
/* Frees a name for an entry of this layer. Returns 1 if both are directories, and so the old one stays. */
int root_make_room(struct root *root, const char *name, bool for_directory, struct error *err);
/* Removes what lower layers have put at that name, or with NULL at any. */
int root_white_out(struct root *root, const char *name, struct error *err);
