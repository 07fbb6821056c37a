#include "container/memory.h"

#include <linux/capability.h>
#include <linux/nsfs.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/clock.h"
#include "common/file.h"
#include "container/criu_files.h"
#include "container/init.h"
#include "container/rootfs.h"
#include "container/volumes.h"

#define LOCK_CHECK_INTERVAL 500

/* CRIU runs this at each stage of a restore. At the one where the namespaces exist, it waits for us. */
static const char hook[] = "#!/bin/sh\n"
                           "[ \"$CRTOOLS_SCRIPT_ACTION\" = setup-namespaces ] || exit 0\n"
                           "echo \"$CRTOOLS_INIT_PID\" >" CRIU_SCRATCH "/ask\n"
                           "read -r status <" CRIU_SCRATCH "/answer\n"
                           "exit \"$status\"\n";

/* A mount's name in the image is its path, without slashes. */
static void add_outside_mounts(struct criu_run *run, const struct cgroups *cgroups, const char *slot, bool restoring)
{
    cleanup_strv char **mounts = rootfs_outside_mounts(cgroups, slot, CRIU_SCRATCH "/" STAGE_ENVD);
    for (char **pair = mounts; *pair; pair += 2) {
        cleanup_free char *name = xstrdup(pair[1]);
        for (char *c = name; (c = strchr(c, '/'));)
            *c = '_';
        strv_push(&run->argv,
                  xasprintf("--external=mnt[%s]:%s", restoring ? name : pair[1], restoring ? pair[0] : name));
    }
}

/* A dump holds this lock for as long as CRIU lives, which can be longer than the server does. */
static int lock_slot(const struct cgroups *cgroups, const char *slot, int64_t deadline, struct error *err)
{
    cleanup_free char *path = cgroups_path(cgroups, CGROUP_FREEZER, slot);
    cleanup_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno == ENOENT ? ESRCH : errno, "open %s", path);
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || clock_left(deadline) == 0)
            return error_set(err, errno, "wait for an earlier dump");
        clock_sleep(5);
    }
    return take_fd(&fd);
}

int memory_await(const struct cgroups *cgroups, const char *slot, int64_t deadline, struct error *err)
{
    cleanup_close int lock = lock_slot(cgroups, slot, deadline, err);
    return MIN(lock, 0);
}

struct dumper {
    int lock;
    uid_t owner;
};

/* CRIU must read the guest's resource limits. Root may not if it lacks CAP_SYS_RESOURCE, as in many a container, but
 * the owner of the guest's user namespace always may. So it runs as that owner, with all of our capabilities. */
static int become_dumper(void *data)
{
    const struct dumper *dumper = data;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (criu_enter_scratch() < 0 || fcntl(dumper->lock, F_SETFD, 0) < 0 || syscall(SYS_capget, &header, sets) < 0)
        return -errno;
    if (dumper->owner == 0)
        return 0;

    for (size_t i = 0; i < ARRAY_SIZE(sets); i++)
        sets[i].inheritable = sets[i].permitted;
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || syscall(SYS_capset, &header, sets) < 0 ||
        setresuid(dumper->owner, dumper->owner, dumper->owner) < 0)
        return -errno;
    for (unsigned capability = 0; capability < 64; capability++)
        if ((sets[capability / 32].permitted & (1U << capability % 32)) &&
            prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) < 0)
            return -errno;
    return 0;
}

static int identify(int pidfd, int64_t *ret_pid, uid_t *ret_owner, struct error *err)
{
    cleanup_free char *info = xasprintf("/proc/self/fdinfo/%d", pidfd);
    if (file_read_number(AT_FDCWD, info, "Pid:", ret_pid) < 0 || *ret_pid <= 0)
        return error_say(err, ESRCH, "the guest has died");
    cleanup_free char *path = xasprintf("/proc/%d/ns/user", (int)*ret_pid);
    cleanup_close int users = open(path, O_RDONLY | O_CLOEXEC);
    if (users < 0 || ioctl(users, NS_GET_OWNER_UID, ret_owner) < 0)
        return error_set(err, errno, "find the guest's owner");
    return 0;
}

