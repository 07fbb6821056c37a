#include "container/checks.h"

#include <linux/seccomp.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "cgroup/cgroup.h"
#include "container/idmap.h"

static int check_kernel(struct error *err)
{
    struct utsname host;
    uname(&host);
    if (strverscmp(host.release, "5.19") < 0)
        return error_say(err, ENOTSUP, "Linux %s cannot put overlayfs on id-mapped mounts", host.release);
    return 0;
}

static int check_filesystems(struct error *err)
{
    static const char *const types[] = {"overlay", "ext4"};
    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        cleanup_close int context = fsopen(types[i], FSOPEN_CLOEXEC);
        if (context < 0)
            return error_set(err, errno, "cannot use %s", types[i]);
    }
    return 0;
}

static int check_user_namespaces(struct error *err)
{
    cleanup_close int fd = idmap_open(err);
    return MIN(fd, 0);
}

static int check_cgroups(struct error *err)
{
    struct cgroups cgroups;
    int r = cgroups_find(&cgroups, "alcove", err);
    cgroups_done(&cgroups);
    return r;
}

static int check_seccomp(struct error *err)
{
    if (syscall(SYS_seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(uint32_t){SECCOMP_RET_ERRNO}) < 0)
        return error_set(err, errno, "cannot use seccomp filters");
    return 0;
}

const struct host_check container_checks[] = {
    {"kernel", check_kernel, "boot Linux 5.19 or later; Debian 12 has 6.1"},
    {"overlayfs and ext4", check_filesystems, "modprobe -a overlay ext4"},
    {"user namespaces", check_user_namespaces, "sysctl user.max_user_namespaces=65536; a container must be privileged"},
    {"cgroups", check_cgroups,
     "mount /sys/fs/cgroup writable, and boot with cgroup_enable=memory cgroup_enable=cpuset"},
    {"seccomp", check_seccomp, "boot a kernel with CONFIG_SECCOMP_FILTER"},
    {0},
};
