#include "engine/metrics/metric.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>

#define PREFIX "alcove_"
#define MICROSECONDS 1000000

static const int64_t bounds_ms[] = {1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 120000};

static const struct family {
    const char *name, *help;
    const char *labels[4];
    /* Values of its one label that show from the start: Prometheus sees no increase in a series' first sample. */
    const char *foreseen;
    bool is_histogram;
} families[METRIC_COUNT] = {
    [METRIC_REQUESTS] = {.name = "requests_total",
                         .help = "Requests, by the status of their replies.",
                         .labels = {"api", "route", "status"}},
    [METRIC_REQUEST_DURATION] = {.name = "request_duration_seconds",
                                 .help = "Time from a request's head until its reply begins.",
                                 .labels = {"api", "method", "route"},
                                 .is_histogram = true},
    [METRIC_OPERATION_DURATION] = {.name = "operation_duration_seconds",
                                   .help = "Time that lifecycle operations took to succeed, with any wait for room.",
                                   .labels = {"operation"},
                                   .is_histogram = true},
    [METRIC_OPERATION_FAILURES] = {.name = "operation_failures_total",
                                   .help = "Lifecycle operations that were admitted and failed.",
                                   .labels = {"operation"},
                                   .foreseen = "create update pause resume suspend restore stop start rewind snapshot "
                                               "checkpoint recover delete"},
    [METRIC_ADMISSION_REFUSALS] = {.name = "admission_refusals_total",
                                   .help = "Operations that were given no room for a guest.",
                                   .labels = {"reason"},
                                   .foreseen = "quota memory disk other"},
    [METRIC_WARM_CLAIMS] = {.name = "warm_claims_total",
                            .help = "Creates that had a warm pool, by whether a guest was ready in it.",
                            .labels = {"result"},
                            .foreseen = "hit miss"},
    [METRIC_EGRESS_DENIALS] = {.name = "egress_denials_total",
                               .help = "Connections, packets and lookups of sandboxes that were blocked.",
                               .labels = {"protocol"},
                               .foreseen = "tcp udp dns other"},
    [METRIC_BUILDS] = {.name = "builds_total",
                       .help = "Builds of templates that have finished.",
                       .labels = {"result"},
                       .foreseen = "succeeded failed"},
    [METRIC_WEBHOOK_ATTEMPTS] = {.name = "webhook_attempts_total",
                                 .help = "Attempts to deliver an event to a webhook.",
                                 .labels = {"result"},
                                 .foreseen = "delivered failed blocked"},
    [METRIC_WEBHOOK_DROPS] = {.name = "webhook_dropped_events_total",
                              .help = "Events that were given up on, for their age or a full backlog."},
};

struct series {
    char labels[256]; /* First, so that a text can stand for one in a search. */
    int64_t sum;
    int64_t buckets[ARRAY_SIZE(bounds_ms) + 1];
};

static void *trees[METRIC_COUNT];

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct series *series_of(enum metric metric, va_list values)
{
    cleanup_buf struct buf labels = {0};
    for (const char *const *name = families[metric].labels; *name; name++)
        buf_printf(&labels, "%s%s=\"%.80s\"", labels.size > 0 ? "," : "", *name, va_arg(values, const char *));
    struct series **found = tfind(buf_string(&labels), &trees[metric], compare);
    if (found)
        return *found;
    struct series *series = xzalloc(sizeof(*series));
    TEXT_COPY(series->labels, buf_string(&labels));
    if (!tsearch(series, &trees[metric], compare))
        abort();
    return series;
}

void metric_add(enum metric metric, int64_t amount, ...)
{
    va_list values;
    va_start(values, amount);
    struct series *series = series_of(metric, values);
    va_end(values);
    size_t bucket = 0;
    while (bucket < ARRAY_SIZE(bounds_ms) && amount > bounds_ms[bucket] * 1000)
        bucket++;
    series->buckets[bucket]++;
    series->sum += MAX(amount, 0);
}

void metric_describe(struct buf *out, const char *name, const char *type, const char *help)
{
    buf_printf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

void metric_write(struct buf *out, const char *name, const char *labels, int64_t value)
{
    if (isempty(labels))
        buf_printf(out, PREFIX "%s %" PRId64 "\n", name, value);
    else
        buf_printf(out, PREFIX "%s{%s} %" PRId64 "\n", name, labels, value);
}

static void write_histogram(struct buf *out, const char *name, const struct series *series)
{
    int64_t count = 0;
    for (size_t i = 0; i < ARRAY_SIZE(series->buckets); i++) {
        char bound[16] = "+Inf";
        if (i < ARRAY_SIZE(bounds_ms))
            snprintf(bound, sizeof(bound), "%g", (double)bounds_ms[i] / 1000);
        count += series->buckets[i];
        buf_printf(out, PREFIX "%s_bucket{%s,le=\"%s\"} %" PRId64 "\n", name, series->labels, bound, count);
    }
    buf_printf(out, PREFIX "%s_sum{%s} %.6f\n", name, series->labels, (double)series->sum / MICROSECONDS);
    buf_printf(out, PREFIX "%s_count{%s} %" PRId64 "\n", name, series->labels, count);
}

struct walk {
    struct buf *out;
    const struct family *family;
};

static void write_series(const void *node, VISIT visit, void *data)
{
    const struct series *series = *(struct series *const *)node;
    const struct walk *walk = data;
    if (visit != postorder && visit != leaf)
        return;
    if (walk->family->is_histogram)
        write_histogram(walk->out, walk->family->name, series);
    else
        metric_write(walk->out, walk->family->name, series->labels, series->sum);
}

static void add_foreseen(enum metric metric)
{
    cleanup_free char *words = xstrdup(families[metric].foreseen);
    for (char *rest = words, *word; (word = strsep(&rest, " "));)
        metric_add(metric, 0, word);
    if (!families[metric].labels[0])
        metric_add(metric, 0);
}

void metrics_write_counted(struct buf *out)
{
    for (enum metric metric = 0; metric < METRIC_COUNT; metric++) {
        const struct family *family = &families[metric];
        add_foreseen(metric);
        metric_describe(out, family->name, family->is_histogram ? "histogram" : "counter", family->help);
        twalk_r(trees[metric], write_series, &(struct walk){out, family});
    }
}
