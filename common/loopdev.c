#include "common/loopdev.h"

#include <linux/loop.h>
#include <linux/major.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "common/clock.h"
#include "common/file.h"

#define ATTEMPTS 200

void loopdev_close(struct loopdev *loop)
{
    close_fd(&loop->fd);
}

static int open_device(int number, int flags, struct loopdev *loop)
{
    snprintf(loop->path, sizeof(loop->path), "/dev/loop%d", number);
    loop->fd = open(loop->path, flags | O_CLOEXEC);
    /* Inside a container, /dev does not follow the kernel. */
    if (loop->fd < 0 && errno == ENOENT && mknod(loop->path, S_IFBLK | 0600, makedev(LOOP_MAJOR, number)) == 0)
        loop->fd = open(loop->path, flags | O_CLOEXEC);
    return loop->fd < 0 ? -errno : 0;
}

static int configure_free_device(int control, const struct loop_config *config, struct loopdev *ret)
{
    /* Threads that asked at once would all be offered the same device. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    int number = ioctl(control, LOOP_CTL_GET_FREE);
    int r = number < 0 ? -errno : open_device(number, O_RDWR, ret);
    if (r >= 0 && ioctl(ret->fd, LOOP_CONFIGURE, config) < 0) {
        r = -errno;
        loopdev_close(ret);
    }
    pthread_mutex_unlock(&lock);
    return r;
}

/* The device keeps the file open, and so a lock on it lasts exactly as long. */
static int attach(const char *image, bool read_only, bool lock, struct loopdev *ret, struct error *err)
{
    int flags = (read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC;
    cleanup_close int file = open(image, flags | O_DIRECT);
    bool direct = file >= 0;
    if (!direct && errno == EINVAL)
        file = open(image, flags);
    if (file < 0)
        return error_set(err, errno, "open %s", image);
    if (lock && flock(file, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, errno, "%s is on a loop device that cannot be found", image);
    cleanup_close int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0)
        return error_set(err, errno, "open /dev/loop-control");

    struct loop_config config = {
        .fd = (uint32_t)file,
        .block_size = 4096, /* With less than the filesystem's own, the kernel quietly turns direct I/O off. */
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | (direct ? LO_FLAGS_DIRECT_IO : 0) | (read_only ? LO_FLAGS_READ_ONLY : 0),
    };
    int r = configure_free_device(control, &config, ret);
    /* Another process took the device first, or it is still being detached. */
    for (int attempt = 0; (r == -EBUSY || r == -ENXIO) && attempt < ATTEMPTS; attempt++) {
        clock_sleep(attempt > 2);
        r = configure_free_device(control, &config, ret);
    }
    return r < 0 ? error_set(err, r, "attach %s to a loop device", image) : 0;
}

int loopdev_attach(const char *image, bool read_only, struct loopdev *ret, struct error *err)
{
    return attach(image, read_only, false, ret, err);
}

/* A cheap first look, so that we open nobody else's devices. */
static bool backing_name_matches(const char *device, const char *image)
{
    cleanup_free char *path = xasprintf("/sys/block/%s/loop/backing_file", device), *backing = NULL;
    return file_read(AT_FDCWD, path, &backing, NULL) >= 0 && streq(basename(backing), basename(image));
}

int loopdev_find(const char *image, struct loopdev *ret, struct error *err)
{
    struct stat st;
    if (stat(image, &st) < 0)
        return error_set(err, errno, "%s", image);
    cleanup_strv char **devices = NULL;
    int r = dir_list(AT_FDCWD, "/sys/block", &devices, err);
    if (r < 0)
        return r;

    for (char **device = devices; *device; device++) {
        int64_t number;
        struct loop_info64 info;
        cleanup_loopdev struct loopdev loop = LOOPDEV_NONE;
        if (parse_int(startswith(*device, "loop"), 0, INT32_MAX, &number) < 0 ||
            !backing_name_matches(*device, image) || open_device((int)number, O_RDONLY, &loop) < 0 ||
            ioctl(loop.fd, LOOP_GET_STATUS64, &info) < 0 || info.lo_device != st.st_dev || info.lo_inode != st.st_ino)
            continue;
        *ret = loop;
        take_fd(&loop.fd);
        return 0;
    }
    return error_say(err, ENODEV, "%s is attached to no loop device", image);
}

int loopdev_find_or_attach(const char *image, bool read_only, struct loopdev *ret, struct error *err)
{
    int r = loopdev_find(image, ret, err);
    return r == -ENODEV ? loopdev_attach(image, read_only, ret, err) : r;
}

int loopdev_share(const char *image, struct loopdev *ret, struct error *err)
{
    for (int attempt = 0;; attempt++) {
        int r = loopdev_find(image, ret, NULL) >= 0 ? 0 : attach(image, false, true, ret, err);
        if (r != -EWOULDBLOCK || attempt == ATTEMPTS)
            return r;
        clock_sleep(10); /* Its device is being detached. */
    }
}
