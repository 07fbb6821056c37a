/* A process in a sandbox, with its streams, through a session of the native API. While one is open, signals come to
 * remote_next() and do not end the program, so that the process is not left behind. */
#pragma once

#include "server/cli/wire.h"

#define REMOTE_CHUNK ((size_t)KIB(48)) /* A good size for input. */

struct remote {
    struct client *client;
    struct wire *wire;
    char *path; /* For signals. NULL once the process has ended, or is out of reach. */
    int signals;
    bool has_terminal;
    bool deaf; /* It takes no more input. */
    bool caught_up, just_fed;
    int64_t sent;
    struct buf output;
};

enum remote_event {
    REMOTE_STDOUT, /* These two leave their bytes in `output`, until the next call. */
    REMOTE_STDERR,
    REMOTE_EXITED,    /* With its status. */
    REMOTE_SIGNALLED, /* This program was, with that number. */
    REMOTE_HUNGRY,    /* The input is ready, and there is room to send it. */
};

#define REMOTE_NO_INPUT (-1)
#define REMOTE_INPUT_READY (-2)

/* `settings` is the body of the API's "commands", less the command. Fails with -ENOEXEC if there is no such program.
 * Either way, end with remote_done(). */
int remote_start(struct remote *remote, struct client *client, const char *sandbox, const char *const *argv,
                 json_t *settings, struct error *err);
/* If the process still runs, this ends it. All zeroes is one that was never started. */
void remote_done(struct remote *remote);

#define cleanup_remote __attribute__((cleanup(remote_done)))

/* Waits, and returns an event. `input` is a descriptor to watch, or one of the two above. */
int remote_next(struct remote *remote, int input, int *ret_number, struct error *err);
void remote_write(struct remote *remote, const void *bytes, size_t size);
void remote_end_input(struct remote *remote);
void remote_resize(struct remote *remote, int columns, int rows);
void remote_signal(struct remote *remote, int number);
