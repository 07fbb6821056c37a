#include "firecracker/jail.h"

#include <ctype.h>
#include <inttypes.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/file.h"
#include "common/log.h"

#define JAILS "jails"
#define CONSOLE_MAX KIB(64)
#define CONSOLE_LINES_SHOWN 30
#define VMM_MEMORY_MIB 128 /* Firecracker's own, and room for the disk's page cache. */
#define VMM_THREADS 64
#define VM_OOM_SCORE "100"
#define DEATH_TIMEOUT SECONDS(30)

static char *jail_path(const struct vm_host *host, const char *slot)
{
    return xasprintf("%s/" JAILS "/firecracker/%s", host->directory, slot);
}

int jail_open(struct jail *jail, const struct vm_host *host, const char *slot, struct error *err)
{
    *jail = (struct jail){
        .host = host, .slot = xstrdup(slot), .path = jail_path(host, slot), .root = -1, .pidfd = -1, .console = -1};
    /* A slot's name is random, so it serves, and a later server finds the same id. */
    jail->id = VM_ID_BASE + (uid_t)(strtoull(slot, NULL, 16) % VM_ID_COUNT);
    cleanup_free char *root = xasprintf("%s/root", jail->path);
    int r = dir_make(root, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && (jail->root = open(root, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)) < 0)
        return error_set(err, errno, "open %s", root);
    return r;
}

