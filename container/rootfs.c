/* The image may be hostile, so only its three top directories are used, after a check that they are no links. All
 * else happens on filesystems made here. /sys is a tmpfs with a few windows: the real one lists every device of the
 * host, neighbours' disks included. */
#include "container/rootfs.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "envd/protocol.h"

#define SAFE (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define EMPTY_FILE "." GUEST_OWN_DIR "/empty"
#define EMPTY_DIR "." GUEST_OWN_DIR "/void"
#define BOOT_ID "." ENVD_BOOT_ID
#define CPU_DIR "sys/devices/system/cpu"

/* Paths are relative to the new root, which is the working directory. */
static const struct filesystem {
    const char *path, *type;
    unsigned long flags;
    const char *options;
} filesystems[] = {
    {"proc", "proc", SAFE, NULL},
    {"sys", "tmpfs", SAFE, "mode=755,size=64k"},
    {"dev", "tmpfs", MS_NOSUID, "mode=755,size=1m,nr_inodes=1024"},
    /* The host has 4096 terminals in all, unless its operator says otherwise. */
    {"dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,gid=5,max=128"},
};

static const char *const from_host[] = {
    "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", ("/" CPU_DIR),
};

static const char *const links[][2] = {
    {"dev/ptmx", "pts/ptmx"},          {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
    {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
};

/* What anyone may read in /proc about the host's devices, disks and secrets. */
static const char *const masked[] = {
    "proc/acpi",       "proc/bus", "proc/cmdline", "proc/diskstats",  "proc/driver", "proc/fs",
    "proc/interrupts", "proc/irq", "proc/keys",    "proc/partitions", "proc/scsi",   "proc/swaps",
};

static int mount_filesystem(const struct filesystem *filesystem, struct error *err)
{
    struct stat st;
    if (lstat(filesystem->path, &st) < 0 || !S_ISDIR(st.st_mode)) {
        unlink(filesystem->path);
        if (mkdir(filesystem->path, 0755) < 0)
            return error_set(err, errno, "make /%s", filesystem->path);
    }
    if (mount(filesystem->type, filesystem->path, filesystem->type, filesystem->flags, filesystem->options) < 0)
        return error_set(err, errno, "mount /%s", filesystem->path);
    return 0;
}

/* Makes the mount point if it is missing. */
static int bind_mount(const char *source, const char *path, struct error *err)
{
    struct stat st;
    if (stat(source, &st) < 0)
        return error_set(err, errno, "%s", source);
    if (access(path, F_OK) < 0) {
        cleanup_free char *copy = xstrdup(path);
        int r = dir_make(S_ISDIR(st.st_mode) ? path : dirname(copy), 0755, (uid_t)-1, (gid_t)-1, err);
        if (r >= 0 && !S_ISDIR(st.st_mode))
            r = file_write(AT_FDCWD, path, 0444, "", err);
        if (r < 0)
            return r;
    }
    return mount(source, path, NULL, MS_BIND, NULL) < 0 ? error_set(err, errno, "bind /%s", path) : 0;
}

static int furnish_basics(const struct launch_plan *plan, struct error *err)
{
    /* Shared memory outlives the process that filled it. At half the limit, it cannot starve envd. */
    cleanup_free char *shm = xasprintf("mode=1777,size=%" PRId64 "m,nr_inodes=16k", plan->memory_mib / 2);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(filesystems); i++)
        r = mount_filesystem(&filesystems[i], err);
    if (r >= 0)
        r = mount_filesystem(&(struct filesystem){"dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, shm}, err);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(links); i++)
        if (symlink(links[i][1], links[i][0]) < 0)
            r = error_set(err, errno, "link /%s", links[i][0]);
    return r;
}

static void add_mount(char ***mounts, char *source, char *path)
{
    strv_push(mounts, source);
    strv_push(mounts, path);
}

char **rootfs_outside_mounts(const struct cgroups *cgroups, const char *slot, const char *envd)
{
    char **mounts = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(from_host); i++)
        add_mount(&mounts, xstrdup(from_host[i]), xstrdup(from_host[i]));
    add_mount(&mounts, xstrdup(envd), xstrdup(GUEST_ENVD));

    /* Runtimes size their heaps and thread pools from these. */
    for (enum controller c = 0; c < (cgroups->v2 ? 1 : CGROUP_FREEZER); c++)
        add_mount(&mounts, cgroups_path(cgroups, c, slot),
                  cgroups->v2 ? xstrdup("/sys/fs/cgroup") : xasprintf("/sys/fs/cgroup/%s", controller_names[c]));
    cleanup_free char *cpuset = cgroups_path(cgroups, CGROUP_CPUSET, slot);
    add_mount(&mounts, xasprintf("%s/%s", cpuset, cgroups->v2 ? "cpuset.cpus.effective" : "cpuset.effective_cpus"),
              xstrdup("/" CPU_DIR "/online"));
    return mounts;
}

static int bind_outside(const struct launch_plan *plan, struct error *err)
{
    cleanup_strv char **mounts = rootfs_outside_mounts(plan->cgroups, plan->slot, "../" STAGE_ENVD);
    int r = 0;
    for (char **pair = mounts; r >= 0 && *pair; pair += 2)
        r = bind_mount(pair[0], pair[1] + 1, err);

    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    if (r >= 0 && mount_setattr(AT_FDCWD, "sys", AT_RECURSIVE, &read_only, sizeof(read_only)) < 0)
        r = error_set(err, errno, "protect /sys");
    return r;
}

static int hide_host(struct error *err)
{
    int r = file_write(AT_FDCWD, BOOT_ID, 0444, "", err);
    if (r >= 0)
        r = bind_mount(BOOT_ID, "proc/sys/kernel/random/boot_id", err);
    if (r >= 0)
        r = file_write(AT_FDCWD, EMPTY_FILE, 0444, "", err);
    if (r >= 0)
        r = dir_make(EMPTY_DIR, 0555, (uid_t)-1, (gid_t)-1, err);

    struct stat st;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(masked); i++)
        if (stat(masked[i], &st) == 0)
            r = bind_mount(S_ISDIR(st.st_mode) ? EMPTY_DIR : EMPTY_FILE, masked[i], err);
    return r;
}

int rootfs_enter(const struct launch_plan *plan, struct error *err)
{
    /* A mount that came from a more privileged namespace is locked, and cannot become the root. A copy of it can. */
    if (mount(STAGE_ROOT, STAGE_ROOT, NULL, MS_BIND, NULL) < 0 || chdir(STAGE_ROOT) < 0)
        return error_set(err, errno, "take the root filesystem");

    int r = furnish_basics(plan, err);
    if (r >= 0)
        r = bind_outside(plan, err);
    if (r >= 0)
        r = hide_host(err);
    if (r >= 0 && (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0))
        r = error_set(err, errno, "leave the host's filesystems");
    return r;
}
