#include <inttypes.h>
#include <stdarg.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "engine/build/internal.h"

#define LINE_MAX_BYTES 2048
#define OUTPUT_IN_LOG_MAX ((size_t)MIB(1))
#define OUTPUT_KEPT ((size_t)KIB(2))

static pthread_mutex_t *lock_of(const struct build *build)
{
    return &build->engine->builder->lock;
}

static void append(struct build *build, enum log_level level, const char *message)
{
    buf_printf(&build->log, "%" PRId64 " %d %s ", clock_wall(), level, isempty(build->step) ? "base" : build->step);
    size_t start = build->log.size;
    utf8_repair(&build->log, message, strnlen(message, LINE_MAX_BYTES));
    for (char *c = buf_data(&build->log) + start; c < buf_data(&build->log) + build->log.size; c++)
        if (*c == '\n')
            *c = ' ';
    buf_puts(&build->log, "\n");
}

void build_log(struct build *build, enum log_level level, const char *format, ...)
{
    char message[LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    pthread_mutex_lock(lock_of(build));
    append(build, level, message);
    pthread_mutex_unlock(lock_of(build));
}

void build_log_output(struct build *build, const char *line, bool quiet)
{
    pthread_mutex_lock(lock_of(build));
    bool full = build->log.size >= OUTPUT_IN_LOG_MAX;
    if (!quiet && !full)
        append(build, LEVEL_INFO, line);
    else if (!quiet && !build->log_full)
        append(build, LEVEL_WARN, "The log is full: further output is shown only if its step fails");
    build->log_full |= full && !quiet;

    buf_printf(&build->output, "%.*s\n", LINE_MAX_BYTES / 2, line);
    while (build->output.size > OUTPUT_KEPT)
        buf_consume(&build->output, strcspn(buf_string(&build->output), "\n") + 1);
    pthread_mutex_unlock(lock_of(build));
}

void build_enter_step(struct build *build, const char *name)
{
    pthread_mutex_lock(lock_of(build));
    TEXT_COPY(build->step, name);
    buf_clear(&build->output);
    pthread_mutex_unlock(lock_of(build));
}

char *build_last_line(struct build *build)
{
    pthread_mutex_lock(lock_of(build));
    const char *log = buf_string(&build->log), *end = log + build->log.size - (build->log.size > 0);
    const char *start = memrchr(log, '\n', (size_t)(end - log)) ?: log;
    for (int field = 0; field < 3 && start < end; field++)
        start = strchrnul(start, ' ') + 1;
    char *line = xstrndup(start, start < end ? (size_t)(end - start) : 0);
    pthread_mutex_unlock(lock_of(build));
    return line;
}

static void on_progress(void *data, const char *line)
{
    build_log_output(data, line, false);
}

struct progress build_progress(struct build *build)
{
    return (struct progress){on_progress, build, &build->abandoned};
}

json_t *build_read_log(const struct build_record *record, enum log_level level, size_t offset, size_t limit)
{
    struct build *build = build_of(record);
    json_t *entries = json_array();
    pthread_mutex_lock(lock_of(build));
    for (const char *line = record->log ?: buf_string(&build->log), *end;
         json_array_size(entries) < limit && (end = strchr(line, '\n')); line = end + 1) {
        char *rest;
        json_int_t time = strtoll(line, &rest, 10);
        long own_level = strtol(rest, &rest, 10);
        const char *step = rest + 1, *message = step < end ? memchr(step, ' ', (size_t)(end - step)) : NULL;
        if (!message || own_level < (long)level || own_level > LEVEL_ERROR)
            continue;
        if (offset > 0)
            offset--;
        else
            json_array_append_new(entries,
                                  json_pack("{s:I, s:s, s:s%, s:o}", "time", time, "level", log_level_names[own_level],
                                            "step", step, (size_t)(message - step), "message",
                                            json_text_sized(message + 1, (size_t)(end - message - 1))));
    }
    pthread_mutex_unlock(lock_of(build));
    return entries;
}
