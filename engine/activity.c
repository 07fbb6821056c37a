#include "common/clock.h"
#include "engine/operation.h"
#include "envd/protocol.h"

#define HOLD_INTERVAL SECONDS(1)
#define SAMPLE_WAIT_MAX ((int64_t)3 * ENVD_METRICS_INTERVAL) /* A guest may send none. */

static const char *const action_names[] = {
    [IDLE_NONE] = "none", [IDLE_PAUSE] = "pause",   [IDLE_SUSPEND] = "suspend",
    [IDLE_STOP] = "stop", [IDLE_DELETE] = "delete",
};

void engine_note_use(const struct sandbox_record *sandbox, enum use use)
{
    struct sandbox_record *record = &sandbox_of(sandbox)->record;
    record->accessed_at = clock_wall();
    if (use == USE_COMMAND)
        record->commanded_at = record->accessed_at;
}

bool engine_wakes_for(const struct sandbox_record *sandbox, enum use use)
{
    size_t i;
    json_t *trigger;
    json_array_foreach(json_object_get(sandbox->lifecycle.idle, "wake"), i, trigger)
        if (use == USE_COMMAND || streq(json_string_value(trigger), "access"))
            return true;
    return sandbox->lifecycle.auto_resume || sandbox->time_left > 0;
}

bool engine_admits(const struct sandbox_record *sandbox, enum use use)
{
    switch (sandbox->state) {
    case STATE_CREATING:
    case STATE_STARTING:
    case STATE_RUNNING:
    case STATE_RESUMING:
    case STATE_RESTORING:
        return true;
    case STATE_PAUSING:
    case STATE_PAUSED:
    case STATE_SUSPENDING:
    case STATE_SUSPENDED:
        return engine_wakes_for(sandbox, use);
    default:
        return false;
    }
}

struct entry {
    struct task task;
    struct engine *engine;
    char sandbox[ID_SIZE];
    enum use use;
    struct completion completion;
};

/* A snapshot may take long, and holds up no stream for longer than it must. */
static bool runs_on(const struct sandbox *sandbox)
{
    const struct operation *operation;
    TAILQ_FOREACH(operation, &sandbox->operations, link)
        if (operation->order || operation->type->event != EVENT_CHECKPOINT)
            return false;
    return sandbox->record.state == STATE_RUNNING;
}

static void admit(void *data)
{
    cleanup_free struct entry *entry = data;
    /* Even if it has been deleted in this turn of the loop, it is still there. */
    struct sandbox *sandbox = sandbox_of(engine_find(entry->engine, NULL, entry->sandbox));
    if (!runs_on(sandbox))
        lifecycle_use(sandbox, entry->use, entry->completion);
    else if (entry->completion.run)
        entry->completion.run(entry->completion.data, &(struct outcome){.sandbox = &sandbox->record});
}

void engine_use(const struct sandbox_record *sandbox, enum use use, struct completion completion)
{
    if (engine_admits(sandbox, use))
        engine_note_use(sandbox, use);
    if (!runs_on(sandbox_of(sandbox))) {
        lifecycle_use(sandbox_of(sandbox), use, completion);
        return;
    }
    struct entry *entry = xzalloc(sizeof(*entry));
    *entry = (struct entry){{.run = admit, .data = entry}, sandbox_of(sandbox)->engine, "", use, completion};
    TEXT_COPY(entry->sandbox, sandbox->id);
    task_queue(&entry->task);
}

static bool has_streams(const struct sandbox *sandbox)
{
    return sandbox->channel &&
           channel_count(sandbox->channel, ENVD_HTTP) + channel_count(sandbox->channel, ENVD_TUNNEL) > 0;
}

static int64_t clock_start(const struct sandbox *sandbox, const char *clock, bool held)
{
    const struct sandbox_record *record = &sandbox->record;
    if (streq(clock, "command"))
        return MAX(record->commanded_at, record->started_at);
    int64_t accessed = held ? clock_wall() : MAX(record->accessed_at, record->started_at);
    if (!streq(clock, "guest"))
        return accessed;
    const json_t *extension = json_object_get(record->lifecycle.idle, "extension");
    int64_t busy = sandbox->journal.busy_at;
    return MAX(accessed, extension ? MIN(busy, accessed + json_integer_value(extension)) : busy);
}

