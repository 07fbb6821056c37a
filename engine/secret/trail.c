#include "engine/secret/trail.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/log.h"
#include "common/worker.h"

#define WRITE_DELAY 250
#define BATCH_SIZE 256
#define MERGE_WINDOW 32
#define UNWRITTEN_MAX 16384 /* While the database does not keep up. */

struct batch {
    struct trail *trail;
    size_t count;
    struct secret_event events[BATCH_SIZE];
};

struct trail {
    struct store *store;
    struct workers *scribe; /* One thread, so that a read comes after the writes before it. */
    struct timer *timer;
    struct batch *batch; /* NULL if nothing is gathered. */
    size_t unwritten, dropped;
    uint64_t serial;
    secret_reporter *report;
    void *report_data;
};

struct reading {
    struct store *store;
    char tenant[ID_SIZE], id[ID_SIZE], name[NAME_SIZE];
    struct secret_event *events;
    size_t count;
    struct error error;
    secret_trail_callback *done;
    void *data;
};

static void write_batch(void *data)
{
    const struct batch *batch = data;
    struct error err;
    if (store_add_secret_events(batch->trail->store, batch->events, batch->count, &err) < 0)
        log_warn("the secrets' audit trail lost %zu events: %s", batch->count, err.message);
}

static void on_written(void *data)
{
    cleanup_free struct batch *batch = data;
    struct trail *trail = batch->trail;
    trail->unwritten -= batch->count;
    if (trail->dropped > 0)
        log_warn("the secrets' audit trail lost %zu events: the database is too slow", trail->dropped);
    trail->dropped = 0;
}

static void report_batch(const struct trail *trail)
{
    for (size_t i = 0; trail->report && trail->batch && i < trail->batch->count; i++)
        trail->report(trail->report_data, &trail->batch->events[i]);
}

void trail_report(struct trail *trail, secret_reporter *report, void *data)
{
    trail->report = report;
    trail->report_data = data;
}

static void flush(void *data)
{
    struct trail *trail = data;
    timer_stop(trail->timer);
    report_batch(trail);
    if (trail->batch)
        workers_run(trail->scribe, write_batch, on_written, TAKE(trail->batch));
}

struct trail *trail_new(struct store *store)
{
    struct trail *trail = xzalloc(sizeof(*trail));
    *trail = (struct trail){.store = store, .scribe = workers_new(1), .timer = timer_new(flush, trail)};
    return trail;
}

bool trail_busy(const struct trail *trail)
{
    return workers_busy(trail->scribe);
}

void trail_free(struct trail *trail)
{
    if (!trail)
        return;
    report_batch(trail);
    if (trail->batch)
        write_batch(trail->batch);
    free(trail->batch);
    timer_free(trail->timer);
    free(trail);
}

struct secret_event trail_event(struct trail *trail, const struct secret_record *secret, const char *kind)
{
    struct secret_event event = {.version = secret->version, .at = clock_wall(), .count = 1};
    /* Unlike a UUIDv7, this keeps the order within a millisecond. */
    trail->serial = MAX(trail->serial + 1, (uint64_t)event.at << 16);
    char noise[17];
    snprintf(event.id, sizeof(event.id), "%016" PRIx64 "%.16s", trail->serial, hex_random(noise, sizeof(noise)));
    TEXT_COPY(event.tenant, secret->tenant);
    TEXT_COPY(event.secret, secret->id);
    TEXT_COPY(event.name, secret->name);
    TEXT_COPY(event.kind, kind);
    return event;
}

static bool alike(const struct secret_event *a, const struct secret_event *b)
{
    return streq(a->sandbox, b->sandbox) && streq(a->secret, b->secret) && a->version == b->version &&
           streq(a->kind, b->kind) && streq(a->host, b->host) && a->port == b->port && streq(a->reason, b->reason);
}

static bool merge(struct batch *batch, const struct secret_event *event)
{
    for (size_t back = 1; back <= MIN(batch->count, MERGE_WINDOW); back++) {
        struct secret_event *earlier = &batch->events[batch->count - back];
        if (alike(earlier, event)) {
            earlier->count++;
            return true;
        }
    }
    return false;
}

void trail_add(struct trail *trail, const struct secret_event *event)
{
    if (trail->batch && merge(trail->batch, event))
        return;
    if (trail->unwritten == UNWRITTEN_MAX) {
        trail->dropped++;
        return;
    }
    if (!trail->batch) {
        trail->batch = xzalloc(sizeof(*trail->batch));
        trail->batch->trail = trail;
        timer_start(trail->timer, WRITE_DELAY);
    }
    trail->batch->events[trail->batch->count++] = *event;
    trail->unwritten++;
    if (trail->batch->count == BATCH_SIZE)
        flush(trail);
}

static void read_events(void *data)
{
    struct reading *reading = data;
    int r = store_list_secret_events(reading->store, reading->tenant, reading->id, reading->name, &reading->events,
                                     &reading->count, &reading->error);
    if (r >= 0 && reading->count == 0)
        error_format(&reading->error, ENOENT, false, "there is no such secret");
}

static void on_read(void *data)
{
    cleanup_free struct reading *reading = data;
    reading->done(reading->data, reading->events, reading->count, reading->error.code != 0 ? &reading->error : NULL);
    free(reading->events);
}

void trail_read(struct trail *trail, const struct secret_ref *ref, secret_trail_callback *done, void *data)
{
    struct reading *reading = xzalloc(sizeof(*reading));
    *reading = (struct reading){.store = trail->store, .done = done, .data = data};
    TEXT_COPY(reading->tenant, ref->tenant);
    TEXT_COPY(reading->id, ref->id);
    TEXT_COPY(reading->name, ref->name);
    flush(trail);
    workers_run(trail->scribe, read_events, on_read, reading);
}
