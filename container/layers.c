#include "container/layers.h"

#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/queue.h>

#include "common/clock.h"
#include "common/ext4.h"
#include "common/file.h"
#include "common/loopdev.h"
#include "container/idmap.h"

#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)
#define EXT4_SHUTDOWN_NO_FLUSH 2

struct lower {
    char *image;
    struct loopdev loop;
    int mount; /* Keeps the page cache between one guest and the next. */
    SLIST_ENTRY(lower) link;
};

static pthread_mutex_t templates_lock = PTHREAD_MUTEX_INITIALIZER;
static SLIST_HEAD(, lower) templates;
static int idmap = -1;

static const char *const template_flags[] = {"ro", NULL};
/* No barriers: a power cut ends a running guest anyway, and whoever keeps a disk syncs its image. A blank image reads
 * as zeroes, so nothing needs initialising. Discards give deleted files' blocks back to the pool. */
static const char *const disk_flags[] = {"nobarrier", "noinit_itable", "no_prefetch_block_bitmaps", "discard", NULL};

int layers_open(struct error *err)
{
    int r = idmap = idmap_open(err);
    return MIN(r, 0);
}

void template_forget(const char *name)
{
    pthread_mutex_lock(&templates_lock);
    for (struct lower **place = &SLIST_FIRST(&templates), *lower; (lower = *place);) {
        if (!startswith(basename(lower->image), name)) {
            place = &SLIST_NEXT(lower, link);
            continue;
        }
        *place = SLIST_NEXT(lower, link);
        close_fd(&lower->mount);
        loopdev_close(&lower->loop);
        free(lower->image);
        free(lower);
    }
    pthread_mutex_unlock(&templates_lock);
}

void layers_close(void)
{
    template_forget("");
    close_fd(&idmap);
}

static int mount_mapped(const char *device, const char *const *flags, unsigned attributes, struct error *err)
{
    cleanup_close int mount = ext4_mount(device, flags, MOUNT_ATTR_NODEV | attributes, err);
    struct mount_attr mapping = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)idmap};
    if (mount >= 0 && mount_setattr(mount, "", AT_EMPTY_PATH, &mapping, sizeof(mapping)) < 0)
        return error_set(err, errno, "map the ids of %s", device);
    return take_fd(&mount);
}

static int mount_ext4(const struct loopdev *loop, const char *const *flags, struct error *err)
{
    return mount_mapped(loop->path, flags, 0, err);
}

int volume_mount(const char *device, struct error *err)
{
    return mount_mapped(device, (const char *[]){NULL}, MOUNT_ATTR_NOSUID, err);
}

static int find_template(const char *image, struct lower **ret, struct error *err)
{
    SLIST_FOREACH(*ret, &templates, link)
        if (streq((*ret)->image, image))
            return 0;

    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    int r = loopdev_find_or_attach(image, true, &loop, err);
    if (r >= 0)
        r = mount_ext4(&loop, template_flags, err);
    if (r < 0)
        return r;
    *ret = xzalloc(sizeof(**ret));
    **ret = (struct lower){.image = xstrdup(image), .loop = loop, .mount = r};
    take_fd(&loop.fd);
    SLIST_INSERT_HEAD(&templates, *ret, link);
    return 0;
}

int template_mount(const char *image, struct error *err)
{
    struct lower *lower;
    pthread_mutex_lock(&templates_lock);
    int r = find_template(image, &lower, err);
    pthread_mutex_unlock(&templates_lock);
    return r < 0 ? r : mount_ext4(&lower->loop, template_flags, err);
}

static int mount_disk(struct disk *disk, const struct loopdev *loop, struct error *err)
{
    TEXT_COPY(disk->device, basename(loop->path));
    int r = disk->mount = mount_ext4(loop, disk_flags, err);
    return MIN(r, 0);
}

int disk_attach(struct disk *disk, const char *path, struct error *err)
{
    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    int r = loopdev_attach(path, false, &loop, err);
    return r < 0 ? r : mount_disk(disk, &loop, err);
}

int disk_reopen(struct disk *disk, const char *path, struct error *err)
{
    cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
    int r = loopdev_find(path, &loop, err);
    return r < 0 ? r : mount_disk(disk, &loop, err);
}

int disk_await_release(const char *path, int64_t deadline, struct error *err)
{
    for (struct loopdev loop = LOOPDEV_NONE; loopdev_find(path, &loop, NULL) >= 0; clock_sleep(1)) {
        loopdev_close(&loop);
        if (clock_left(deadline) == 0)
            return error_say(err, ETIMEDOUT, "%s is still mounted", path);
    }
    return 0;
}

int disk_restrain(const struct disk *disk, bool on, struct error *err)
{
    return ext4_restrain(disk->mount, disk->device, on, err);
}

int disk_flush(const struct disk *disk, struct error *err)
{
    cleanup_close int root = openat(disk->mount, ".", O_RDONLY | O_CLOEXEC);
    return root < 0 || syncfs(root) < 0 ? error_set(err, errno, "sync %s", disk->device) : 0;
}

void disk_cut_off(const struct disk *disk)
{
    cleanup_close int root = openat(disk->mount, ".", O_RDONLY | O_CLOEXEC);
    if (root >= 0)
        ioctl(root, EXT4_IOC_SHUTDOWN, &(uint32_t){EXT4_SHUTDOWN_NO_FLUSH});
}
