#include "container/init.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "common/command.h"
#include "container/rootfs.h"
#include "container/seccomp.h"

#define LISTEN_FD 3
#define OPEN_FILES 65536

#define BIT(capability) (1ULL << (capability))
/* They count only inside the guest's namespaces. NET_ADMIN is missing because the code behind it (nftables, traffic
 * control) is where most escapes from user namespaces begin; seccomp closes what SYS_ADMIN would open. */
#define CAPABILITIES                                                                                          \
    (BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_DAC_READ_SEARCH) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |  \
     BIT(CAP_KILL) | BIT(CAP_SETGID) | BIT(CAP_SETUID) | BIT(CAP_SETPCAP) | BIT(CAP_NET_BIND_SERVICE) |       \
     BIT(CAP_NET_RAW) | BIT(CAP_IPC_LOCK) | BIT(CAP_IPC_OWNER) | BIT(CAP_SYS_CHROOT) | BIT(CAP_SYS_PTRACE) |  \
     BIT(CAP_SYS_ADMIN) | BIT(CAP_SYS_NICE) | BIT(CAP_SYS_RESOURCE) | BIT(CAP_MKNOD) | BIT(CAP_AUDIT_WRITE) | \
     BIT(CAP_SETFCAP))

const struct sockaddr_un envd_address = {AF_UNIX, ENVD_ADDRESS_NAME};

static int become_root(const struct launch_plan *plan, struct error *err)
{
    if (setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0 || setsid() < 0)
        return error_set(err, errno, "become the guest's root");
    /* Only now, for a cgroup namespace begins at the cgroup that its maker is in. */
    if (unshare(CLONE_NEWCGROUP) < 0 || sethostname("sandbox", strlen("sandbox")) < 0 || setdomainname("", 0) < 0)
        return error_set(err, errno, "hide the host's names");
    return 0;
}

int init_raise_loopback(const struct launch_plan *plan, struct error *err)
{
    cleanup_close int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) < 0)
        return error_set(err, errno, "raise the loopback interface");
    return 0;
}

/* Nothing that was opened on the host may stay open, or CRIU could not dump the guest. */
static int open_descriptors(const struct launch_plan *plan, struct error *err)
{
    cleanup_close int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fd = 0; fd < LISTEN_FD; fd++)
        if (null < 0 || dup2(null, fd) < 0)
            return error_set(err, errno, "open /dev/null");
    close_fd(&null);

    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (const struct sockaddr *)&envd_address, ENVD_ADDRESS_SIZE) < 0 ||
        listen(listener, SOMAXCONN) < 0 || dup2(listener, LISTEN_FD) < 0 ||
        close_range(LISTEN_FD + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return error_set(err, errno, "listen for the host");
    return 0;
}

static int set_limits(const struct launch_plan *plan, struct error *err)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = MIN(files.rlim_max, OPEN_FILES);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_set(err, errno, "set resource limits");
    return 0;
}

/* At exec, root's capabilities become those of the bounding set. sudo must work, so there is no no_new_privs. */
static int confine(const struct launch_plan *plan, struct error *err)
{
    for (int capability = 0; capability < 64; capability++)
        if (!(CAPABILITIES & BIT(capability)) && prctl(PR_CAPBSET_DROP, capability) < 0 && errno != EINVAL)
            return error_set(err, errno, "drop capability %d", capability);
    return seccomp_install(&plan->filter, err);
}

static int exec_envd(const struct launch_plan *plan, struct error *err)
{
    _Static_assert(LISTEN_FD == 3, "it is named below");
    signals_reset();
    execve(GUEST_ENVD, (char *[]){"envd", "--listen-fd", "3", NULL}, (char *[]){NULL});
    return error_set(err, errno, "run envd");
}

void init_main(const struct launch_plan *plan, int parent)
{
    static int (*const steps[])(const struct launch_plan *, struct error *) = {
        become_root, rootfs_enter, init_raise_loopback, open_descriptors, set_limits, confine, exec_envd,
    };
    parent = fcntl(parent, F_DUPFD_CLOEXEC, LISTEN_FD + 1);
    if (read(parent, &(char){0}, 1) != 1)
        _exit(1);
    struct error err;
    for (size_t i = 0; steps[i](plan, &err) >= 0; i++)
        continue;
    send(parent, &err, sizeof(err), MSG_NOSIGNAL);
    _exit(1);
}