void jail_close(struct jail *jail)
{
    if (jail->pidfd >= 0)
        waitid(P_PIDFD, (id_t)jail->pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
    close_fd(&jail->pidfd);
    close_fd(&jail->root);
    close_fd(&jail->console);
    free(TAKE(jail->slot));
    free(TAKE(jail->path));
}

int jail_link(const struct jail *jail, const char *source, const char *name, bool writable, struct error *err)
{
    if (linkat(AT_FDCWD, source, jail->root, name, 0) < 0 ||
        (writable && fchownat(jail->root, name, jail->id, jail->id, AT_SYMLINK_NOFOLLOW) < 0))
        return error_set(err, errno, "put %s into the jail", source);
    return 0;
}

bool jail_has(const struct jail *jail, const char *name)
{
    return faccessat(jail->root, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Returns a descriptor that only names it, and the path by which to use that. */
static int pin(const struct jail *jail, const char *name, mode_t type, char path[static 32], struct error *err)
{
    struct stat st;
    cleanup_close int fd = openat(jail->root, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(err, errno, "open Firecracker's %s", name);
    if ((st.st_mode & S_IFMT) != type)
        return error_say(err, EIO, "Firecracker's %s is not what it should be", name);
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    return take_fd(&fd);
}

int jail_read(const struct jail *jail, const char *name, struct error *err)
{
    char path[32];
    cleanup_close int pinned = pin(jail, name, S_IFREG, path, err);
    if (pinned < 0)
        return pinned;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open Firecracker's %s", name) : fd;
}

int jail_connect(const struct jail *jail, const char *name, struct error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    cleanup_close int pinned = pin(jail, name, S_IFSOCK, address.sun_path, err);
    if (pinned < 0)
        return pinned;
    cleanup_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return error_set(err, errno, "connect to Firecracker's %s", name);
    return take_fd(&fd);
}

/* `groups` are those to join by writing, on cgroup v1. */
static _Noreturn void run_child(const int *groups, int output, void (*become)(const void *data), const void *data)
{
    setsid();
    signals_reset();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    bool ready = write(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), VM_OOM_SCORE, strlen(VM_OOM_SCORE)) > 0;
    for (size_t i = 0; i < CGROUP_COUNT; i++)
        ready = ready && (groups[i] < 0 || write(groups[i], "0", 1) == 1);
    if (ready)
        become(data);
    const char *why = strerrordesc_np(errno), *what = "cannot run the program: ";
    _exit(writev(STDERR_FILENO, (struct iovec[]){{(char *)what, strlen(what)}, {(char *)why, strlen(why)}}, 2) < 0
              ? 126
              : 127);
}

int jail_spawn(const struct jail *jail, uint64_t flags, int output, void (*become)(const void *data), const void *data,
               int *ret_pidfd, struct error *err)
{
    cleanup_close int group = -1;
    int groups[CGROUP_COUNT];
    int r = cgroups_open_entry(&jail->host->cgroups, jail->slot, &group, groups, err);
    struct clone_args arguments = {
        .flags = flags | CLONE_PIDFD | (group >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)ret_pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)MAX(group, 0),
    };
    long pid = r < 0 ? -1 : syscall(SYS_clone3, &arguments, sizeof(arguments));
    if (pid == 0)
        run_child(groups, output, become, data);
    if (r >= 0 && pid < 0)
        r = error_set(err, errno, "start a process in slot %s", jail->slot);
    for (size_t i = 0; i < CGROUP_COUNT; i++)
        close_fd(&groups[i]);
    return r;
}

struct start {
    char **argv;
    char *root;
    int network;
};

static void become_jailer(const void *data)
{
    const struct start *start = data;
    /* The jailer makes /dev/kvm in the jail, and the pool is mounted without devices. */
    struct mount_attr usable = {.attr_set = MOUNT_ATTR_NOSUID, .attr_clr = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC};
    if (setns(start->network, CLONE_NEWNET) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
        mount(start->root, start->root, NULL, MS_BIND, NULL) == 0 &&
        mount_setattr(AT_FDCWD, start->root, 0, &usable, sizeof(usable)) == 0)
        execve(start->argv[0], start->argv, (char *[]){NULL});
}

static char **jailer_arguments(const struct jail *jail, const char *program, const struct resources *resources)
{
    char **argv = NULL;
    char *const words[] = {
        xasprintf("%s/jailer", jail->host->release),
        xstrdup("--id"),
        xstrdup(jail->slot),
        xstrdup("--exec-file"),
        xstrdup(program),
        xstrdup("--uid"),
        xasprintf("%u", jail->id),
        xstrdup("--gid"),
        xasprintf("%u", jail->id),
        xstrdup("--chroot-base-dir"),
        xasprintf("%s/" JAILS, jail->host->directory),
        xstrdup("--resource-limit"),
        xasprintf("fsize=%" PRId64, MIB(MAX(resources->disk_mib, resources->memory_mib))),
        xstrdup("--"),
        xstrdup("--api-sock"),
        xstrdup(JAIL_API),
        xstrdup("--level"),
        xstrdup("Error"),
    };
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        strv_push(&argv, words[i]);
    return argv;
}

/* Firecracker holds both ends, so it never finds that nobody reads, nor waits for room. */
static int open_console(const struct jail *jail, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/console", jail->path);
    int fd = mkfifo(path, 0600) < 0 && errno != EEXIST ? -1 : open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    return fd < 0 ? error_set(err, errno, "open %s", path) : fd;
}

int jail_start(struct jail *jail, const char *program, int network, const struct resources *resources,
               struct error *err)
{
    const struct cgroups *cgroups = &jail->host->cgroups;
    struct resources limits = {resources->cpus, resources->memory_mib + resources->memory_mib / 64 + VMM_MEMORY_MIB, 0,
                               VMM_THREADS};
    cleanup_strv char **argv = jailer_arguments(jail, program, resources);
    cleanup_free char *root = xasprintf("%s/root", jail->path);
    jail->console = open_console(jail, err);
    int r = jail->console < 0 ? jail->console : cgroups_make(cgroups, jail->slot, &limits, err);
    return r < 0 ? r
                 : jail_spawn(jail, CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC, jail->console, become_jailer,
                              &(struct start){argv, root, network}, &jail->pidfd, err);
}

int jail_adopt(struct jail *jail, struct error *err)
{
    jail->pidfd = cgroups_find_init(&jail->host->cgroups, jail->slot, err);
    if (jail->pidfd >= 0)
        jail->console = open_console(jail, NULL);
    return MIN(jail->pidfd, 0);
}

bool jail_died(const struct jail *jail, int timeout)
{
    return poll(&(struct pollfd){jail->pidfd, POLLIN, 0}, 1, timeout) > 0;
}

static int64_t pid_of(const struct jail *jail)
{
    int64_t pid = 0;
    cleanup_free char *info = xasprintf("/proc/self/fdinfo/%d", jail->pidfd);
    file_read_number(AT_FDCWD, info, "Pid:", &pid);
    return pid;
}

int jail_signal(const struct jail *jail, int number, struct error *err)
{
    return pidfd_send_signal(jail->pidfd, number, NULL, 0) < 0 ? error_say(err, ESRCH, "the VM has died") : 0;
}

int64_t jail_written(const struct jail *jail)
{
    int64_t bytes = 0;
    cleanup_free char *path = xasprintf("/proc/%" PRId64 "/io", pid_of(jail));
    file_read_number(AT_FDCWD, path, "write_bytes:", &bytes);
    return bytes;
}

static bool all_threads_stopped(int64_t pid)
{
    cleanup_free char *tasks = xasprintf("/proc/%" PRId64 "/task", pid);
    cleanup_strv char **threads = NULL;
    bool stopped = dir_list(AT_FDCWD, tasks, &threads, NULL) >= 0;
    for (char **thread = threads; stopped && *thread; thread++) {
        cleanup_free char *path = xasprintf("%s/%s/status", tasks, *thread), *status = NULL;
        stopped = file_read(AT_FDCWD, path, &status, NULL) < 0 || strstr(status, "\nState:\tT") ||
                  strstr(status, "Name:\tkvm-nx-lpage") == status; /* Runs no guest code. */
    }
    return stopped;
}

/* Not the cgroup freezer: before Linux 6.13, KVM puts a thread of its own into the cgroup that never freezes. And not
 * Firecracker's own pause, after which 1.16's vsock hangs unless a snapshot was made. */
int jail_hold(const struct jail *jail, bool on, int64_t deadline, struct error *err)
{
    int r = jail_signal(jail, on ? SIGSTOP : SIGCONT, err);
    while (r >= 0 && on && !all_threads_stopped(pid_of(jail))) {
        if (jail_died(jail, 1))
            return error_say(err, ESRCH, "the VM has died");
        if (clock_left(deadline) == 0)
            return error_say(err, ETIMEDOUT, "the VM is stuck in the host's kernel and cannot be stopped");
    }
    return r;
}

void jail_kill(const struct jail *jail)
{
    if (jail->pidfd >= 0 && pidfd_send_signal(jail->pidfd, SIGKILL, NULL, 0) == 0)
        jail_died(jail, DEATH_TIMEOUT);
}

void jail_explain(const struct jail *jail, struct error *err)
{
    cleanup_free char *text = xzalloc(CONSOLE_MAX + 1);
    ssize_t size = jail->console < 0 ? 0 : read(jail->console, text, CONSOLE_MAX);
    for (ssize_t i = 0; i < size; i++)
        if (text[i] == '\r' || (text[i] != '\n' && !isprint((unsigned char)text[i])))
            text[i] = text[i] == '\r' ? '\n' : '?';
    cleanup_strv char **lines = NULL;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (!isempty(line))
            strv_push(&lines, xstrdup(line));

    size_t count = strv_length(lines);
    const char *telling = NULL; /* The first complaint, or else the last line. */
    for (size_t i = 0; lines && i < count; i++) {
        if (i + CONSOLE_LINES_SHOWN >= count)
            log_warn("console of slot %s: %s", jail->slot, lines[i]);
        if (!telling && (strstr(lines[i], "Kernel panic") || strstr(lines[i], "error: ") || i + 1 == count))
            telling = lines[i];
    }
    cleanup_free char *sentence =
        telling ? xasprintf("Its console says: %.200s", telling) : xstrdup("Its console is empty");
    error_add_sentence(err, sentence);
}

int jail_remove(const struct vm_host *host, const char *slot, int64_t deadline, struct error *err)
{
    cleanup_free char *path = jail_path(host, slot);
    int r = cgroups_end(&host->cgroups, slot, deadline, err);
    return r < 0 ? r : tree_remove(path, err);
}

void jail_list(const struct vm_host *host, char ***slots)
{
    cleanup_free char *path = jail_path(host, "");
    cleanup_strv char **names = NULL;
    dir_list(AT_FDCWD, path, &names, NULL);
    for (char **name = names; name && *name; name++)
        if (!strv_contains(*slots, *name))
            strv_push(slots, xstrdup(*name));
}
