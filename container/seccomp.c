/* An allow-list, so that a call that a later kernel adds stays closed. What is not listed answers ENOSYS, which makes
 * programs fall back. That is also the answer for io_uring, which CRIU cannot dump, and for clone3, whose flags a
 * filter cannot see. Guests make no mounts and no namespaces. */
#include "container/seccomp.h"

#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define SOCKET_TYPE_MASK 0xf
#define NAMESPACE_FLAGS \
    (CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static const char allowed[] =
    /* Files */
    "access chdir chmod chown chroot close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 "
    "fadvise64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat fstatfs fsync "
    "ftruncate futimesat getcwd getdents getdents64 ioctl lchown link linkat lseek lstat mkdir mkdirat mknod mknodat "
    "name_to_handle_at newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile splice stat statfs statx symlink "
    "symlinkat sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes write writev "
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch "
    "io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit "
    /* Waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_waitv pause "
    "poll ppoll pselect6 select "
    /* Memory */
    "brk get_mempolicy madvise membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap "
    "msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    /* Processes */
    "arch_prctl execve execveat exit exit_group fork get_robust_list getcpu getpgid getpgrp getpid getppid getpriority "
    "getrlimit getrusage getsid gettid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset "
    "landlock_restrict_self personality pidfd_open pidfd_send_signal prctl prlimit64 process_vm_readv "
    "process_vm_writev ptrace restart_syscall rseq sched_get_priority_max sched_get_priority_min sched_getaffinity "
    "sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr "
    "sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setpgid setpriority "
    "setrlimit setsid times vfork wait4 waitid "
    /* Ids */
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups "
    "setregid setresgid setresuid setreuid setuid "
    /* Signals and time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep rt_sigaction rt_sigpending "
    "rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack "
    "signalfd signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime timer_settime "
    "timerfd_create timerfd_gettime timerfd_settime tkill "
    /* Sockets and IPC */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg "
    "sendto shutdown mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget "
    "msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget "
    /* The system */
    "getrandom setdomainname sethostname sysinfo uname";

/* These exist everywhere, so "not permitted" is the clearer answer. */
static const char forbidden[] =
    "acct add_key adjtimex bpf clock_adjtime clock_settime delete_module finit_module init_module kexec_load "
    "keyctl mount open_by_handle_at perf_event_open pivot_root reboot request_key setns settimeofday swapoff "
    "swapon syslog umount2";

/* sync() would flush every disk of the host. A guest's own needs no flushing to stay safe while it runs. */
static const char pretended[] = "sync";

static int add_names(scmp_filter_ctx context, uint32_t action, const char *names)
{
    cleanup_free char *copy = xstrdup(names);
    int r = 0;
    for (char *rest = copy, *name; r >= 0 && (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        if (number >= 0) /* Else this architecture, or this libseccomp, lacks it. */
            r = seccomp_rule_add(context, action, number, 0);
    }
    return r;
}

static int add_namespace_rules(scmp_filter_ctx context, int call)
{
    uint64_t flags = NAMESPACE_FLAGS | (call == SCMP_SYS(unshare) ? CLONE_NEWTIME : 0);
    int r = seccomp_rule_add(context, SCMP_ACT_ALLOW, call, 1, SCMP_A0(SCMP_CMP_MASKED_EQ, flags, 0));
    for (uint64_t flag = 1; r >= 0 && flag <= flags; flag <<= 1)
        if (flags & flag)
            r = seccomp_rule_add(context, SCMP_ACT_ERRNO(EPERM), call, 1, SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    return r;
}

/* With other types and protocols, the IP families lead to packet sockets, SCTP and more. */
static int add_ip_rules(scmp_filter_ctx context, unsigned family)
{
    static const unsigned open[][2] = {
        {SOCK_STREAM, 0},           {SOCK_STREAM, IPPROTO_TCP},   {SOCK_DGRAM, 0},          {SOCK_DGRAM, IPPROTO_UDP},
        {SOCK_DGRAM, IPPROTO_ICMP}, {SOCK_DGRAM, IPPROTO_ICMPV6}, {SOCK_RAW, IPPROTO_ICMP}, {SOCK_RAW, IPPROTO_ICMPV6},
    };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(open); i++)
        r = seccomp_rule_add(context, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3, SCMP_A0(SCMP_CMP_EQ, family),
                             SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, open[i][0]),
                             SCMP_A2(SCMP_CMP_EQ, open[i][1]));
    return r;
}

/* A guest could send the server a socket that lingers, and the server's loop would hang in closing it. Where the kernel
 * cannot refuse descriptors, SO_LINGER therefore does nothing. "Any other option" is spelt out bit by bit, because a
 * test for inequality would be fooled by the upper half of the register. */
static int add_option_rules(scmp_filter_ctx context)
{
    int call = SCMP_SYS(setsockopt);
    cleanup_close int trial = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (setsockopt(trial, SOL_SOCKET, SO_PASSRIGHTS, &(int){0}, sizeof(int)) == 0)
        return seccomp_rule_add(context, SCMP_ACT_ALLOW, call, 0);

    int r = seccomp_rule_add(context, SCMP_ACT_ERRNO(0), call, 2, SCMP_A1(SCMP_CMP_EQ, SOL_SOCKET),
                             SCMP_A2(SCMP_CMP_EQ, SO_LINGER));
    for (unsigned bit = 1; r >= 0 && bit < 512; bit <<= 1) {
        r = seccomp_rule_add(context, SCMP_ACT_ALLOW, call, 1, SCMP_A1(SCMP_CMP_MASKED_EQ, bit, ~SOL_SOCKET & bit));
        if (r >= 0)
            r = seccomp_rule_add(context, SCMP_ACT_ALLOW, call, 1, SCMP_A2(SCMP_CMP_MASKED_EQ, bit, ~SO_LINGER & bit));
    }
    return r;
}

/* Each other family is a body of kernel code that nothing here needs, and some (vsock) ignore namespaces. They answer
 * as on a kernel built without them, which is what sudo and libc are prepared for. */
static int add_socket_rules(scmp_filter_ctx context)
{
    int socket = SCMP_SYS(socket);
    int r = seccomp_rule_add(context, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1, SCMP_A0(SCMP_CMP_EQ, AF_UNIX));
    for (unsigned family = 0; r >= 0 && family < AF_MAX; family++) {
        if (family == AF_INET || family == AF_INET6)
            r = add_ip_rules(context, family);
        else if (family != AF_NETLINK)
            r = seccomp_rule_add(context, family == AF_UNIX ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EAFNOSUPPORT), socket, 1,
                                 SCMP_A0(SCMP_CMP_EQ, family));
    }
    for (unsigned protocol = 0; r >= 0 && protocol < MAX_LINKS; protocol++) {
        bool open = protocol == NETLINK_ROUTE || protocol == NETLINK_SOCK_DIAG || protocol == NETLINK_KOBJECT_UEVENT;
        r = seccomp_rule_add(context, open ? SCMP_ACT_ALLOW : SCMP_ACT_ERRNO(EPROTONOSUPPORT), socket, 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_EQ, protocol));
    }
    return r;
}

