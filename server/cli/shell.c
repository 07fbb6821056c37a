#include <limits.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"
#include "server/cli/remote.h"
#include "server/cli/terminal.h"

#define EXIT_NOT_FOUND 127

static const char *const login_shell[] = {"/bin/sh", "-c", "[ -x /bin/bash ] && exec /bin/bash -l; exec /bin/sh -l",
                                          NULL};

struct shell {
    struct remote remote;
    bool warned; /* The process has had one signal of ours. */
    int status;  /* To exit with, or -1 while we go on. */
};

static struct winsize window(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct winsize){.ws_col = size.ws_col ?: 80, .ws_row = size.ws_row ?: 24};
}

/* With a terminal, Ctrl-C is only a key, and a signal means that we are to go. */
static void on_signal(struct shell *shell, int number)
{
    if (number == SIGWINCH) {
        if (shell->remote.has_terminal)
            remote_resize(&shell->remote, window().ws_col, window().ws_row);
    } else if (shell->remote.has_terminal || shell->warned) {
        shell->status = EXIT_SIGNALLED + number;
    } else {
        remote_signal(&shell->remote, number);
        shell->warned = true;
    }
}

/* In pieces that cannot block, so that a reader who has stopped does not keep a signal from us. */
static int show(struct shell *shell, int fd, struct error *err)
{
    struct buf *output = &shell->remote.output;
    while (output->size > 0 && shell->status < 0) {
        struct pollfd waits[] = {{fd, POLLOUT, 0}, {shell->remote.signals, POLLIN, 0}};
        poll(waits, ARRAY_SIZE(waits), -1);
        if (waits[1].revents) {
            int number = terminal_next_signal(shell->remote.signals);
            shell->warned |= !waits[0].revents && number != SIGWINCH; /* We might never see it exit. */
            on_signal(shell, number);
            continue;
        }
        ssize_t size = write(fd, buf_data(output), MIN(output->size, PIPE_BUF));
        if (size >= 0)
            buf_consume(output, (size_t)size);
        else if (errno == EPIPE)
            shell->status = EXIT_SIGNALLED + SIGPIPE;
        else if (errno != EAGAIN)
            return error_set(err, errno, "write the output");
    }
    return 0;
}

static int pass_input(struct shell *shell, struct error *err)
{
    static char bytes[REMOTE_CHUNK];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof(bytes));
    if (size > 0)
        remote_write(&shell->remote, bytes, (size_t)size);
    else if (size < 0 && errno == EAGAIN)
        return 0;
    else if (shell->remote.has_terminal)
        shell->status = EXIT_SIGNALLED + SIGHUP;
    else if (size == 0 || errno == EBADF) /* As nohup leaves it. */
        remote_end_input(&shell->remote);
    else
        return error_set(err, errno, "read the input");
    return 0;
}

static int converse(struct shell *shell, struct error *err)
{
    int r = 0;
    while (r >= 0 && shell->status < 0) {
        int number = 0;
        r = remote_next(&shell->remote, STDIN_FILENO, &number, err);
        if (r == REMOTE_STDOUT || r == REMOTE_STDERR)
            r = show(shell, r == REMOTE_STDOUT ? STDOUT_FILENO : STDERR_FILENO, err);
        else if (r == REMOTE_HUNGRY)
            r = pass_input(shell, err);
        else if (r == REMOTE_SIGNALLED)
            on_signal(shell, number);
        else if (r == REMOTE_EXITED)
            shell->status = number;
    }
    return r < 0 ? r : shell->status;
}

static int run_shell(struct cli *cli, struct error *err)
{
    char sandbox[ID_SIZE];
    cleanup_json json_t *variables = NULL;
    int r = cli_option_pairs(cli, "env", &variables, err);
    if (r >= 0)
        r = lookup_sandbox(cli->client, cli->operands[0], sandbox, err);
    if (r < 0)
        return r;

    bool interactive = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    cleanup_json json_t *settings = json_pack(
        "{s:s*, s:s*, s:O*, s:o*}", "user", cli_option(cli, "user"), "cwd", cli_option(cli, "cwd"), "env", variables,
        "pty", interactive ? json_pack("{s:i, s:i}", "cols", window().ws_col, "rows", window().ws_row) : NULL);
    const char *const *argv = cli->operands[1] ? (const char *const *)cli->operands + 1 : login_shell;
    struct shell shell = {.status = -1};
    r = remote_start(&shell.remote, cli->client, sandbox, argv, settings, err);
    if (r >= 0 && interactive)
        r = terminal_set_mode(TERMINAL_RAW, err);
    if (r >= 0) {
        on_signal(&shell, SIGWINCH); /* It may have changed meanwhile. */
        r = converse(&shell, err);
    }
    terminal_restore();
    remote_done(&shell.remote);
    if (r != -ENOEXEC)
        return r;
    output_complaint(LEVEL_ERROR, err->message);
    return EXIT_NOT_FOUND;
}

const struct command shell_command = {
    .name = "shell",
    .summary = "Open a shell in a sandbox, or run a command there",
    .run = run_shell,
    .flags = COMMAND_CLIENT | COMMAND_TENANT | COMMAND_WRAPPER,
    .operands = "SANDBOX [-- COMMAND...]",
    .options = OPTIONS({"user", "NAME", "as whom, such as root"}, {"cwd", "PATH", "where, if not in that user's home"},
                       {"env", "NAME=VALUE", "a variable; may be repeated"}),
    .details = "If standard input and output are a terminal, the command gets one. Otherwise its three streams are "
               "passed on byte for byte; then one Ctrl-C is passed on too, and a second kills it.\n"
               "It exits as the command did, with 127 if there is no such program, or with 125 if alcove failed.\n"
               "  alcove shell web -- python3 - <script.py >result.txt",
};
