#include "envd/events.h"

#include "envd/metrics.h"
#include "envd/protocol.h"

static struct stream *host;
static struct timer *metrics_timer;

static void send_event(const char *kind, json_t *content)
{
    cleanup_json json_t *event = json_pack("{s:o}", kind, content);
    if (!event || !host || stream_congested(host))
        return;
    cleanup_buf struct buf line = {0};
    json_write(&line, event);
    if (line.size >= ENVD_EVENT_MAX)
        return;
    buf_printf(&host->out, "%s\n", buf_string(&line));
    stream_kick(host);
}

void events_log(enum log_level level, const char *message, json_t *fields)
{
    send_event("log",
               json_pack("{s:s, s:s, s:o}", "level", log_level_names[level], "message", message, "fields", fields));
}

static void send_metrics(void *data)
{
    send_event("metrics", metrics_sample());
    timer_start(metrics_timer, ENVD_METRICS_INTERVAL);
}

static void on_host_news(void *data)
{
    if (!host->eof)
        return;
    stream_free(TAKE(host));
    timer_stop(metrics_timer);
}

void events_attach(struct stream *stream)
{
    stream_free(host);
    host = stream;
    stream_set_owner(host, on_host_news, NULL);
    if (!metrics_timer)
        metrics_timer = timer_new(send_metrics, NULL);
    /* Soon, but after the first command, which is usually on its way. */
    timer_start(metrics_timer, 100);
}
