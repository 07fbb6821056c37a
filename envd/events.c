#include "envd/events.h"

#include <sys/wait.h>

#include "common/clock.h"
#include "envd/metrics.h"
#include "envd/protocol.h"

#define FIRST_DELAY 100 /* Soon, but after the first command, which is usually on its way. */

static struct stream *host;
static struct timer *metrics_timer;
static int64_t sampled_at;
static size_t links;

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

/* Every process descends from pid 1. So if that has no child, and no link but this one, only the host can make
 * anything happen. */
static bool is_still(void)
{
    return getpid() == 1 && links <= 1 && waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0;
}

static void send_metrics(void *data)
{
    sampled_at = clock_monotonic();
    json_t *sample = metrics_sample();
    if (is_still() && !stream_congested(host))
        json_object_set_new(sample, "still", json_true());
    else
        timer_start(metrics_timer, ENVD_METRICS_INTERVAL);
    send_event("metrics", sample);
}

/* The samples go on in step with those that the host has filled in. */
void events_note_links(size_t count)
{
    links = count;
    if (!host || timer_left(metrics_timer) > 0)
        return;
    int64_t now = clock_monotonic(), gone = (now - sampled_at) % ENVD_METRICS_INTERVAL;
    metrics_skip_to(now - gone);
    timer_start(metrics_timer, ENVD_METRICS_INTERVAL - gone);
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
    timer_start(metrics_timer, FIRST_DELAY);
}
