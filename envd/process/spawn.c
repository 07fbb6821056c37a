/* The child shares envd's memory until it execs, as with vfork(). It therefore allocates nothing, and changes its ids
 * by bare system calls: libc's would change those of envd's threads too. */
#include "envd/process/spawn.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/file.h"

/* The most there is, so that the OOM killer takes any workload before envd. */
#define WORKLOAD_OOM_SCORE "1000"

static const char step_chdir[] = "enter the working directory";
static const char step_execute[] = "run the program";

struct child {
    const struct spawn_request *request;
    int fds[3];
    gid_t groups[USER_GROUPS_MAX];
    size_t group_count;
    const char *failed_step;
    int error;
};

static void close_fds(int (*fds)[3])
{
    for (size_t i = 0; i < 3; i++)
        close_fd(&(*fds)[i]);
}

static int open_terminal(const struct spawn_request *request, int ours[3], int theirs[3])
{
    ours[0] = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ours[0] < 0 || ioctl(ours[0], TIOCSPTLCK, &(int){0}) < 0 || ioctl(ours[0], TIOCSWINSZ, request->terminal) < 0)
        return -errno;
    ours[1] = fcntl(ours[0], F_DUPFD_CLOEXEC, 3);
    if (ours[1] < 0)
        return -errno;
    for (int i = 0; i < 3; i++) {
        theirs[i] = ioctl(ours[0], TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
        if (theirs[i] < 0)
            return -errno;
    }
    return fchown(theirs[0], request->user->uid, (gid_t)-1) < 0 ? -errno : 0;
}

static int open_pipes(const struct spawn_request *request, int ours[3], int theirs[3])
{
    if (!request->with_input && (theirs[0] = open("/dev/null", O_RDONLY | O_CLOEXEC)) < 0)
        return -errno;
    for (int i = request->with_input ? 0 : 1; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -errno;
        theirs[i] = ends[i != 0];
        ours[i] = ends[i == 0];
        /* Opening /dev/stdout checks the pipe's owner. */
        if (fchown(theirs[i], request->user->uid, request->user->gid) < 0)
            return -errno;
    }
    return 0;
}

/* Returns the step that failed, or NULL. */
static const char *enter(const struct child *child)
{
    const struct spawn_request *request = child->request;
    if (setsid() < 0)
        return "start a session";
    for (int i = 0; i < 3; i++)
        if (dup2(child->fds[i], i) < 0)
            return "connect the standard streams";
    if (request->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return "take the terminal";

    cleanup_close int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (score < 0 || write_all(score, WORKLOAD_OOM_SCORE, strlen(WORKLOAD_OOM_SCORE)) < 0)
        return "set the OOM score";
    if (syscall(SYS_setgroups, child->group_count, child->groups) < 0 || syscall(SYS_setgid, request->user->gid) < 0 ||
        syscall(SYS_setuid, request->user->uid) < 0)
        return "become the user";
    if (chdir(request->directory) < 0)
        return step_chdir;

    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return NULL;
}

/* Returns an errno. */
static int execute(const struct spawn_request *request)
{
    const char *program = request->argv[0];
    if (strchr(program, '/')) {
        execve(program, request->argv, request->environment);
        return errno;
    }
    int error = ENOENT;
    for (const char *next = request->search_path; *next;) {
        char path[PATH_MAX];
        int size = (int)strcspn(next, ":");
        snprintf(path, sizeof(path), "%.*s/%s", size, next, program);
        execve(path, request->argv, request->environment);
        if (errno != ENOENT && errno != ENOTDIR)
            error = errno;
        next += size + (next[size] == ':');
    }
    return error;
}

static int child_main(void *data)
{
    struct child *child = data;
    child->failed_step = enter(child);
    if (child->failed_step) {
        child->error = errno;
        _exit(1);
    }
    int error = execute(child->request);
    if (child->request->strict) {
        child->failed_step = step_execute;
        child->error = error;
        _exit(1);
    }
    char message[512];
    snprintf(message, sizeof(message), "%.400s: %s\n", child->request->argv[0], strerrordesc_np(error));
    write_all(STDERR_FILENO, message, strlen(message));
    _exit(error == ENOENT ? 127 : 126);
}

static int start_child(struct child *child, struct error *err)
{
    static _Alignas(16) char stack[KIB(64)];
    pthread_mutex_lock(&user_change_lock);
    pid_t pid = clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, child);
    /* The child's change of user marked our shared memory as not dumpable. After a restore by CRIU, that would hand
     * the files in /proc/self to the host's root. */
    prctl(PR_SET_DUMPABLE, 1);
    pthread_mutex_unlock(&user_change_lock);
    if (pid < 0 && errno == EAGAIN)
        return error_say(err, EAGAIN, "cannot start a process: the sandbox is at its limit of processes");
    if (pid < 0)
        return error_set(err, errno, "cannot start a process");
    if (child->failed_step == step_chdir) /* The caller's choice is at fault, not the sandbox. */
        return error_say(err, EINVAL, "cwd '%s' cannot be entered by %s: %s", child->request->directory,
                         child->request->user->name, strerrordesc_np(child->error));
    if (child->failed_step == step_execute)
        return error_say(err, child->error == ENOENT || child->error == ENOTDIR ? ENOENT : EINVAL,
                         "cannot run '%.400s': %s", child->request->argv[0], strerrordesc_np(child->error));
    if (child->failed_step)
        return error_set(err, child->error, "cannot %s", child->failed_step);
    return pid;
}

int spawn(const struct spawn_request *request, struct spawned *ret, struct error *err)
{
    struct child child = {.request = request, .fds = {-1, -1, -1}};
    struct spawned spawned = {.fds = {-1, -1, -1}};
    child.group_count = user_groups(request->user, child.groups, USER_GROUPS_MAX);

    int r = (request->terminal ? open_terminal : open_pipes)(request, spawned.fds, child.fds);
    r = r < 0 ? error_set(err, r, "cannot make the standard streams") : start_child(&child, err);
    close_fds(&child.fds);
    if (r < 0) {
        close_fds(&spawned.fds);
        return r;
    }
    spawned.pid = r;
    *ret = spawned;
    return 0;
}