/* A sample taken just after the clock's start says more about the time before it. If the guest was busy after that
 * start, its extension has run out. */
static bool awaits_sample(const struct sandbox *sandbox, int64_t start, int64_t after)
{
    const struct journal *journal = &sandbox->journal;
    return sandbox->record.state == STATE_RUNNING && journal->busy_at <= start && journal->still_since < start &&
           journal->sampled_at < start + MIN(after, ENVD_METRICS_INTERVAL);
}

static int64_t stage_time(const struct sandbox *sandbox, const json_t *stage, bool held)
{
    const char *clock = json_get_string(stage, "clock");
    int64_t start = clock_start(sandbox, clock, held), after = json_integer_value(json_object_get(stage, "after"));
    int64_t soon = clock_wall() + HOLD_INTERVAL;
    if (held)
        return MAX(start + after, soon);
    if (streq(clock, "guest") && awaits_sample(sandbox, start, after))
        return MAX(start + after, MIN(soon, start + SAMPLE_WAIT_MAX));
    return start + after;
}

/* Where memory cannot be saved, a pause is as near as it gets to a suspend. */
static enum idle_action action_of(const struct sandbox *sandbox, const json_t *stage)
{
    enum idle_action action = IDLE_DELETE;
    while (action > IDLE_NONE && !streq(action_names[action], json_get_string(stage, "action")))
        action--;
    return action == IDLE_SUSPEND && sandbox->engine->no_memory.code != 0 ? IDLE_PAUSE : action;
}

/* How far it has gone already. */
static enum idle_action action_reached(enum sandbox_state state)
{
    switch (state) {
    case STATE_PAUSING:
    case STATE_PAUSED:
        return IDLE_PAUSE;
    case STATE_SUSPENDING:
    case STATE_SUSPENDED:
        return IDLE_SUSPEND;
    case STATE_STOPPING:
    case STATE_STOPPED:
    case STATE_FAILED:
        return IDLE_STOP;
    case STATE_DELETING:
    case STATE_DELETED:
        return IDLE_DELETE;
    default:
        return IDLE_NONE;
    }
}

enum idle_action idle_next(const struct sandbox *sandbox, int64_t *ret_time)
{
    const json_t *stages = json_object_get(sandbox->record.lifecycle.idle, "stages"), *stage;
    bool held = stages && has_streams(sandbox);
    enum idle_action next = IDLE_NONE;
    size_t i;
    json_array_foreach(stages, i, stage) {
        enum idle_action action = action_of(sandbox, stage);
        int64_t time = stage_time(sandbox, stage, held);
        if (action > action_reached(sandbox->record.state) && (next == IDLE_NONE || time < *ret_time)) {
            next = action;
            *ret_time = time;
        }
    }
    return next;
}

int64_t engine_next_deadline(const struct sandbox_record *sandbox)
{
    int64_t idle = 0;
    idle_next(sandbox_of(sandbox), &idle);
    if (sandbox->state != STATE_RUNNING)
        return idle;
    if (idle != 0)
        return MIN(idle, sandbox->ends_at);
    int64_t latest = sandbox->started_at + engine_max_lifetime(sandbox_of(sandbox)->engine);
    return sandbox->lifecycle.lifetime > 0 || sandbox->ends_at < latest ? sandbox->ends_at : 0;
}

const json_t *idle_sole_stage(const json_t *idle)
{
    const json_t *stages = json_object_get(idle, "stages"), *stage = json_array_get(stages, 0);
    const char *action = json_get_string(stage, "action");
    bool plain =
        streq(json_get_string(stage, "clock"), "access") && (streq(action, "suspend") || streq(action, "delete"));
    return plain && json_array_size(stages) == 1 ? stage : NULL;
}
