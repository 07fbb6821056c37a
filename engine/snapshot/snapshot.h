/* The snapshots in memory. Each has a copy in the pool, in object storage, or in both. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "engine/archive/archive.h"
#include "engine/store/store.h"

struct engine;
struct journal;

struct snapshot {
    struct stored_snapshot stored; /* First, so that a pointer to its record is a pointer to this. */
    atomic_uint users;             /* Changed on the loop. While it has any, nothing of it is removed. */

    /* Workers hold this to use the manifest and the receipt. The loop goes by the two flags. */
    pthread_mutex_t lock;
    atomic_bool local, archived;
    atomic_bool foreign; /* Its row is another node's, and says nothing of the copy in this pool. */
    /* The stamp of the copy in the pool when this server last knew it whole. While that holds, no file has been written
     * to, and a restore need not read them all twice. */
    _Atomic uint64_t whole_at;

    int64_t used_at, retry_at;
    bool doomed; /* It is being removed. */
    TAILQ_ENTRY(snapshot) link;
};

TAILQ_HEAD(snapshot_list, snapshot);

/* Takes what `stored` holds. It is in no list until it is added. */
struct snapshot *snapshot_new(const struct stored_snapshot *stored);
void snapshot_free(struct snapshot *snapshot);
/* A template takes its tags from the others that have them. */
void snapshot_add(struct engine *engine, struct snapshot *snapshot);

/* For one that the store has had for a while. */
void snapshot_insert(struct engine *engine, struct snapshot *snapshot);
struct snapshot *snapshot_find(const struct engine *engine, const char *id);

struct snapshot *snapshot_hold(struct snapshot *snapshot);
void snapshot_release(struct engine *engine, struct snapshot *snapshot); /* Accepts NULL. */

struct snapshot_origin {
    struct archive_origin source;
    const struct engine *engine;
};

/* What its disk is stored against, or NULL if its runtime has no such thing. The result lives in `room`. */
const struct archive_origin *snapshot_origin(const struct engine *engine, const struct snapshot *snapshot,
                                             struct snapshot_origin *room);

/* Blocks. Makes sure that the pool has a whole copy of a held snapshot, by fetching one if need be. */
int snapshot_make_ready(const struct engine *engine, struct snapshot *snapshot, bool disk_only, struct error *err);

/* upload.c */
/* The latest of a sandbox's that object storage has, or NULL. An upload sends only what that one lacks. */
struct snapshot *snapshot_find_previous(const struct engine *engine, const char *sandbox);
void snapshot_note_upload(struct journal *journal, const struct archive_usage *usage);
/* These three block, and their snapshots must be held. `previous` may be NULL, and so may the first one's. */
char *snapshot_copy_receipt(struct snapshot *snapshot);
/* Only uploads it. */
int snapshot_put(const struct engine *engine, struct snapshot *snapshot, struct snapshot *previous, char **ret_receipt,
                 struct archive_usage *ret_usage, struct error *err);
/* Checks it first, and stores the receipt. */
int snapshot_store(const struct engine *engine, struct snapshot *snapshot, struct snapshot *previous,
                   struct archive_usage *ret_usage, struct error *err);
