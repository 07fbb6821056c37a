/* Starts a program as a user, in a session of its own, on pipes or a terminal. */
#pragma once

#include <sys/ioctl.h>

#include "envd/user.h"

struct spawn_request {
    char **argv, **environment;
    const char *search_path; /* Where to look for an argv[0] without a slash. */
    const char *directory;
    const struct user *user;
    const struct winsize *terminal; /* NULL for pipes. */
    bool with_input;                /* On pipes: else stdin is /dev/null. */
    bool strict; /* A program that cannot be run is an error: -ENOENT if it is missing, else -EINVAL. */
};

struct spawned {
    pid_t pid;
    int fds[3]; /* Our ends of stdin, stdout and stderr, or -1. A terminal has the first two. */
};

/* Unless it is strict, a program that cannot be run says why and exits with 126 or 127, as in a shell. */
int spawn(const struct spawn_request *request, struct spawned *ret, struct error *err);
