#include "container/criu.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/command.h"
#include "common/file.h"

static const char *const common_options[] = {
    ("--work-dir=" CRIU_SCRATCH),
    "--manage-cgroups=ignore",
    "--empty-ns=net",    /* The guest's links are ours to make. */
    "--tcp-established", /* Connections over loopback have both ends inside. */
    "--file-locks",
    "--unprivileged", /* Means nothing for root. */
    "-v1",
};

struct criu_run criu_begin(const struct criu *criu, const char *action, const char *images)
{
    struct criu_run run = {.pidfd = -1, .log = -1};
    for (char **word = criu->command; *word; word++)
        criu_add(&run, *word);
    criu_add(&run, "--no-default-config");
    criu_add(&run, action);
    strv_push(&run.argv, xasprintf("--images-dir=%s", images));
    for (size_t i = 0; i < ARRAY_SIZE(common_options); i++)
        criu_add(&run, common_options[i]);
    if (streq(action, "dump")) {
        criu_add(&run, "--leave-running");
        criu_add(&run, "--network-lock=nftables");
        criu_add(&run, "--link-remap");        /* Named semaphores are mapped under a name that is gone. */
        criu_add(&run, "--skip-in-flight");    /* Else any busy server would fail the dump. */
        criu_add(&run, "--ghost-limit=2047M"); /* Open files that were deleted go into the image. */
    }
    return run;
}

void criu_add(struct criu_run *run, const char *argument)
{
    strv_push(&run->argv, xstrdup(argument));
}

void criu_run_done(struct criu_run *run)
{
    strv_free(run->argv);
    close_fd(&run->pidfd);
    close_fd(&run->log);
}

int criu_enter_scratch(void)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("scratch", CRIU_SCRATCH, "tmpfs", 0, "mode=755") < 0)
        return -errno;
    return 0;
}

static int become_criu(const struct criu *criu, const struct criu_run *run, int (*in_child)(void *data), void *data)
{
    setsid();
    signals_reset();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(run->log, STDOUT_FILENO);
    dup2(run->log, STDERR_FILENO);
    int r = in_child ? in_child(data) : 0;
    if (r >= 0 && criu->features.size > 0) {
        cleanup_close int fd = open(CRIU_SCRATCH "/criu.kdat", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
        r = fd < 0 ? -errno : write_all(fd, buf_data(&criu->features), criu->features.size);
    }
    if (r < 0)
        return r;
    execve(run->argv[0], run->argv,
           (char *[]){"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "XDG_RUNTIME_DIR=" CRIU_SCRATCH, NULL});
    return -errno;
}

int criu_start(const struct criu *criu, struct criu_run *run, int (*in_child)(void *data), void *data,
               struct error *err)
{
    run->log = memfd_create("criu", MFD_CLOEXEC);
    pid_t pid = run->log < 0 ? -1 : fork();
    if (pid < 0)
        return error_set(err, errno, "start CRIU");
    if (pid == 0) {
        int r = become_criu(criu, run, in_child, data);
        dprintf(STDERR_FILENO, "Error (start): cannot run %s: %s\n", run->argv[0], strerrordesc_np(-r));
        _exit(127);
    }
    run->pidfd = pidfd_open(pid, 0);
    if (run->pidfd >= 0)
        return 0;
    int r = error_set(err, errno, "watch CRIU");
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return r;
}

static int explain(const struct criu_run *run, struct error *err)
{
    cleanup_free char *path = xasprintf("/proc/self/fd/%d", run->log), *log = NULL;
    file_read(AT_FDCWD, path, &log, NULL);
    const char *first = "it failed and said nothing";
    int code = log && strstr(log, strerrordesc_np(ENOSPC)) ? ENOSPC : EIO;
    for (char *rest = log, *line; (line = strsep(&rest, "\n"));) {
        if (line == log && !isempty(line))
            first = line;
        /* It tries to raise its own limit, and does as well without. */
        const char *complaint = strstr(line, "Error (");
        if (complaint && strstr(complaint, "): ") && !strstr(complaint, "RLIMIT_NOFILE for self"))
            return error_say(err, code, "CRIU: %s", strstr(complaint, "): ") + strlen("): "));
    }
    return error_say(err, code, "CRIU: %s", first);
}

int criu_wait(struct criu_run *run, int64_t deadline, struct error *err)
{
    bool late = TEMP_FAILURE_RETRY(poll(&(struct pollfd){run->pidfd, POLLIN, 0}, 1, clock_left(deadline))) == 0;
    if (late)
        pidfd_send_signal(run->pidfd, SIGKILL, NULL, 0);
    siginfo_t info;
    if (TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)run->pidfd, &info, WEXITED)) < 0)
        return error_set(err, errno, "wait for CRIU");
    if (late)
        return error_say(err, ETIMEDOUT, "CRIU did not finish in time");
    return info.si_code == CLD_EXITED && info.si_status == 0 ? 0 : explain(run, err);
}
