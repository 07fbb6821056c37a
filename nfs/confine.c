/* To act for any of the guest's users, and to open files by their handles, it needs root's powers over files. It keeps
 * those alone, under a root directory that it has no system call to leave. */
#include "nfs/confine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#define OPEN_FILES_MAX 16

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

static const char calls[] =
    "accept4 brk close exit_group fchmod fchownat fcntl fstat fstatfs fsync ftruncate futex getdents64 linkat lseek "
    "madvise mkdirat mknodat mremap munmap name_to_handle_at newfstatat openat poll ppoll pread64 pwrite64 readlinkat "
    "recvfrom renameat restart_syscall sendto setfsgid setfsuid setgroups symlinkat unlinkat utimensat write";

static int keep_capabilities(void)
{
    uint32_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH | 1U << CAP_FOWNER |
                    1U << CAP_FSETID | 1U << CAP_SETGID | 1U << CAP_SETUID;
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{.effective = kept, .permitted = kept}};
    return (int)syscall(SYS_capset, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, sets);
}

static int add_rules(scmp_filter_ctx filter)
{
    int r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0));
    /* Other values stand for filesystems that need no descriptor, such as that of the host's processes. */
    if (r >= 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(open_by_handle_at), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, (uint32_t)AT_FDCWD));
    cleanup_free char *names = xstrdup(calls);
    for (char *rest = names, *name; r >= 0 && (name = strsep(&rest, " "));)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, seccomp_syscall_resolve_name(name), 0);
    return r;
}

int confine_to_volume(struct error *err)
{
    if (chroot(".") < 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 || keep_capabilities() < 0)
        return error_set(err, errno, "confine itself to the volume");

    CLEANUP(seccomp_release) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int r = filter ? add_rules(filter) : -ENOMEM;
    if (r >= 0)
        r = seccomp_load(filter);
    return r < 0 ? error_set(err, r, "install the seccomp filter") : 0;
}
