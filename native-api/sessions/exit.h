/* How a process ended. */
#pragma once

#include "common/json.h"

#define SIGNAL_MAX 64

struct exit {
    int code; /* As a shell would give it. */
    int signal;
    const char *status;
    int64_t at;
};

/* Makes sense of whatever envd calls an exit. */
struct exit exit_read(const json_t *exit);
