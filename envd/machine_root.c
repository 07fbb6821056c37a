/* There is no udev, so this also does the little that it would. A sandbox whose disk is full must start all the same,
 * so nothing here needs room on it unless the image lacks /dev, /proc or /sys. */
#include "envd/machine_root.h"

#include <libgen.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "common/file.h"
#include "envd/protocol.h"

#define SAFE (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define STAGE "/disk"

static const struct filesystem {
    const char *path, *type;
    unsigned long flags;
    const char *options;
    bool optional; /* A sandbox is of use without it, and the operator's kernel may lack it. */
} filesystems[] = {
    {"/proc", "proc", SAFE, NULL, false},
    {"/sys", "sysfs", SAFE, NULL, false},
    {"/sys/fs/cgroup", "cgroup2", SAFE, "nsdelegate", true},
    {"/dev", "devtmpfs", MS_NOSUID, "mode=755,size=1m", false},
    {"/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=0666,mode=0620,gid=5", false},
    {"/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777,size=50%,nr_inodes=16k", false},
    {"/dev/mqueue", "mqueue", SAFE, NULL, true},
    {"/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=10%,nr_inodes=16k", true},
};

/* The first open of each loads its module. */
static const struct device {
    const char *path;
    unsigned major, minor;
    mode_t mode;
} devices[] = {
    {"/dev/fuse", 10, 229, 0666},
    {"/dev/net/tun", 10, 200, 0666},
    {"/dev/loop-control", 10, 237, 0660},
};

static const char *const links[][2] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static int mount_filesystem(const struct filesystem *filesystem, struct error *err)
{
    struct stat st;
    if (lstat(filesystem->path, &st) < 0 || !S_ISDIR(st.st_mode)) {
        unlink(filesystem->path);
        if (mkdir(filesystem->path, 0755) < 0)
            return error_set(err, errno, "make %s", filesystem->path);
    }
    if (mount(filesystem->type, filesystem->path, filesystem->type, filesystem->flags, filesystem->options) < 0)
        return error_set(err, errno, "mount %s", filesystem->path);
    return 0;
}

static int mount_disk(struct error *err)
{
    int r = mount_filesystem(&(struct filesystem){"/dev", "devtmpfs", MS_NOSUID, NULL, false}, err);
    if (r < 0)
        return r;
    /* To zero the unused inode tables would only fill the host's disk: a hole reads as zeroes already. */
    if (mkdir(STAGE, 0755) < 0 || mount("/dev/" MACHINE_DISK, STAGE, "ext4", MS_NOATIME, "noinit_itable") < 0)
        return error_set(err, errno, "mount /dev/" MACHINE_DISK);
    return 0;
}

/* pid 1 is born sharing its root directory with the kernel's threads, which are to keep the initramfs. */
static int switch_root(struct error *err)
{
    if (unshare(CLONE_FS) < 0 || chdir(STAGE) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
        chdir("/") < 0)
        return error_set(err, errno, "make the disk the root");
    return 0;
}

static int furnish_dev(struct error *err)
{
    mkdir("/dev/net", 0755);
    for (const struct device *device = devices; device < devices + ARRAY_SIZE(devices); device++)
        if ((mknod(device->path, S_IFCHR, makedev(device->major, device->minor)) < 0 && errno != EEXIST) ||
            chmod(device->path, device->mode) < 0)
            return error_set(err, errno, "make %s", device->path);
    for (size_t i = 0; i < ARRAY_SIZE(links); i++)
        if (symlink(links[i][1], links[i][0]) < 0)
            return error_set(err, errno, "link %s", links[i][0]);
    return 0;
}

/* Every sandbox of a template is restored from the same boot. */
static int cover_boot_id(struct error *err)
{
    static const char real[] = "/proc/sys/kernel/random/boot_id";
    cleanup_free char *id = NULL;
    int r = file_read(AT_FDCWD, real, &id, err);
    if (r >= 0)
        r = dir_make(dirname((char[]){ENVD_BOOT_ID}), 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = file_write(AT_FDCWD, ENVD_BOOT_ID, 0444, id, err);
    if (r >= 0 && mount(ENVD_BOOT_ID, real, NULL, MS_BIND, NULL) < 0)
        r = error_set(err, errno, "cover %s", real);
    return r;
}

/* Images keep directories in /run that their servers need and cannot make, such as /run/postgresql. */
static void copy_directories(int from, int to)
{
    cleanup_strv char **names = NULL;
    dir_list(from, ".", &names, NULL);
    for (char **name = names; name && *name; name++) {
        struct stat st;
        cleanup_close int old = openat(from, *name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (old < 0 || fstat(old, &st) < 0 || mkdirat(to, *name, 0700) < 0)
            continue;
        cleanup_close int new = openat(to, *name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (new >= 0 && fchown(new, st.st_uid, st.st_gid) == 0 && fchmod(new, st.st_mode & ALLPERMS) == 0)
            copy_directories(old, new);
    }
}

static void furnish_run(int covered)
{
    cleanup_close int run = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    copy_directories(covered, run);
    mkdir("/run/lock", 0);
    chmod("/run/lock", 01777);
}

/* For programs that run the image's modprobe, as container engines do. */
static void show_modules(int tree, const char *path)
{
    if (tree >= 0 && dir_make(path, 0755, (uid_t)-1, (gid_t)-1, NULL) >= 0)
        move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

int machine_root_enter(struct error *err)
{
    struct utsname kernel;
    uname(&kernel);
    cleanup_free char *modules_path = xasprintf("/lib/modules/%s", kernel.release);
    cleanup_close int modules = open_tree(AT_FDCWD, modules_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    mount_setattr(modules, "", AT_EMPTY_PATH, &(struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY},
                  sizeof(struct mount_attr));

    int r = mount_disk(err);
    if (r >= 0)
        r = switch_root(err);
    if (r < 0)
        return r;

    cleanup_close int run = open("/run", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < ARRAY_SIZE(filesystems); i++) {
        r = mount_filesystem(&filesystems[i], err);
        if (r < 0 && !filesystems[i].optional)
            return r;
    }
    furnish_run(run);
    show_modules(modules, modules_path);
    r = furnish_dev(err);
    return r < 0 ? r : cover_boot_id(err);
}
