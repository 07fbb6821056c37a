#include "engine/disk/pool.h"

#include <inttypes.h>
#include <libgen.h>
#include <linux/btrfs.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"
#include "common/loopdev.h"
#include "engine/id.h"

#include <linux/fs.h> /* After sys/mount.h, or the two clash. */

#define GROWTH_STEP GIB(4)
#define GROWTH_MIN MIB(256)
#define GROW_BELOW GIB(3)
#define SHRINK_STEP GIB(1)
#define SHRINK_LEAVES (GROW_BELOW + MIB(512))
#define RESERVE MIB(512)    /* Of the pool, kept from guests. */
#define HOST_RESERVE GIB(1) /* Of the host's filesystem, kept from the pool. */
#define METADATA_MIN MIB(32)
#define COMMIT_INTERVAL SECONDS(1) /* While it is full. */
#define UNMOUNT_TIMEOUT SECONDS(10)

#define RUNTIME "runtime"

static int64_t free_bytes(const char *path)
{
    struct statfs st;
    return statfs(path, &st) < 0 ? 0 : (int64_t)(st.f_bavail * (uint64_t)st.f_bsize);
}

static bool is_btrfs(const char *path)
{
    struct statfs st;
    return statfs(path, &st) == 0 && st.f_type == BTRFS_SUPER_MAGIC;
}

static bool is_mount_point(const char *path)
{
    struct statx st;
    return statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &st) == 0 && (st.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* How much an image of that size may grow by now. */
static int64_t next_step(const struct pool *pool, const char *host_path, int64_t size)
{
    int64_t step = MIN(MAX(GROWTH_STEP, size / 8), free_bytes(host_path) - HOST_RESERVE);
    if (pool->size_max > 0)
        step = MIN(step, pool->size_max - size);
    return step - step % MIB(1);
}

static int allocate(const char *path, int flags, int64_t size, struct error *err)
{
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
    if (fd < 0 || fallocate(fd, 0, 0, size) < 0 || fsync(fd) < 0)
        return error_set(err, errno, "allocate %" PRId64 " MiB for %s", size >> 20, path);
    return 0;
}

static int make_image(const struct pool *pool, const struct datadir *datadir, struct error *err)
{
    int64_t size = next_step(pool, datadir->path, 0);
    if (size < MIB(POOL_MIN_MIB))
        return error_say(err, ENOSPC, "%s needs %d MiB free: make room, or choose another data directory",
                         datadir->path, (int)((MIB(POOL_MIN_MIB) + HOST_RESERVE) >> 20));

    cleanup_free char *temporary = xasprintf("%s.new", pool->image);
    int r = allocate(temporary, O_CREAT | O_TRUNC, size, err);
    if (r >= 0)
        r = command_run((const char *[]){"mkfs.btrfs", "--quiet", "--nodiscard", "--sectorsize=4096",
                                         "--metadata=single", "--label=alcove", temporary, NULL},
                        err);
    if (r >= 0)
        r = file_commit(temporary, pool->image, err);
    if (r < 0)
        unlink(temporary);
    return r;
}

static int mount_image(const struct pool *pool, const struct datadir *datadir, struct error *err)
{
    int r = access(pool->image, F_OK) == 0 ? 0 : make_image(pool, datadir, err);
    if (r < 0 || is_mount_point(pool->path))
        return r;

    /* Running sandboxes keep the filesystem alive even when its mount has gone with an earlier server's namespace. */
    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    r = loopdev_find_or_attach(pool->image, false, &loop, err);
    if (r < 0)
        return r;
    /* A discard would punch a hole in the image. */
    if (mount(loop.path, pool->path, "btrfs", MS_NOATIME | MS_NODEV | MS_NOSUID, "nodiscard") < 0)
        return error_set(err, errno, "mount %s", pool->image);
    return 0;
}

/* Files made in here are overwritten in place, unless shared. Copy-on-write would shred a disk image. */
static int make_image_directory(const struct pool *pool, const char *name, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", pool->path, name);
    int r = dir_make(path, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    cleanup_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, FS_IOC_SETFLAGS, &(int){FS_NOCOW_FL}) < 0)
        return error_set(err, errno, "turn copy-on-write off for %s", path);
    return 0;
}

