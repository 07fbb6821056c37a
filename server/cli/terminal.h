/* The terminal on standard input, and the signals that would end the program before it had put things back. */
#pragma once

#include "common/error.h"

/* From now on SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGWINCH make the descriptor readable, and SIGPIPE does nothing. */
int terminal_catch_signals(struct error *err);
void terminal_release_signals(void);
/* The next that has come, or 0. */
int terminal_next_signal(int fd);

enum terminal_mode {
    TERMINAL_RAW,   /* Every key is passed on as it is. */
    TERMINAL_SILENT /* What is typed is not shown. */
};

int terminal_set_mode(enum terminal_mode mode, struct error *err);
/* Does nothing if no mode is set. */
void terminal_restore(void);
