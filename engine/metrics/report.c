/* Gauges are read from what exists, in one pass over each list, so none can drift. */
#include "engine/metrics/report.h"

#include <sys/statvfs.h>

#include "engine/build/internal.h"
#include "engine/cluster/hooks.h"
#include "engine/event/webhook.h"
#include "engine/metrics/metric.h"
#include "engine/warm/internal.h"

struct report {
    struct engine *engine;
    struct statvfs pool; /* All zeroes if it cannot be read. */
    int64_t spare_mib;
    void (*done)(void *data, struct buf *text);
    void *data;
};

const struct hindrance *engine_hindrance(const struct engine *engine)
{
    static const struct hindrance stopping = {"stopping", "the server is stopping"},
                                  draining = {"draining", "the server is being drained"},
                                  pool_full = {"pool_full", "the disk pool is full"},
                                  no_lease = {"no_lease", "the node cannot reach the cluster's database"},
                                  gateway_down = {"gateway_down", "the gateway is down, so sandboxes have no network"};
    if (engine->closing)
        return &stopping;
    if (engine_is_draining(engine))
        return &draining;
    if (engine->cluster && cluster_lease_left(engine) == 0)
        return &no_lease;
    if (pool_is_full(engine))
        return &pool_full;
    return !runs_sandboxes(engine) || egress_is_up(engine->egress) ? NULL : &gateway_down;
}

static void write_gauge(struct buf *out, const char *name, const char *help, int64_t value)
{
    metric_describe(out, name, "gauge", help);
    metric_write(out, name, "", value);
}

static void write_counter(struct buf *out, const char *name, const char *help, int64_t value)
{
    metric_describe(out, name, "counter", help);
    metric_write(out, name, "", value);
}

static void write_labelled(struct buf *out, const char *name, const char *label, const char *word, int64_t value)
{
    cleanup_free char *labels = xasprintf("%s=\"%s\"", label, word);
    metric_write(out, name, labels, value);
}

static void write_sandboxes(struct buf *out, const struct engine *engine)
{
    int64_t counts[STATE_COUNT] = {0};
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        counts[sandbox->record.state] += !record_is_builder(&sandbox->record);
    metric_describe(out, "sandboxes", "gauge", "Sandboxes, without those of builds.");
    for (enum sandbox_state state = STATE_CREATING; state < STATE_DELETED; state++)
        write_labelled(out, "sandboxes", "state", state_name(state), counts[state]);
    if (engine->options.max_sandboxes > 0)
        write_gauge(out, "sandboxes_limit", "The most that may run or be paused in RAM.",
                    engine->options.max_sandboxes);
}

/* A tenant that neither uses a resource nor has a quota for it is left out, since there may be thousands. */
static void write_tenants(struct buf *out, const struct engine *engine)
{
    const struct roster *roster = tenants_roster(engine);
    cleanup_free struct holdings *usage = tenants_usage_here(engine);
    cleanup_buf struct buf quotas = {0};
    metric_describe(out, "tenant_usage", "gauge", "What counts against a tenant's quota, in that quota's unit.");
    metric_describe(&quotas, "tenant_quota", "gauge", "A tenant's quota, if it has one.");
    for (size_t i = 0; i < roster->tenant_count; i++) {
        const struct tenant_record *tenant = &roster->tenants[i];
        for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
            bool limited = tenant->quotas[quota] != NO_QUOTA;
            if (!limited && usage[i].of[quota] == 0)
                continue;
            cleanup_free char *labels = xasprintf("tenant=\"%s\",resource=\"%s\"", tenant->name, quota_names[quota]);
            if (quota != QUOTA_REQUESTS)
                metric_write(out, "tenant_usage", labels, usage[i].of[quota]);
            if (limited)
                metric_write(&quotas, "tenant_quota", labels, tenant->quotas[quota]);
        }
    }
    buf_move(out, &quotas, quotas.size);
}

static void write_warm(struct buf *out, const struct engine *engine)
{
    int64_t ready = 0, warming = 0, target = 0;
    const struct warm_pool *pool;
    TAILQ_FOREACH(pool, &engine->warm->pools, link) {
        if (has_spares(pool))
            continue;
        ready += pool->ready_count;
        warming += pool->warming;
        target += pool->target;
    }
    metric_describe(out, "warm_guests", "gauge", "Guests in all warm pools.");
    write_labelled(out, "warm_guests", "state", "ready", ready);
    write_labelled(out, "warm_guests", "state", "warming", warming);
    write_gauge(out, "warm_guests_wanted", "How many guests the warm pools are meant to have.", target);
    write_gauge(out, "warm_memory_bytes", "Memory that warm guests take.", MIB(warm_memory_mib(engine)));
}