int memory_save(const struct criu *criu, const struct cgroups *cgroups, const char *slot, int pidfd,
                const char *directory, int64_t deadline, struct error *err)
{
    cleanup_close int lock = lock_slot(cgroups, slot, deadline, err);
    struct dumper dumper = {.lock = lock};
    int64_t pid;
    int r = lock < 0 ? lock : identify(pidfd, &pid, &dumper.owner, err);
    if (r < 0)
        return r;

    cleanup_free char *freezer = cgroups_path(cgroups, CGROUP_FREEZER, slot);
    cleanup_criu_run struct criu_run run = criu_begin(criu, "dump", directory);
    strv_push(&run.argv, xasprintf("--tree=%d", (int)pid));
    strv_push(&run.argv, xasprintf("--freeze-cgroup=%s", freezer));
    add_outside_mounts(&run, cgroups, slot, false);
    cleanup_strv char **volumes = NULL;
    r = volumes_declare(&run, (pid_t)pid, &volumes, err);
    if (r >= 0)
        r = criu_start(criu, &run, become_dumper, &dumper, err);
    if (r >= 0)
        r = criu_wait(&run, deadline, err);
    if (r >= 0)
        r = criu_files_check(directory, err);
    if (r >= 0 && volumes)
        r = criu_files_loosen(directory, volumes, err);
    flock(lock, LOCK_UN); /* Other children of ours may have inherited it. */
    int frozen = cgroups_freeze(cgroups, slot, true, deadline, r < 0 ? NULL : err);
    return r < 0 ? r : frozen;
}

/* Returns a pidfd of the new pid 1, once its network is up. */
static int serve_hook(const struct launch_plan *plan, const struct criu_run *run, int ask, int answer,
                      struct error *err)
{
    char text[32] = "";
    struct pollfd waits[] = {{ask, POLLIN, 0}, {run->pidfd, POLLIN, 0}};
    if (poll(waits, ARRAY_SIZE(waits), clock_left(plan->deadline)) <= 0 || !waits[0].revents ||
        read(ask, text, sizeof(text) - 1) <= 0)
        return error_say(err, ESRCH, "CRIU made no process");

    cleanup_close int pidfd = pidfd_open((pid_t)strtol(text, NULL, 10), 0);
    int r = pidfd < 0 || setns(pidfd, CLONE_NEWNET) < 0 ? error_set(err, errno, "enter the guest's network")
                                                        : init_raise_loopback(plan, err);
    if (r >= 0)
        r = plan->connect(plan, pidfd, true, err); /* Its sockets may be bound to the link's address. */
    dprintf(answer, "%d\n", r < 0);
    return r < 0 ? r : take_fd(&pidfd);
}

static int open_fifo(const char *name)
{
    return mkfifo(name, 0600) < 0 ? -1 : open(name, O_RDWR | O_CLOEXEC);
}

/* CRIU would wait for such a lock for ever. */
static int await_restore(const struct launch_plan *plan, struct criu_run *run, struct error *err)
{
    while (plan->volume_count > 0 && clock_left(plan->deadline) > 0 &&
           poll(&(struct pollfd){run->pidfd, POLLIN, 0}, 1, LOCK_CHECK_INTERVAL) == 0) {
        if (volumes_block_restore(plan->slot)) {
            criu_wait(run, 0, NULL);
            return error_say(err, EIO, "a process had a lock on a file of a volume, which another sandbox has now");
        }
    }
    return criu_wait(run, plan->deadline, err);
}

int memory_restore(const struct launch_plan *plan, struct error *err)
{
    /* The guest's root must be able to walk to the stage, which it cannot in the data directory. */
    cleanup_close int ask = open_fifo("ask"), answer = open_fifo("answer");
    if (ask < 0 || answer < 0 || mount(".", CRIU_SCRATCH, NULL, MS_MOVE, NULL) < 0)
        return error_set(err, errno, "prepare the restore");
    /* CRIU makes directories in /tmp, which may be full or read-only on the host. */
    bool needs_hosts = startswith(plan->memory, "/tmp/") || startswith(plan->criu->command[0], "/tmp/");
    if (!needs_hosts && mount("scratch", "/tmp", "tmpfs", 0, NULL) < 0)
        return error_set(err, errno, "mount /tmp for CRIU");
    int r = file_write(AT_FDCWD, "hook", 0700, hook, err);
    if (r < 0)
        return r;

    cleanup_criu_run struct criu_run run = criu_begin(plan->criu, "restore", plan->memory);
    criu_add(&run, "--restore-detached");
    criu_add(&run, "--root=" CRIU_SCRATCH "/" STAGE_ROOT);
    criu_add(&run, "--action-script=" CRIU_SCRATCH "/hook");
    add_outside_mounts(&run, plan->cgroups, plan->slot, true);
    for (size_t i = 0; r >= 0 && i < plan->volume_count; i++)
        r = volumes_offer(&run, plan->volume_ids[i], plan->volume_mounts[i], err);
    if (r >= 0)
        r = criu_start(plan->criu, &run, NULL, NULL, err);
    if (r < 0)
        return r;

    struct error problem;
    cleanup_close int pidfd = serve_hook(plan, &run, ask, answer, &problem);
    r = await_restore(plan, &run, err);
    if (pidfd < 0 && (r >= 0 || pidfd != -ESRCH))
        return error_say(err, pidfd, "%s", problem.message);
    return r < 0 ? r : take_fd(&pidfd);
}
