#include "server/cli/terminal.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <termios.h>

static struct termios before;
static bool changed;
static sigset_t caught;

int terminal_catch_signals(struct error *err)
{
    sigemptyset(&caught);
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, 0}; *number; number++) {
        struct sigaction action;
        if (sigaction(*number, NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* As nohup leaves it. */
            sigaddset(&caught, *number);
    }
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &caught, NULL);
    int fd = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    return fd < 0 ? error_set(err, errno, "catch signals") : fd;
}

void terminal_release_signals(void)
{
    sigprocmask(SIG_UNBLOCK, &caught, NULL);
}

int terminal_next_signal(int fd)
{
    struct signalfd_siginfo info;
    return read(fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

int terminal_set_mode(enum terminal_mode mode, struct error *err)
{
    if (tcgetattr(STDIN_FILENO, &before) < 0)
        return error_set(err, errno, "read the terminal's settings");
    struct termios settings = before;
    if (mode == TERMINAL_RAW)
        cfmakeraw(&settings);
    else
        settings.c_lflag = (settings.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    changed = tcsetattr(STDIN_FILENO, TCSADRAIN, &settings) == 0;
    return changed ? 0 : error_set(err, errno, "set up the terminal");
}

void terminal_restore(void)
{
    if (changed)
        tcsetattr(STDIN_FILENO, TCSANOW, &before);
    changed = false;
}
