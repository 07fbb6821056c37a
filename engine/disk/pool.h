/* The btrfs pool that holds every sandbox's disk: the data directory if that is btrfs, else an image in it.
 *
 * The image is preallocated, since a sparse one turns read-only when the host's disk fills. It grows in steps, ahead
 * of need, and shrinks only when asked. At every moment it is at least as large as the filesystem in it. These calls
 * block. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/datadir.h"

#define POOL_MIN_MIB 1024

#define POOL_DISKS "disks"
#define POOL_SNAPSHOTS "snapshots"
#define POOL_VOLUMES "volumes"
#define POOL_STAGING "staging"

struct pool {
    char *path;
    char *image;      /* NULL if the data directory is btrfs. */
    int64_t size_max; /* Of the image, or 0. */
    char *accounts;
    int64_t spare; /* What guests could still write at the latest pool_maintain(). */
    int64_t committed_at;
    bool metadata_secured;
    pthread_mutex_t resizing;
};

struct pool_space {
    bool is_image;
    int64_t size, free, host_free;
    int64_t most; /* 0 if there is no limit. */
};

int pool_open(struct pool *pool, const struct datadir *datadir, int64_t size_max, struct error *err);
/* Fails if the pool of that data directory, which need not exist yet, could not keep to the limit. */
int pool_check_limit(const char *data_dir, int64_t size_max, struct error *err);
void pool_close(struct pool *pool);
/* Waits a little for disks that are still being let go. */
int pool_unmount(const struct datadir *datadir, struct error *err);

/* Grows the pool if it is getting full, counting `unwritten` bytes that are on their way. Fails with -ENOSPC if only
 * its reserve is left. One thread at a time. */
int pool_maintain(struct pool *pool, int64_t unwritten, struct error *err);

/* Does not block. */
struct pool_space pool_measure(const struct pool *pool);
/* These two need an image, and may run beside pool_maintain(). Growing to a size that it has already does nothing. */
int pool_grow(struct pool *pool, int64_t size, struct error *err);
/* Leaves as much free as keeps it from growing again at once. It goes in steps, and stops once *cancelled is set. */
int pool_shrink(struct pool *pool, const atomic_bool *cancelled, struct error *err);

char *pool_disk_path(const struct pool *pool, const char *slot);
/* An empty id gives the directory of all snapshots. */
char *pool_snapshot_path(const struct pool *pool, const char *id);
char *pool_volume_path(const struct pool *pool, const char *id);  /* Likewise. */
char *pool_staging_path(const struct pool *pool, const char *id); /* Likewise, of backups. */
char *pool_runtime_path(const struct pool *pool);
/* The slots that have a disk. */
int pool_list_disks(const struct pool *pool, char ***ret, struct error *err);
