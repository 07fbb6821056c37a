#include "container/launch.h"

#include <linux/sched.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "container/idmap.h"
#include "container/init.h"
#include "container/memory.h"

/* Above the server's, below a workload's. Set by root, it is also the lowest that the guest can choose. */
#define ENVD_OOM_SCORE 100

/* CRIU needs the index and file handles to bring inotify watches back. Without xino, a socket's file has another device
 * than its mount, and CRIU takes it for deleted. */
#define OVERLAY_OPTIONS                                   \
    "lowerdir=template,upperdir=disk/upper,workdir=disk/" \
    "work,redirect_dir=on,index=on,nfs_export=on,metacopy=off,xino=on"

static int set_stage(const struct launch_plan *plan, struct error *err)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("stage", plan->stage, "tmpfs", 0, "mode=755") < 0 || chdir(plan->stage) < 0)
        return error_set(err, errno, "make a mount namespace");

    if (mkdir("template", 0755) < 0 || mkdir("disk", 0755) < 0 || mkdir(STAGE_ROOT, 0755) < 0 ||
        move_mount(plan->template_mount, "", AT_FDCWD, "template", MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        move_mount(plan->disk_mount, "", AT_FDCWD, "disk", MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_set(err, errno, "place the layers");

    struct mount_attr program = {.attr_set = MOUNT_ATTR_RDONLY, .attr_clr = MOUNT_ATTR_NOEXEC};
    if (mknod(STAGE_ENVD, S_IFREG | 0444, 0) < 0 || mount(plan->envd, STAGE_ENVD, NULL, MS_BIND, NULL) < 0 ||
        mount_setattr(AT_FDCWD, STAGE_ENVD, 0, &program, sizeof(program)) < 0)
        return error_set(err, errno, "place envd");
    return 0;
}

static int mount_overlay(struct error *err)
{
    /* overlayfs writes to the disk as whoever mounted it, and only the guests' ids mean anything there. */
    setfsgid(GUEST_ID_BASE);
    setfsuid(GUEST_ID_BASE);
    int r = dir_make("disk/upper", 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = dir_make("disk/work", 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && mount("overlay", STAGE_ROOT, "overlay", MS_NODEV, OVERLAY_OPTIONS) < 0)
        r = error_set(err, errno, "mount the overlay");
    setfsuid(0);
    setfsgid(0);
    return r;
}

/* Returns the child's pid, or 0 in the child. All namespaces come in one call, which is how CRIU makes them again. */
static pid_t clone_guest(int cgroup, int *ret_pidfd, struct error *err)
{
    uid_t owner;
    random_bytes(&owner, sizeof(owner));
    if (seteuid(OWNER_ID_BASE + owner % OWNER_ID_COUNT) < 0)
        return error_set(err, errno, "become the guest's owner");

    struct clone_args arguments = {
        .flags = CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_PIDFD |
                 CLONE_PARENT | (cgroup >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)ret_pidfd,
        .cgroup = (uint64_t)MAX(cgroup, 0),
    };
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    return pid < 0 ? error_set(err, errno, "make the namespaces") : pid;
}

/* System V segments outlive the process that filled them, so the OOM killer cannot free them. Only the guest's root may
 * set their limit since Linux 6.9, and only the host's before. */
static int limit_segments(const struct launch_plan *plan, int pidfd, struct error *err)
{
    if (setns(pidfd, CLONE_NEWIPC) < 0)
        return error_set(err, errno, "enter the guest's IPC namespace");
    /* In the host's /proc every guest's knob would stay cached under one name, and each lookup would try them all. */
    if (mount("proc", "/proc", "proc", 0, NULL) < 0)
        return error_set(err, errno, "mount /proc");
    long pages = (long)(MIB(plan->memory_mib / 4) / getpagesize());
    int r = -EACCES;
    for (int as_host = 0; as_host <= 1 && r == -EACCES; as_host++)
        r = seteuid(as_host ? 0 : GUEST_ID_BASE) < 0 ? error_set(err, errno, "change ids")
                                                     : file_set(AT_FDCWD, "/proc/sys/kernel/shmall", err, "%ld", pages);
    return r;
}

static int start_init(const struct launch_plan *plan, int cgroup, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "make a socket");
    cleanup_close int ours = ends[0], theirs = ends[1], pidfd = -1;
    pid_t pid = clone_guest(cgroup, &pidfd, err);
    if (pid < 0)
        return pid;
    if (pid == 0) {
        close_fd(&ours);
        init_main(plan, theirs);
    }
    close_fd(&theirs);

    int r = plan->connect(plan, pidfd, false, err); /* The server does that while the guest sets itself up. */
    if (r >= 0)
        r = idmap_write(pid, err);
    if (r >= 0)
        r = limit_segments(plan, pidfd, err);
    if (r < 0)
        return r;
    struct error failure;
    ssize_t size = send(ours, "", 1, MSG_NOSIGNAL) < 0 ? -1 : recv(ours, &failure, sizeof(failure), 0);
    if (size < 0)
        return error_set(err, errno, "wait for the guest");
    return size > 0 ? error_say(err, failure.code, "%s", failure.message) : take_fd(&pidfd);
}

int launch(const struct launch_plan *plan, struct error *err)
{
    umask(022);
    /* We change ids below, and need root's capabilities throughout. The guest's user namespace resets this. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return error_set(err, errno, "keep capabilities");

    cleanup_free char *group = cgroups_path(plan->cgroups, CGROUP_MEMORY, plan->slot);
    cleanup_close int cgroup = -1;
    int r = file_set(AT_FDCWD, "/proc/self/oom_score_adj", err, "%d", ENVD_OOM_SCORE);
    if (r >= 0 && (!plan->cgroups->v2 || plan->memory))
        r = cgroups_join(plan->cgroups, plan->slot, err);
    else if (r >= 0 && (cgroup = open(group, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        r = error_set(err, errno, "open %s", group);

    if (r >= 0)
        r = set_stage(plan, err);
    if (r >= 0)
        r = mount_overlay(err);
    if (r < 0)
        return r;
    return plan->memory ? memory_restore(plan, err) : start_init(plan, cgroup, err);
}
