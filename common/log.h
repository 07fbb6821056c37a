/* One line per message on stderr, from any thread: text for people, or a JSON object. Control characters are masked, so
 * text cannot forge a line. */
#pragma once

#include "common/base.h"

enum log_level {
    LEVEL_DEBUG,
    LEVEL_INFO,
    LEVEL_WARN,
    LEVEL_ERROR,
    LEVEL_COUNT
};

enum log_format {
    LOG_TEXT,
    LOG_JSON
};

extern const char *const log_level_names[LEVEL_COUNT + 1], *const log_format_names[];

/* Returns the level of that name, or -EINVAL. */
int log_level_parse(const char *name);
void log_set_level(enum log_level level);
void log_set_format(enum log_format format);
bool log_is_json(void);
bool log_shows(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF(2, 3);

#define log_debug(...) log_write(LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LEVEL_ERROR, __VA_ARGS__)
/* Says why somebody has to wait, whatever the level. */
void log_progress(const char *format, ...) PRINTF(1, 2);

struct log_field {
    const char *name, *value; /* One with an empty value is left out. */
    bool is_number;
};

/* Whatever the level. `fields` ends with one that has no name. */
void log_record(enum log_level level, const char *message, const struct log_field *fields);
