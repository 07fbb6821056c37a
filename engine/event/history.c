#include "engine/event/history.h"

#include <inttypes.h>

#include "common/clock.h"
#include "engine/operation.h"
#include "engine/store/events.h"

#define METADATA_MAX KIB(32) /* Each event has a copy. */
#define PRUNE_DELAY SECONDS(600)
#define PRUNE_STEP 2000 /* Events in one transaction, which creates have to wait for. */
#define DAY SECONDS(24 * 3600)

/* Clients know only whether a sandbox runs, so a move from one state of rest to another is no event. */
static int64_t kind_of(const struct operation *operation)
{
    enum sandbox_event event = operation->type->event;
    bool ran = operation->before.state == STATE_RUNNING, runs = operation->record.state == STATE_RUNNING;
    if (event == EVENT_CREATE)
        return HAPPENING_BIT(HAPPENING_CREATED);
    if (event == EVENT_DELETE)
        return operation->before.state == STATE_CREATING ? 0 : HAPPENING_BIT(HAPPENING_KILLED);
    if (ran && !runs)
        return HAPPENING_BIT(HAPPENING_PAUSED);
    if (event == EVENT_RESUME || event == EVENT_RESTORE || event == EVENT_START)
        return HAPPENING_BIT(HAPPENING_RESUMED);
    if (!operation->capture)
        return event == EVENT_UPDATE ? HAPPENING_BIT(HAPPENING_UPDATED) : 0;
    enum snapshot_kind saved = operation->capture->stored.record.kind;
    return saved == SNAPSHOT_TEMPLATE || saved == SNAPSHOT_CHECKPOINT ? HAPPENING_BIT(HAPPENING_CHECKPOINTED) : 0;
}

void history_describe(const struct operation *operation, struct lifecycle_event *ret)
{
    static const char *const reasons[] = {
        [END_KILLED] = "request", [END_EXPIRED] = "timeout",    [END_RETENTION] = "timeout",
        [END_IDLE] = "timeout",   [END_ABANDONED] = "orphaned",
    };
    const struct sandbox_record *before = &operation->before, *sandbox = &operation->record;
    int64_t kind = record_is_builder(sandbox) ? 0 : kind_of(operation);
    if (kind == 0)
        return;
    bool run_ended = before->state == STATE_RUNNING && sandbox->state != STATE_RUNNING;
    *ret = (struct lifecycle_event){
        .kind = kind,
        .metadata = json_dumpb(sandbox->metadata, NULL, 0, JSON_COMPACT) <= METADATA_MAX ? sandbox->metadata : NULL,
        .cpus = sandbox->makeup.resources.cpus,
        .memory_mib = sandbox->makeup.resources.memory_mib,
        .started_at = sandbox->started_at,
        .ran_for = run_ended ? MAX(operation->began_at - sandbox->started_at, 0) : -1,
        .ends_at =
            kind == HAPPENING_BIT(HAPPENING_UPDATED) && sandbox->ends_at != before->ends_at ? sandbox->ends_at : 0,
    };
    TEXT_COPY(ret->tenant, sandbox->tenant);
    TEXT_COPY(ret->sandbox, sandbox->id);
    TEXT_COPY(ret->template_id, sandbox->template_id);
    TEXT_COPY(ret->build, json_get_string(sandbox->asked, "template_build") ?: "");
    TEXT_COPY(ret->reason, kind == HAPPENING_BIT(HAPPENING_KILLED) ? reasons[operation->reason] : "");
}

struct reading {
    struct store *store;
    struct history_query query;
    struct lifecycle_event *events;
    size_t count;
    struct error error;
    history_callback *done;
    void *data;
};

static void read_events(void *data)
{
    struct reading *reading = data;
    store_list_events(reading->store, &reading->query, &reading->events, &reading->count, &reading->error);
}

static void on_read(void *data)
{
    cleanup_free struct reading *reading = data;
    reading->done(reading->data, reading->events, reading->count, reading->error.code != 0 ? &reading->error : NULL);
    for (size_t i = 0; i < reading->count; i++)
        json_decref(reading->events[i].metadata);
    free(reading->events);
}

void history_read(struct engine *engine, const struct history_query *query, history_callback *done, void *data)
{
    struct reading *reading = xzalloc(sizeof(*reading));
    *reading = (struct reading){.store = engine->store, .query = *query, .done = done, .data = data};
    workers_run(engine->crews[CREW_CLERK], read_events, on_read, reading);
}

struct pruning {
    char before[ID_SIZE];
    int64_t keep;
    bool more;
};

static void *prune_due(struct engine *engine, int64_t *ret_sleep)
{
    const struct event_options *options = &engine->options.events;
    struct pruning *pruning = xzalloc(sizeof(*pruning));
    pruning->keep = options->max_records;
    snprintf(pruning->before, ID_SIZE, "%012" PRIx64, (uint64_t)MAX(clock_wall() - options->retention_days * DAY, 0));
    return pruning;
}

static int prune_work(struct engine *engine, void *job, struct error *err)
{
    struct pruning *pruning = job;
    int r = store_prune_events(engine->store, pruning->before, pruning->keep, PRUNE_STEP, err);
    pruning->more = r == PRUNE_STEP;
    return r;
}

static int64_t prune_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct pruning *pruning = job;
    if (err)
        log_warn("cannot drop old lifecycle events: %s", err->message);
    return pruning->more ? 100 : PRUNE_DELAY;
}

const struct chore history_chore = {SECONDS(1), prune_due, prune_work, prune_conclude};
