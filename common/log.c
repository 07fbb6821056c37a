/* The JSON is written here, since the spawner links this and has no jansson. */
#include "common/log.h"

#include <stdarg.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/encoding.h"

#define MESSAGE_SIZE 2048

const char *const log_level_names[LEVEL_COUNT + 1] = {"debug", "info", "warn", "error", NULL};
const char *const log_format_names[] = {[LOG_TEXT] = "text", [LOG_JSON] = "json", NULL};

static _Atomic enum log_level threshold = LEVEL_INFO;
static atomic_bool as_json;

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

void log_set_format(enum log_format format)
{
    as_json = format == LOG_JSON;
}

bool log_is_json(void)
{
    return as_json;
}

bool log_shows(enum log_level level)
{
    return level >= threshold;
}

static void put_text(struct buf *line, const char *text, bool quoted)
{
    cleanup_buf struct buf valid = {0};
    utf8_repair(&valid, text, strlen(text));
    buf_puts(line, quoted ? "\"" : "");
    for (const char *c = buf_string(&valid); *c; c++) {
        if (quoted && (*c == '"' || *c == '\\'))
            buf_puts(line, "\\");
        buf_append(line, (unsigned char)*c < ' ' || *c == 0x7f ? "?" : c, 1);
    }
    buf_puts(line, quoted ? "\"" : "");
}

void log_record(enum log_level level, const char *message, const struct log_field *fields)
{
    static const char *const prefixes[LEVEL_COUNT] = {"debug: ", "", "warning: ", "error: "};
    cleanup_buf struct buf line = {0};
    bool json = as_json;
    if (json)
        buf_printf(&line,
                   "{\"time\":\"%s\",\"level\":\"%s\",\"message\":", rfc3339_format(clock_wall(), (char[DATE_SIZE]){0}),
                   log_level_names[level]);
    else
        buf_printf(&line, "%s: %s", program_invocation_short_name, prefixes[level]);
    put_text(&line, message, json);
    for (const struct log_field *field = fields; field && field->name; field++) {
        if (isempty(field->value))
            continue;
        buf_printf(&line, json ? ",\"%s\":" : " %s=", field->name);
        put_text(&line, field->value, json ? !field->is_number : strpbrk(field->value, " \"=") != NULL);
    }
    dprintf(STDERR_FILENO, "%s%s\n", buf_string(&line), json ? "}" : "");
}

PRINTF(2, 0) static void write_formatted(enum log_level level, const char *format, va_list arguments)
{
    char message[MESSAGE_SIZE];
    vsnprintf(message, sizeof(message), format, arguments);
    log_record(level, message, NULL);
}

void log_write(enum log_level level, const char *format, ...)
{
    if (!log_shows(level))
        return;
    va_list arguments;
    va_start(arguments, format);
    write_formatted(level, format, arguments);
    va_end(arguments);
}

void log_progress(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_formatted(LEVEL_INFO, format, arguments);
    va_end(arguments);
}