static void write_host(struct buf *out, const struct report *report)
{
    const struct engine *engine = report->engine;
    const struct statvfs *pool = &report->pool;
    write_gauge(out, "host_cpus", "CPUs that the server may use.", engine->host_cpus);
    write_gauge(out, "host_memory_limit_bytes", "Memory that all sandboxes together may take.", engine->memory_max);
    write_gauge(out, "host_memory_spare_bytes", "Memory that is free beyond the reserve.", MIB(report->spare_mib));
    if (pool->f_blocks > 0) {
        write_gauge(out, "pool_size_bytes", "The disk pool's present size.",
                    (int64_t)(pool->f_blocks * pool->f_frsize));
        write_gauge(out, "pool_free_bytes", "What is free of that.", (int64_t)(pool->f_bavail * pool->f_frsize));
    }
    write_gauge(out, "pool_full", "1 while the disk pool is full and cannot grow.", pool_is_full(engine) != NULL);
    write_gauge(out, "admission_waiting", "Operations in the line for room on the host.", engine->admission.waiting);
    write_gauge(out, "admission_starting", "Guests that are admitted and starting.", engine->admission.starting);
    write_gauge(out, "quarantined_slots", "Guests or disks that could not be removed yet.",
                (int64_t)strv_length(engine->quarantine));
    write_gauge(out, "gateway_up", "1 while the gateway is connected.", egress_is_up(engine->egress));
    write_counter(out, "gateway_losses_total", "Times that the gateway went away.", egress_losses(engine->egress));
}

static void write_cluster(struct buf *out, const struct engine *engine)
{
    static const char *const states[] = {NODE_STARTING, NODE_READY, NODE_HINDERED, NODE_DRAINING,
                                         NODE_SILENT,   NODE_LEFT,  NODE_LOST};
    size_t count;
    const struct node_record *nodes = cluster_nodes(engine, &count);
    metric_describe(out, "cluster_nodes", "gauge", "The cluster's nodes, as this one sees them.");
    for (size_t state = 0; state < ARRAY_SIZE(states); state++) {
        int64_t found = 0;
        for (size_t i = 0; i < count; i++)
            found += node_is(&nodes[i], states[state]);
        write_labelled(out, "cluster_nodes", "state", states[state], found);
    }
    write_gauge(out, "cluster_lease_seconds", "How long sandboxes here may run unless the lease is renewed.",
                cluster_lease_left(engine) / 1000);
}

static void write_work(struct buf *out, const struct engine *engine)
{
    int64_t builds = 0, backlog = 0, failing = 0;
    const struct build *build;
    TAILQ_FOREACH(build, &engine->builder->builds, link)
        builds += build->record.started_at != 0 && build->record.finished_at == 0;
    for (const struct webhook_status *webhook = NULL; (webhook = webhook_next(engine, NULL, webhook));) {
        backlog += webhook->backlog;
        failing += webhook->failures > 0;
    }
    write_gauge(out, "builds_unfinished", "Builds that run or are queued.", builds);
    write_gauge(out, "webhook_backlog", "Events that have yet to be delivered, over all webhooks.", backlog);
    write_gauge(out, "webhooks_failing", "Webhooks whose latest attempt failed.", failing);
}

static void write_server(struct buf *out, const struct engine *engine)
{
    write_gauge(out, "draining", "1 while the server is being drained.", engine_is_draining(engine));
    write_gauge(out, "ready", "1 while /ready answers 200.", !engine_hindrance(engine));
    write_counter(out, "audit_lost_records_total", "Audit records that the database did not take.", audit_lost(engine));
}

static void measure(void *data)
{
    struct report *report = data;
    if (runs_sandboxes(report->engine))
        statvfs(report->engine->pool.path, &report->pool);
    host_spare_memory(report->engine, &report->spare_mib, NULL);
}

static void on_measured(void *data)
{
    cleanup_free struct report *report = data;
    cleanup_buf struct buf text = {0};
    metrics_write_counted(&text);
    if (runs_sandboxes(report->engine)) {
        write_sandboxes(&text, report->engine);
        write_tenants(&text, report->engine);
        write_warm(&text, report->engine);
        write_host(&text, report);
        write_work(&text, report->engine);
    }
    write_server(&text, report->engine);
    if (report->engine->cluster)
        write_cluster(&text, report->engine);
    report->done(report->data, &text);
}

void metrics_report(struct engine *engine, void (*done)(void *data, struct buf *text), void *data)
{
    struct report *report = xzalloc(sizeof(*report));
    *report = (struct report){.engine = engine, .done = done, .data = data};
    workers_run(engine->crews[CREW_METERS], measure, on_measured, report);
}

const char *engine_runtime_name(const struct engine *engine)
{
    return engine->runtime->name;
}
