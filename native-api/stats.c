/* A sandbox's figures, once or each second. */
#include <inttypes.h>

#include "engine/meter.h"
#include "native-api/events.h"
#include "native-api/values.h"

#define INTERVAL SECONDS(1)

struct watcher {
    struct request *request;
    struct reading *reading;
    struct timer *timer; /* NULL for a single reading. */
    struct event_stream events;
};

static json_t *render(const char *sandbox, const struct figures *figures)
{
    const struct usage *usage = &figures->usage;
    const struct traffic *traffic = &figures->traffic;
    const struct {
        const char *key;
        int64_t value;
    } counts[] = {
        {"memory_max", usage->memory_max},
        {"memory_current", usage->memory_used},
        {"pids_max", usage->processes_max},
        {"pids_current", usage->processes},
        {"cpu_usage_usec", usage->cpu_used_usec},
        {"network_tx_bytes", traffic->sent},
        {"network_rx_bytes", traffic->received},
        {"tcp_active_connections", traffic->tcp_flows},
        {"tcp_total_connections", traffic->connections},
        {"tcp_denied_connections", traffic->refusals},
        {"udp_active_mappings", traffic->udp_flows},
        {"bytes_forwarded", traffic->forwarded},
    };
    json_t *stats = json_pack("{s:o, s:o, s:b}", "sandbox_id", json_id("sbx_", sandbox), "cpu_max",
                              json_sprintf("%" PRId64 " %" PRId64, usage->cpu_quota_usec, usage->cpu_period_usec),
                              "net_gateway_reachable", traffic->gateway_answers);
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        json_object_set_new(stats, counts[i].key, json_integer(counts[i].value));
    return stats;
}

/* What has become of the sandbox says more than the reading's own failure. */
static void fail(struct watcher *watcher, const struct error *error)
{
    struct request *request = watcher->request;
    const struct sandbox_record *sandbox = request_sandbox(request);
    struct error err = *error;
    if (!sandbox)
        refuse_missing_sandbox(request, &err);
    else if (err.code == EBUSY)
        refuse_not_running(request, sandbox, &err);
    if (!watcher->events.request) {
        reply_error(request, &err);
        return;
    }
    bool passing = err.code != ENOENT && err.code != EBUSY;
    events_send(&watcher->events, "error", EVENT_NO_ID,
                json_pack("{s:s, s:o, s:b}", "code", error_code_of(err.code), "message", json_text(err.message),
                          "retryable", passing));
    events_end(&watcher->events);
}

static void on_figures(void *data, const struct figures *figures, const struct error *error)
{
    struct watcher *watcher = data;
    struct request *request = watcher->request;
    watcher->reading = NULL;
    if (error) {
        fail(watcher, error);
    } else if (!watcher->timer) {
        reply_json(request, 200, render(request->sandbox, figures));
    } else {
        timer_start(watcher->timer, INTERVAL);
        if (!watcher->events.request)
            events_begin(&watcher->events, request, 200);
        if (!events_congested(&watcher->events))
            events_send(&watcher->events, "metrics", EVENT_NO_ID, render(request->sandbox, figures));
    }
}

static void read_figures(void *data)
{
    struct watcher *watcher = data;
    const struct sandbox_record *sandbox = request_sandbox(watcher->request);
    if (sandbox)
        watcher->reading = reading_start(sandbox, on_figures, watcher);
    else
        fail(watcher, &(struct error){0});
}

static void on_leave(void *data)
{
    struct watcher *watcher = data;
    reading_cancel(watcher->reading);
    timer_free(watcher->timer);
    events_done(&watcher->events);
    free(watcher);
}

static int watch(struct request *request, bool repeatedly)
{
    struct watcher *watcher = request->data = xzalloc(sizeof(*watcher));
    *watcher = (struct watcher){.request = request, .timer = repeatedly ? timer_new(read_figures, watcher) : NULL};
    request_follow(request, NULL, on_leave);
    read_figures(watcher);
    return 0;
}

static int handle_stats(struct request *request, struct error *err)
{
    return watch(request, false);
}

static int handle_stream(struct request *request, struct error *err)
{
    return watch(request, true);
}

const struct route stats_routes[] = {
    {"GET", "/v1/sandboxes/{id}/stats", handle_stats, 0, NULL, 0},
    {"GET", "/v1/sandboxes/{id}/metrics-stream", handle_stream, 0, NULL, 0},
    {0},
};
