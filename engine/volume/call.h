/* One client's request for a volume's content. It is carried out in steps, each on a worker, and during one the call is
 * not the caller's to touch. Only a read and a write have more than one. A change is synced before its last step ends.
 * Loop thread only. */
#pragma once

#include <sys/stat.h>

#include "common/loop.h"
#include "engine/volume/volume.h"

#define VOLUME_DEPTH_MAX 100

enum volume_verb {
    VOLUME_STAT,
    VOLUME_LIST,
    VOLUME_MAKE_DIR,
    VOLUME_CHANGE,
    VOLUME_REMOVE,
    VOLUME_READ,
    VOLUME_WRITE
};

struct volume_request {
    enum volume_verb verb;
    const char *path;       /* From the volume's root, whether or not it begins with a slash. */
    int64_t uid, gid, mode; /* -1: as it is, or the default for something new. */
    int64_t depth;          /* Of a list. */
    bool force;             /* Make missing parents, and accept a directory that is there. */
    bool replace;           /* Of a write. */
};

struct volume_entry {
    char *path, *target; /* The latter of a symbolic link. */
    struct stat st;
};

struct volume_call {
    struct volume_request request;
    /* A read adds the next piece, and sets `last`. A write takes all that is here, and ends if `last` is set. */
    struct buf data;
    bool last;
    /* What was listed. Else, except after a removal, the one that the path names. */
    struct volume_entry *entries;
    size_t entry_count;
    /* ENOENT: no such path, or no such volume any more. EEXIST. ENOSPC: the volume is full. EINVAL: the request does
     * not fit what is there. EBUSY: a guest got in the way. No step may follow one that failed. */
    struct error error;
    bool busy; /* A step is under way. */

    /* The engine's. */
    struct engine *engine;
    char volume[ID_SIZE], *path;
    int root, parent, file;
    int64_t position; /* In the file; or for a list, how much memory it has taken. */
    callback *on_step;
    void *owner;
    LIST_ENTRY(volume_call) link;
};

/* `on_step` is called after each step. */
struct volume_call *volume_call_new(struct engine *engine, const char *volume, const struct volume_request *request,
                                    callback *on_step, void *owner);
void volume_call_step(struct volume_call *call);
/* At any time. A write that has not ended leaves no file. */
void volume_call_free(struct volume_call *call);
