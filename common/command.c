#include "common/command.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/embed.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"

#define MEMFD_EXEC 0x10U /* MFD_EXEC, from Linux 6.3. */

/* mkfs lives in sbin, which the PATH of a plain "su" or of cron lacks. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define LINE_MAX_SIZE 4096
#define CANCEL_POLL_TIME 100

int program_load(const char *name, const void *image, size_t size, struct error *err)
{
    cleanup_close int fd = memfd_create(name, MFD_CLOEXEC | MEMFD_EXEC);
    if (fd < 0 && errno == EINVAL)
        fd = memfd_create(name, MFD_CLOEXEC);
    int r = fd < 0 ? -errno : write_all(fd, image, size);
    embed_page_out(image, size);
    return r < 0 ? error_set(err, r, "load %s", name) : take_fd(&fd);
}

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

static pid_t start(const char *const *argv, int output, struct error *err)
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
    return pid;
}

static int finish(const char *const *argv, pid_t pid, struct error *err)
{
    int status;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_set(err, errno, "wait for %s", argv[0]);
    return status == 0 ? 0 : error_say(err, EIO, "%s failed with status %d", argv[0], exit_code_of(status));
}

static int run(const char *const *argv, int output, struct error *err)
{
    pid_t pid = start(argv, output, err);
    return pid < 0 ? pid : finish(argv, pid, err);
}

static void pass_lines(struct buf *text, bool ended, void (*on_line)(void *data, const char *line), void *data)
{
    while (text->size > 0) {
        size_t size = strcspn(buf_string(text), "\r\n");
        if (size == text->size && size < LINE_MAX_SIZE && !ended)
            return;
        cleanup_buf struct buf line = {0};
        utf8_repair(&line, buf_data(text), size);
        if (size > 0)
            on_line(data, buf_string(&line));
        buf_consume(text, MIN(size + 1, text->size));
    }
}

int command_run_followed(const char *const *argv, void (*on_line)(void *data, const char *line), void *data,
                         const atomic_bool *cancelled, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, errno, "start %s", argv[0]);
    cleanup_close int output = ends[0];
    pid_t pid = start(argv, ends[1], err);
    close(ends[1]);
    if (pid < 0)
        return pid;

    /* Also after a kill, the end of the output is what shows that its children are gone. */
    cleanup_buf struct buf text = {0};
    bool killed = false;
    for (ssize_t got = 1; got > 0;) {
        if (!killed && cancelled && *cancelled)
            killed = kill(pid, SIGKILL) == 0;
        if (poll(&(struct pollfd){.fd = output, .events = POLLIN}, 1, CANCEL_POLL_TIME) <= 0)
            continue;
        got = TEMP_FAILURE_RETRY(read(output, buf_reserve(&text, LINE_MAX_SIZE), LINE_MAX_SIZE));
        text.size += (size_t)MAX(got, 0);
        pass_lines(&text, got <= 0, on_line, data);
    }
    int r = finish(argv, pid, err);
    return killed ? error_say(err, ECANCELED, "it was cancelled") : r;
}

static void log_line(void *data, const char *line)
{
    log_progress("%s", line);
}

int command_run_shown(const char *const *argv, struct error *err)
{
    return log_is_json() ? command_run_followed(argv, log_line, NULL, NULL, err) : run(argv, STDERR_FILENO, err);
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
