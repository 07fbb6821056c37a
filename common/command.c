#include "common/command.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/file.h"

/* mkfs lives in sbin, which the PATH of a plain "su" or of cron lacks. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

void signals_reset(void)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

int exit_code_of(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static char *find_program(const char *name)
{
    const char *own = getenv("PATH");
    cleanup_free char *directories = xasprintf("%s:" SYSTEM_PATH, own ? own : "");
    for (char *rest = directories, *directory; (directory = strsep(&rest, ":"));) {
        cleanup_free char *path = xasprintf("%s/%s", directory, name);
        if (directory[0] == '/' && access(path, X_OK) == 0)
            return TAKE(path);
    }
    return NULL;
}

bool command_exists(const char *name)
{
    cleanup_free char *path = find_program(name);
    return path;
}

static int run(const char *const *argv, int output, struct error *err)
{
    cleanup_free char *path = find_program(argv[0]);
    if (!path)
        return error_say(err, ENOENT, "%s is not installed", argv[0]);

    pid_t pid = fork();
    if (pid < 0)
        return error_set(err, errno, "start %s", argv[0]);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signals_reset();
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        execv(path, (char *const *)argv);
        _exit(127);
    }
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_set(err, errno, "wait for %s", argv[0]);
    return status == 0 ? 0 : error_say(err, EIO, "%s failed with status %d", argv[0], exit_code_of(status));
}

int command_run_shown(const char *const *argv, struct error *err)
{
    return run(argv, STDERR_FILENO, err);
}

int command_run(const char *const *argv, struct error *err)
{
    cleanup_close int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0)
        return error_set(err, errno, "start %s", argv[0]);
    int r = run(argv, output, err);

    cleanup_free char *path = xasprintf("/proc/self/fd/%d", output), *text = NULL;
    if (r < 0 && file_read(AT_FDCWD, path, &text, NULL) >= 0 && !isempty(text)) {
        const char *last = strrchr(text, '\n');
        return error_say(err, r, "%s: %s", argv[0], last ? last + 1 : text);
    }
    return r;
}
