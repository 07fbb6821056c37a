#include "engine/volume/image.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mount.h>
#include <sys/queue.h>

#include "common/clock.h"
#include "common/ext4.h"
#include "common/file.h"
#include "common/log.h"
#include "common/loopdev.h"

struct mounted {
    char id[ID_SIZE], device[VOLUME_DEVICE_SIZE];
    int mount;
    int64_t opened_at;
    LIST_ENTRY(mounted) link;
};

LIST_HEAD(mounted_list, mounted);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mounted_list all;
static atomic_size_t count;
static atomic_bool restrained;

/* A new image reads as zeroes, so nothing needs initialising. Discards give deleted files' blocks back to the pool. */
static const char *const flags[] = {"noinit_itable", "no_prefetch_block_bitmaps", "discard", NULL};

static void restrain(const struct mounted *mounted)
{
    struct error err;
    if (ext4_restrain(mounted->mount, basename(mounted->device), restrained, &err) < 0)
        log_warn("volume %s: %s", mounted->id, err.message);
}

static struct mounted *find(const char *id)
{
    struct mounted *mounted;
    LIST_FOREACH(mounted, &all, link)
    if (streq(mounted->id, id))
        break;
    return mounted;
}

static int find_or_mount(const struct pool *pool, const char *id, struct mounted **ret, struct error *err)
{
    *ret = find(id);
    if (*ret)
        return 0;

    cleanup_free char *path = pool_volume_path(pool, id);
    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    int r = loopdev_share(path, &loop, err);
    if (r >= 0)
        r = ext4_mount(loop.path, flags, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, err);
    if (r < 0)
        return r;
    struct mounted *mounted = *ret = xzalloc(sizeof(*mounted));
    mounted->mount = r;
    TEXT_COPY(mounted->id, id);
    TEXT_COPY(mounted->device, loop.path);
    LIST_INSERT_HEAD(&all, mounted, link);
    count++;
    restrain(mounted); /* An earlier server may have left it either way. */
    return 0;
}

int volume_image_open(const struct pool *pool, const char *id, char ret_device[VOLUME_DEVICE_SIZE], struct error *err)
{
    struct mounted *mounted;
    pthread_mutex_lock(&lock);
    int r = find_or_mount(pool, id, &mounted, err);
    if (r >= 0) {
        mounted->opened_at = clock_monotonic();
        if (ret_device)
            text_copy(ret_device, VOLUME_DEVICE_SIZE, mounted->device);
        if ((r = openat(mounted->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
            r = error_set(err, errno, "open volume %s", id);
    }
    pthread_mutex_unlock(&lock);
    return r;
}

int volume_image_sync(const char *id, struct error *err)
{
    pthread_mutex_lock(&lock);
    const struct mounted *mounted = find(id);
    cleanup_close int root = mounted ? openat(mounted->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    pthread_mutex_unlock(&lock);
    return mounted && (root < 0 || syncfs(root) < 0) ? error_set(err, errno, "sync volume %s", id) : 0;
}

static void move_to(struct mounted_list *unwanted, struct mounted *mounted)
{
    LIST_REMOVE(mounted, link);
    LIST_INSERT_HEAD(unwanted, mounted, link);
    count--;
}

/* Without the lock, for an unmount writes out all that is dirty. */
static void unmount(struct mounted_list *unwanted)
{
    for (struct mounted *mounted = LIST_FIRST(unwanted), *next; mounted; mounted = next) {
        next = LIST_NEXT(mounted, link);
        close(mounted->mount);
        free(mounted);
    }
}

void volume_images_release(char *const *wanted, int64_t idle)
{
    struct mounted_list unwanted = {0};
    pthread_mutex_lock(&lock);
    for (struct mounted *mounted = LIST_FIRST(&all), *next; mounted; mounted = next) {
        next = LIST_NEXT(mounted, link);
        if (clock_monotonic() - mounted->opened_at >= idle && !strv_contains(wanted, mounted->id))
            move_to(&unwanted, mounted);
    }
    pthread_mutex_unlock(&lock);
    unmount(&unwanted);
}

void volume_images_restrain(bool on)
{
    if (atomic_exchange(&restrained, on) == on)
        return;
    pthread_mutex_lock(&lock);
    const struct mounted *mounted;
    LIST_FOREACH(mounted, &all, link)
    restrain(mounted);
    pthread_mutex_unlock(&lock);
}

bool volume_images_mounted(void)
{
    return count > 0;
}

/* It starts empty, and open to every user of a sandbox. */
int volume_image_make(const struct pool *pool, const char *id, int64_t size_mib, struct error *err)
{
    cleanup_free char *path = pool_volume_path(pool, id);
    int r = ext4_make(path, size_mib, err);
    if (r < 0)
        return r;
    cleanup_close int root = volume_image_open(pool, id, NULL, err);
    if (root < 0)
        return root;
    if (unlinkat(root, "lost+found", AT_REMOVEDIR) < 0 || fchmod(root, 0777) < 0 || fsync(root) < 0)
        return error_set(err, errno, "prepare %s", path);
    return 0;
}

int volume_image_remove(const struct pool *pool, const char *id, struct error *err)
{
    struct mounted_list unwanted = {0};
    cleanup_free char *path = pool_volume_path(pool, id);
    pthread_mutex_lock(&lock);
    struct mounted *mounted = find(id);
    if (mounted)
        move_to(&unwanted, mounted);
    /* The descriptor puts off the freeing of its blocks until the lock is given back. */
    int image = open(path, O_PATH | O_CLOEXEC);
    int r = tree_remove(path, err);
    pthread_mutex_unlock(&lock);
    unmount(&unwanted);
    close_fd(&image);
    return r;
}
