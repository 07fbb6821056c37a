#include "container/volumes.h"

#include <linux/openat2.h>
#include <linux/securebits.h>
#include <mntent.h>
#include <pthread.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "container/idmap.h"
#include "container/layers.h"
#include "container/rootfs.h"

struct attachment {
    int pidfd, mount;
    const char *path;
    int result;
};

/* Returns the directory, having made what was missing of it. Its links can lead only to other places of the guest's. */
static int make_mount_point(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_NO_MAGICLINKS};
    cleanup_free char *copy = xstrdup(path);
    int dir = AT_FDCWD;
    for (char *rest = copy + 1, *name; (name = strsep(&rest, "/"));) {
        cleanup_close int above = dir;
        dir = (int)syscall(SYS_openat2, above, name, &how, sizeof(how));
        if (dir < 0 && errno == ENOENT && mkdirat(above, name, 0755) == 0)
            dir = (int)syscall(SYS_openat2, above, name, &how, sizeof(how));
        if (dir < 0)
            return -errno;
    }
    return dir;
}

/* On a thread of its own, which ends with the guest's root directory and the ids of the guest's root. */
static void *attach_inside(void *data)
{
    struct attachment *attachment = data;
    if (unshare(CLONE_FS) < 0 || setns(attachment->pidfd, CLONE_NEWNS) < 0 ||
        prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0) {
        attachment->result = -errno;
        return NULL;
    }
    umask(022);
    setfsgid(GUEST_ID_BASE);
    setfsuid(GUEST_ID_BASE);
    cleanup_close int point = attachment->result = make_mount_point(attachment->path);
    if (point >= 0 &&
        move_mount(attachment->mount, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        attachment->result = -errno;
    return NULL;
}

static int attach(const struct guest_volume *volume, int pidfd, struct error *err)
{
    cleanup_close int mount = volume_mount(volume->device, err);
    if (mount < 0)
        return mount;
    struct attachment attachment = {pidfd, mount, volume->path, 0};
    pthread_t thread;
    int r = -pthread_create(&thread, NULL, attach_inside, &attachment);
    if (r >= 0) {
        pthread_join(thread, NULL);
        r = attachment.result;
    }
    return r < 0 ? error_set(err, r, "mount a volume at %s", volume->path) : 0;
}

int volumes_attach(const struct guest_spec *spec, int pidfd, struct error *err)
{
    int r = 0;
    for (size_t i = 0; r >= 0 && i < spec->volume_count; i++)
        if (!spec->volumes[i].in_memory)
            r = attach(&spec->volumes[i], pidfd, err);
    return r;
}

/* A mount's name in the image is its volume's id, which is also the name of the file behind it. */
static int declare(struct criu_run *run, const struct mntent *mount, struct error *err)
{
    if (strchr(mount->mnt_dir, ']'))
        return error_say(err, EIO, "a volume has been moved to a path with a bracket");
    cleanup_free char *knob = xasprintf("/sys/block/%s/loop/backing_file", basename(mount->mnt_fsname)), *image = NULL;
    int r = file_read(AT_FDCWD, knob, &image, err);
    if (r >= 0)
        strv_push(&run->argv, xasprintf("--external=mnt[%s]:%s", mount->mnt_dir, basename(image)));
    return r;
}

/* They are looked for, since a path may have led through a link, or have been renamed since. */
int volumes_declare(struct criu_run *run, pid_t pid, char ***ret_paths, struct error *err)
{
    cleanup_free char *path = xasprintf("/proc/%d/mounts", pid), *line = xzalloc(8 * (size_t)PATH_MAX);
    cleanup_file FILE *table = fopen(path, "re");
    int r = table ? 0 : error_set(err, errno, "open %s", path);
    for (struct mntent mount; r >= 0 && getmntent_r(table, &mount, line, 8 * PATH_MAX);) {
        if (!streq(mount.mnt_type, "ext4") || streq(mount.mnt_dir, GUEST_ENVD))
            continue;
        r = declare(run, &mount, err);
        strv_push(ret_paths, xstrdup(mount.mnt_dir));
    }
    return r;
}

int volumes_offer(struct criu_run *run, const char *id, int mount, struct error *err)
{
    if (mkdir(id, 0755) < 0 && errno == EEXIST)
        return 0; /* The guest has it in two places. */
    if (move_mount(mount, "", AT_FDCWD, id, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_set(err, errno, "place volume %s", id);
    strv_push(&run->argv, xasprintf("--external=mnt[%s]:" CRIU_SCRATCH "/%s", id, id));
    return 0;
}

/* A waiter's line is like "1: -> FLOCK  ADVISORY  WRITE 1234 07:01:12 0 EOF". None of the guest's own code runs yet. */
bool volumes_block_restore(const char *slot)
{
    cleanup_file FILE *locks = fopen("/proc/locks", "re");
    for (char line[256], pid[16]; locks && fgets(line, sizeof(line), locks);) {
        if (sscanf(line, "%*s -> %*s %*s %*s %15[0-9]", pid) != 1)
            continue;
        cleanup_free char *path = xasprintf("/proc/%s/cgroup", pid), *groups = NULL;
        if (file_read(AT_FDCWD, path, &groups, NULL) >= 0 && strstr(groups, slot))
            return true;
    }
    return false;
}
