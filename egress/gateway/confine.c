#include "egress/gateway/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "egress/wire.h"

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static const char calls[] =
#ifdef __SANITIZE_ADDRESS__
    "sigaltstack " /* ASan asks before each call that does not return. */
#endif
    "accept4 brk clock_getres clock_gettime close connect epoll_ctl epoll_pwait epoll_wait exit exit_group fcntl fstat "
    "futex getpeername getpid getrandom getsockname getsockopt gettid gettimeofday lseek madvise mremap munmap "
    "newfstatat pipe2 prlimit64 read readv recvfrom recvmsg restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn "
    "sendmsg sendto setsockopt shutdown splice sysinfo time uname write writev";

static int add_rules(scmp_filter_ctx filter)
{
    int r = 0;
    cleanup_free char *names = xstrdup(calls);
    for (char *rest = names, *name; r >= 0 && (name = strsep(&rest, " "));)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0);

    const struct {
        int call;
        struct scmp_arg_cmp only;
    } limited[] = {
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET)},
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET6)}, /* The host's resolver may be there. */
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_UNIX)},
        {SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONBIO)},
        {SCMP_SYS(openat), SCMP_A2(SCMP_CMP_MASKED_EQ, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)}, /* For resolv.conf. */
        {SCMP_SYS(mmap), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {SCMP_SYS(mprotect), SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0)},
        {SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)getpid())}, /* For abort(). */
    };
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(limited); i++)
        r = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, limited[i].call, 1, &limited[i].only);
    return r;
}

int confine(struct error *err)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || chdir("/") < 0 || setgroups(0, NULL) < 0 ||
        setresgid(GATEWAY_ID, GATEWAY_ID, GATEWAY_ID) < 0 || setresuid(GATEWAY_ID, GATEWAY_ID, GATEWAY_ID) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_set(err, errno, "give up root");

    CLEANUP(seccomp_release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int r = filter ? add_rules(filter) : -ENOMEM;
    if (r >= 0)
        r = seccomp_load(filter); /* Which also sets no_new_privs. */
    return r < 0 ? error_set(err, r, "install the seccomp filter") : 0;
}
