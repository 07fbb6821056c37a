#include "common/log.h"

#include <stdarg.h>

const char *const log_level_names[LEVEL_COUNT + 1] = {"debug", "info", "warn", "error", NULL};

static enum log_level threshold = LEVEL_INFO;

int log_level_parse(const char *name)
{
    for (int level = 0; level < LEVEL_COUNT; level++)
        if (streq(name, log_level_names[level]))
            return level;
    return -EINVAL;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const prefixes[LEVEL_COUNT] = {"debug: ", "", "warning: ", "error: "};
    if (level < threshold)
        return;

    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    dprintf(STDERR_FILENO, "%s: %s%s\n", program_invocation_short_name, prefixes[level], message);
}
