#include "engine/guest/events.h"

#include "common/clock.h"
#include "envd/protocol.h"

/* A guest that says more has to wait, and an honest envd then drops events. */
#define LINES_PER_PERIOD 256
#define PERIOD 100

struct events {
    struct stream *stream;
    struct journal *journal;
    struct timer *period;
    int lines;
};

static void take_log(struct journal *journal, const json_t *log)
{
    json_t *fields = NULL;
    const char *message = json_get_string(log, "message");
    int level = log_level_parse(json_get_string(log, "level"));
    if (message && level >= 0 && json_read_string_map(log, "fields", &fields, NULL) >= 0)
        journal_log(journal, level, message, fields);
}

static int64_t bytes_of(const json_t *metrics, const char *key)
{
    int64_t value = 0;
    json_read_int(metrics, key, 0, GIB(1) << 20, &value, NULL);
    return value;
}

static void take_metrics(struct journal *journal, const json_t *metrics)
{
    double percent = json_number_value(json_object_get(metrics, "cpu_used_pct"));
    journal_sample(journal,
                   &(struct sample){
                       .time = clock_wall(),
                       .cpu_percent = MIN(MAX(percent, 0), 100),
                       .memory_used = bytes_of(metrics, "mem_used"),
                       .memory_cache = bytes_of(metrics, "mem_cache"),
                       .disk_used = bytes_of(metrics, "disk_used"),
                       .disk_total = bytes_of(metrics, "disk_total"),
                   },
                   json_is_true(json_object_get(metrics, "still")));
}

static void read_events(void *data)
{
    struct events *events = data;
    struct buf *in = &events->stream->in;
    while (events->lines < LINES_PER_PERIOD) {
        const char *end = memchr(buf_data(in), '\n', MIN(in->size, ENVD_EVENT_MAX));
        if (!end && in->size < ENVD_EVENT_MAX)
            break;
        size_t size = end ? (size_t)(end - buf_data(in)) + 1 : ENVD_EVENT_MAX;
        cleanup_json json_t *event = json_loadb(buf_data(in), size, 0, NULL);
        buf_consume(in, size);
        if (json_is_object(json_object_get(event, "metrics")))
            take_metrics(events->journal, json_object_get(event, "metrics"));
        else
            take_log(events->journal, json_object_get(event, "log"));
        if (events->lines++ == 0)
            timer_start(events->period, PERIOD);
    }
    buf_trim(in);
    stream_kick(events->stream);
}

static void on_period_over(void *data)
{
    struct events *events = data;
    events->lines = 0;
    read_events(events);
}

struct events *events_new(struct stream *stream, struct journal *journal)
{
    struct events *events = xzalloc(sizeof(*events));
    *events = (struct events){stream, journal, timer_new(on_period_over, events), 0};
    stream_set_owner(stream, read_events, events);
    return events;
}

void events_free(struct events *events)
{
    if (!events)
        return;
    journal_end_run(events->journal);
    stream_free(events->stream);
    timer_free(events->period);
    free(events);
}
