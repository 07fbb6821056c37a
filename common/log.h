/* One line per message on stderr, from any thread. Control characters are masked, so text cannot forge a line. */
#pragma once

#include "common/base.h"

enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARN,
    LEVEL_ERROR,
    LEVEL_COUNT
};

extern const char *const log_level_names[LEVEL_COUNT + 1];

/* Returns the level of that name, or -EINVAL. */
int log_level_parse(const char *name);
void log_set_level(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF(2, 3);

#define log_debug(...) log_write(LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LEVEL_ERROR, __VA_ARGS__)