/* Where sysfs has the filesystem's accounts. */
static int find_accounts(struct pool *pool, struct error *err)
{
    struct btrfs_ioctl_fs_info_args info = {0};
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || ioctl(root, BTRFS_IOC_FS_INFO, &info) < 0)
        return error_set(err, errno, "identify %s", pool->path);
    char hex[ID_SIZE], uuid[UUID_SIZE];
    hex_encode(hex, info.fsid, sizeof(info.fsid));
    pool->accounts = xasprintf("/sys/fs/btrfs/%s/allocation", id_format_uuid(hex, uuid));
    return 0;
}

/* 0 if it is not known. */
static int64_t allocation(const struct pool *pool, const char *account)
{
    cleanup_free char *path = xasprintf("%s/%s", pool->accounts, account);
    int64_t bytes = 0;
    file_read_number(AT_FDCWD, path, "", &bytes);
    return bytes;
}

/* statfs() takes up to a commit interval, 30 s, to count what has been written. */
static int64_t room(const struct pool *pool, int64_t unwritten)
{
    int64_t uncounted = allocation(pool, "data/bytes_reserved");
    return free_bytes(pool->path) - uncounted - unwritten;
}

/* It takes as long to count what has been freed. */
static void hasten_commit(struct pool *pool)
{
    if (clock_monotonic() < pool->committed_at + COMMIT_INTERVAL)
        return;
    pool->committed_at = clock_monotonic();
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    ioctl(root, BTRFS_IOC_START_SYNC, NULL);
}

/* btrfs sets space aside for data or for metadata as each needs it, and begins with 8 MiB for metadata. Were data to
 * take all the rest, not even a directory could be made, however much is free. So before a pool that cannot grow fills
 * up, a balance moves its metadata to a chunk of the full size. */
static void secure_metadata(struct pool *pool)
{
    if (!pool->image || pool->metadata_secured)
        return;
    pool->metadata_secured = true;
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (allocation(pool, "metadata/total_bytes") < METADATA_MIN &&
        ioctl(root, BTRFS_IOC_BALANCE_V2, &(struct btrfs_ioctl_balance_args){.flags = BTRFS_BALANCE_METADATA}) < 0)
        log_warn("cannot set space aside for the pool's metadata: %s", strerror(errno));
}

int pool_check_limit(const char *data_dir, int64_t size_max, struct error *err)
{
    cleanup_free char *image = xasprintf("%s/" DATA_POOL_IMAGE, data_dir), *copy = xstrdup(data_dir);
    char *existing = copy;
    while (access(existing, F_OK) < 0 && strlen(existing) > 1)
        existing = dirname(existing);
    if (size_max > 0 && is_btrfs(existing) && access(image, F_OK) < 0)
        return error_say(err, EINVAL, "the pool's size cannot be limited: %s is on btrfs, and is the pool itself",
                         data_dir);
    return 0;
}

int pool_open(struct pool *pool, const struct datadir *datadir, int64_t size_max, struct error *err)
{
    *pool = (struct pool){.path = datadir_path(datadir, DATA_POOL),
                          .image = datadir_path(datadir, DATA_POOL_IMAGE),
                          .size_max = size_max,
                          .resizing = PTHREAD_MUTEX_INITIALIZER};
    if (is_btrfs(datadir->path) && access(pool->image, F_OK) < 0)
        free(TAKE(pool->image));

    int r = pool_check_limit(datadir->path, size_max, err);
    if (r >= 0)
        r = dir_make(pool->path, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && pool->image)
        r = mount_image(pool, datadir, err);
    if (r >= 0)
        r = find_accounts(pool, err);
    if (r >= 0 && size_max > 0)
        secure_metadata(pool);
    if (r >= 0 && chmod(pool->path, 0700) < 0)
        r = error_set(err, errno, "protect %s", pool->path);
    if (r >= 0)
        r = make_image_directory(pool, POOL_DISKS, err);
    if (r >= 0)
        r = make_image_directory(pool, POOL_SNAPSHOTS, err);
    if (r >= 0)
        r = make_image_directory(pool, POOL_VOLUMES, err);
    if (r >= 0)
        r = make_image_directory(pool, POOL_STAGING, err);
    return r < 0 ? r : make_image_directory(pool, RUNTIME, err);
}