static int add_rules(scmp_filter_ctx context)
{
    int r = seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, 2); /* A binary tree, not a list. */
    if (r >= 0)
        r = add_names(context, SCMP_ACT_ALLOW, allowed);
    if (r >= 0)
        r = add_names(context, SCMP_ACT_ERRNO(EPERM), forbidden);
    if (r >= 0)
        r = add_names(context, SCMP_ACT_ERRNO(0), pretended);
    if (r >= 0)
        r = add_namespace_rules(context, SCMP_SYS(clone));
    if (r >= 0)
        r = add_namespace_rules(context, SCMP_SYS(unshare));
    if (r >= 0)
        r = add_option_rules(context);
    return r < 0 ? r : add_socket_rules(context);
}

int seccomp_compile(struct sock_fprog *ret, struct error *err)
{
    cleanup_close int file = memfd_create("seccomp", MFD_CLOEXEC);
    if (file < 0)
        return error_set(err, errno, "compile the seccomp filter");
    scmp_filter_ctx context = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int r = context ? add_rules(context) : -ENOMEM;
    if (r >= 0)
        r = seccomp_export_bpf(context, file);
    seccomp_release(context);
    if (r < 0)
        return error_set(err, r, "compile the seccomp filter");

    size_t most = BPF_MAXINSNS * sizeof(struct sock_filter);
    ret->filter = xzalloc(most);
    ssize_t size = pread(file, ret->filter, most, 0);
    if (size < 0)
        return error_set(err, errno, "read the seccomp filter");
    ret->len = (unsigned short)((size_t)size / sizeof(struct sock_filter));
    return 0;
}

int seccomp_install(const struct sock_fprog *filter, struct error *err)
{
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, filter) < 0)
        return error_set(err, errno, "install the seccomp filter");
    return 0;
}
