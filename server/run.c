/* The server is a child in a session of its own, so Ctrl-C reaches only the command. It stops when its lifeline to us
 * closes and then removes all it made, so even our death by SIGKILL leaves nothing. If it is the one to die, we do. */
#include "server/run.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/command.h"
#include "engine/template/template.h"
#include "server/environment.h"
#include "server/serve.h"

/* Not /tmp, which may be in memory. */
#define DATA_DIR_PATTERN "/var/tmp/alcove-run-XXXXXX"

static int remove_all(const struct config *config, struct error *err)
{
    const char *path = config->engine.data_dir;
    return rmdir(path) == 0 || errno == ENOENT ? 0 : serve_reset(config, err);
}

static _Noreturn void server_main(const struct config *config, int lifeline)
{
    setsid();
    signals_reset();
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    struct error err;
    if (serve(config, &(struct serve_options){.lifeline = lifeline}, &err) < 0)
        log_error("%s", err.message);
    _exit(remove_all(config, NULL) < 0);
}

static _Noreturn void command_main(char **argv, char **variables, const sigset_t *mask)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigprocmask(SIG_SETMASK, mask, NULL);
    for (char **pair = variables; *pair; pair += 2)
        setenv(pair[0], pair[1], 1);
    execvp(argv[0], argv);
    int status = errno == ENOENT ? 127 : 126;
    log_error("cannot run %s: %s", argv[0], strerror(errno));
    _exit(status);
}

static int run_command(const struct config *config, char **argv, const sigset_t *handled, const sigset_t *mask,
                       struct error *err)
{
    cleanup_strv char **variables = NULL;
    int r = environment_read(config->engine.data_dir, &variables, err);
    if (r < 0)
        return r;
    pid_t pid = fork();
    if (pid < 0)
        return error_set(err, errno, "start %s", argv[0]);
    if (pid == 0)
        command_main(argv, variables, mask);

    int status;
    for (siginfo_t info; waitpid(pid, &status, WNOHANG) != pid;) {
        /* What the terminal sends, it sends to the command too. */
        if (sigwaitinfo(handled, &info) > 0 && info.si_signo != SIGCHLD && info.si_code != SI_KERNEL)
            kill(pid, info.si_signo);
    }
    return exit_code_of(status);
}

static int run_in_directory(const struct config *config, char **argv, struct error *err)
{
    sigset_t handled, mask;
    sigemptyset(&handled);
    for (const int *number = (const int[]){SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, 0}; *number; number++)
        sigaddset(&handled, *number);
    sigprocmask(SIG_BLOCK, &handled, &mask);

    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(err, errno, "make a socket");
    pid_t server = fork();
    if (server == 0) {
        close(ends[0]);
        server_main(config, ends[1]);
    }
    int r = server < 0 ? error_set(err, errno, "start the server") : 0;
    close(ends[1]);
    if (r >= 0 && TEMP_FAILURE_RETRY(read(ends[0], &(char){0}, 1)) != 1)
        r = error_say(err, EIO, "the server did not start");
    if (r >= 0)
        r = run_command(config, argv, &handled, &mask, err);
    close(ends[0]);
    if (server > 0)
        TEMP_FAILURE_RETRY(waitpid(server, NULL, 0));
    return r;
}

int run_with_server(struct config *config, const char *public_url, char **argv, struct error *err)
{
    /* Here, where Ctrl-C can still stop a long build. */
    struct template base;
    int r = template_open_base(&base, config->engine.cache_dir, err);
    if (r < 0)
        return r;

    static char path[] = DATA_DIR_PATTERN;
    if (!mkdtemp(path))
        return error_set(err, errno, "make %s", path);
    config->engine.data_dir = path;
    /* What the file says of these belongs to the real server, which may be running. */
    config->listen = public_url ? NULL : "127.0.0.1:0";
    config->public_url = public_url;
    config->tls_certificate = config->tls_key = NULL;
    config->behind_proxy = false;
    r = run_in_directory(config, argv, err);

    struct error problem;
    if (remove_all(config, &problem) < 0)
        log_error("%s; finish with: alcove reset --yes --data-dir %s", problem.message, path);
    return r;
}