void pool_close(struct pool *pool)
{
    free(TAKE(pool->path));
    free(TAKE(pool->image));
    free(TAKE(pool->accounts));
}

int pool_unmount(const struct datadir *datadir, struct error *err)
{
    cleanup_free char *path = datadir_path(datadir, DATA_POOL);
    for (int64_t deadline = clock_monotonic() + UNMOUNT_TIMEOUT; is_mount_point(path);) {
        if (umount2(path, UMOUNT_NOFOLLOW) == 0)
            continue;
        if (errno != EBUSY || clock_left(deadline) == 0)
            return error_set(err, errno, "unmount %s", path);
        clock_sleep(5);
    }
    return 0;
}

/* Going by the filesystem, not the image, finishes a resize that was cut short. */
static int64_t filesystem_size(const struct pool *pool)
{
    struct statfs st;
    return statfs(pool->path, &st) < 0 ? 0 : (int64_t)(st.f_blocks * (uint64_t)st.f_bsize);
}

static int resize_device(const struct pool *pool, struct error *err)
{
    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    int r = loopdev_find(pool->image, &loop, err);
    return r >= 0 && ioctl(loop.fd, LOOP_SET_CAPACITY) < 0 ? error_set(err, errno, "resize %s", loop.path) : r;
}

/* btrfs moves what lies beyond a new end. The sync keeps any older state, which had it there, from coming back. */
static int resize_filesystem(const struct pool *pool, int64_t size, struct error *err)
{
    struct btrfs_ioctl_vol_args arguments = {0};
    snprintf(arguments.name, sizeof(arguments.name), "%" PRId64, size);
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || ioctl(root, BTRFS_IOC_RESIZE, &arguments) < 0 || syncfs(root) < 0)
        return error_set(err, errno, "resize %s", pool->path);
    return 0;
}

static int grow_to(const struct pool *pool, int64_t size, struct error *err)
{
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = allocate(pool->image, 0, size, err);
    if (r >= 0)
        r = resize_device(pool, err);
    if (r < 0)
        return r;
    if (root < 0 || ioctl(root, BTRFS_IOC_RESIZE, &(struct btrfs_ioctl_vol_args){.name = "max"}) < 0)
        return error_set(err, errno, "resize %s", pool->path);
    log_info("the pool has grown to %" PRId64 " MiB", size >> 20);
    return 0;
}

int pool_grow(struct pool *pool, int64_t size, struct error *err)
{
    pthread_mutex_lock(&pool->resizing);
    int64_t now = filesystem_size(pool), within_reach = MAX(free_bytes(pool->image) - HOST_RESERVE, 0);
    int r = 0;
    if (size < now)
        r = error_say(err, EINVAL, "the pool has %" PRId64 " MiB already: give the whole size that it is to have",
                      now >> 20);
    else if (size > now && pool->size_max > 0 && size > pool->size_max)
        r = error_say(err, EINVAL, "host.max_pool_mib allows only %" PRId64 " MiB", pool->size_max >> 20);
    else if (size - now > within_reach)
        r = error_say(err, ENOSPC, "the host has room for a pool of only %" PRId64 " MiB", (now + within_reach) >> 20);
    else if (size > now)
        r = grow_to(pool, size, err);
    pthread_mutex_unlock(&pool->resizing);
    return r;
}

static int trim_image(const struct pool *pool, int64_t size, struct error *err)
{
    cleanup_close int fd = open(pool->image, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || ftruncate(fd, size) < 0 || fsync(fd) < 0)
        return error_set(err, errno, "shorten %s", pool->image);
    return resize_device(pool, err);
}

/* Returns 1 if it has taken a step. With none to take, it still cuts off what an earlier try left of the image. */
static int shrink_once(const struct pool *pool, struct error *err)
{
    int64_t size = filesystem_size(pool);
    if (size == 0)
        return error_set(err, errno, "%s", pool->path);
    int64_t step = MIN(MIN(SHRINK_STEP, size - GROWTH_STEP), room(pool, 0) - SHRINK_LEAVES);
    step = step < GROWTH_MIN ? 0 : step - step % MIB(1);
    int r = resize_filesystem(pool, size - step, err);
    if (r >= 0)
        r = trim_image(pool, size - step, err);
    return r < 0 ? r : step > 0;
}

int pool_shrink(struct pool *pool, const atomic_bool *cancelled, struct error *err)
{
    /* Only then does what was deleted count as free. */
    cleanup_close int root = open(pool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = root < 0 || syncfs(root) < 0 ? error_set(err, errno, "sync %s", pool->path) : 1;
    while (r > 0 && !*cancelled) {
        pthread_mutex_lock(&pool->resizing);
        r = shrink_once(pool, err);
        pthread_mutex_unlock(&pool->resizing);
    }
    log_info("after shrinking, the pool has %" PRId64 " MiB", filesystem_size(pool) >> 20);
    return r > 0 ? error_say(err, ESHUTDOWN, "the server is stopping") : r;
}

struct pool_space pool_measure(const struct pool *pool)
{
    return (struct pool_space){pool->image != NULL, filesystem_size(pool), MAX(room(pool, 0), 0),
                               free_bytes(pool->image ?: pool->path), pool->size_max};
}

static int grow_by_a_step(const struct pool *pool, struct error *err)
{
    int64_t size = filesystem_size(pool);
    if (size == 0)
        return error_set(err, errno, "%s", pool->path);
    int64_t step = next_step(pool, pool->image, size);
    return step < GROWTH_MIN ? 0 : grow_to(pool, size + step, err);
}

int pool_maintain(struct pool *pool, int64_t unwritten, struct error *err)
{
    int64_t left = room(pool, unwritten);
    int r = 0;
    /* To wait for the operator's resize would leave the pool unwatched. */
    if (left < GROW_BELOW && pool->image && pthread_mutex_trylock(&pool->resizing) == 0) {
        r = grow_by_a_step(pool, err);
        left = room(pool, unwritten);
        if (left < GROW_BELOW)
            secure_metadata(pool);
        pthread_mutex_unlock(&pool->resizing);
    }
    pool->spare = left - RESERVE;
    if (left >= RESERVE)
        return 0;
    hasten_commit(pool);
    if (r < 0)
        return error_wrap(err, -ENOSPC, "the disk pool is full and cannot grow");
    return error_say(err, ENOSPC, "the disk pool is full and cannot grow");
}

char *pool_disk_path(const struct pool *pool, const char *slot)
{
    return xasprintf("%s/" POOL_DISKS "/%s", pool->path, slot);
}

char *pool_snapshot_path(const struct pool *pool, const char *id)
{
    return xasprintf("%s/" POOL_SNAPSHOTS "/%s", pool->path, id);
}

char *pool_volume_path(const struct pool *pool, const char *id)
{
    return xasprintf("%s/" POOL_VOLUMES "/%s", pool->path, id);
}

char *pool_staging_path(const struct pool *pool, const char *id)
{
    return xasprintf("%s/" POOL_STAGING "/%s", pool->path, id);
}

char *pool_runtime_path(const struct pool *pool)
{
    return xasprintf("%s/" RUNTIME, pool->path);
}

int pool_list_disks(const struct pool *pool, char ***ret, struct error *err)
{
    cleanup_free char *path = pool_disk_path(pool, "");
    return dir_list(AT_FDCWD, path, ret, err);
}
