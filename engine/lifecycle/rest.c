/* Bringing a sandbox to rest: pause, suspend and stop. Each leaves a durable snapshot. A pause's has only the disk, and
 * is what the sandbox falls back on if the host goes down before it is suspended. */
#include "common/clock.h"
#include "engine/lifecycle/steps.h"

static void begin_rest(struct operation *operation, enum snapshot_kind kind, bool with_memory)
{
    operation->capture = capture_new(operation->sandbox, kind, with_memory);
    capture_begin(operation);
    operation->record.memory_lost = false;
    if (operation->before.state == STATE_RUNNING) {
        operation->record.rested_at = clock_wall();
        if (operation->pause.for_drain)
            operation->record.time_left = MAX(operation->record.ends_at - operation->record.rested_at, 1);
        operation->record.ends_at = MIN(operation->record.ends_at, operation->record.rested_at);
    }
    if (kind == SNAPSHOT_RESTING)
        operation->record.slot[0] = '\0';
}

static void begin_pause(struct operation *operation)
{
    operation->sandbox->hurried = false;
    operation->record.stays_paused = operation->pause.stay;
    begin_rest(operation, SNAPSHOT_PASSING, false);
}

static void begin_suspend(struct operation *operation)
{
    begin_rest(operation, SNAPSHOT_RESTING, true);
}

static void begin_stop(struct operation *operation)
{
    begin_rest(operation, SNAPSHOT_RESTING, false);
}

/* Unlike a suspend, these free nothing that object storage would have to answer for, so they do not ask it. */
static const struct step halt_steps[] = {
    {"begin the snapshot", step_begin_snapshot, undo_snapshot},
    {"detach the clients", step_detach, undo_park},
    {"flush the guest", step_sync, NULL},
    {"freeze", step_freeze, undo_freeze},
    {"save the disk", step_save_disk, NULL},
    {"seal the snapshot", step_seal, NULL},
    {0},
};

static const struct operation_type *choose_pause(struct operation *operation);
static const struct operation_type *choose_stop(struct operation *operation);
static const struct operation_type *choose_suspend(struct operation *operation);

static const struct operation_type pause_type = {
    .name = "pause",
    .event = EVENT_PAUSE,
    .steps = halt_steps,
    .timeout = QUICK,
    .crew = CREW_SAVERS,
    .synced = true,
    .message = "Sandbox paused",
    .choose = choose_pause,
    .begin = begin_pause,
};

static const struct operation_type suspend_type = {
    .name = "suspend",
    .event = EVENT_SUSPEND,
    .steps = still_steps,
    .timeout = SLOW,
    .crew = CREW_DUMPERS,
    .synced = true,
    .message = "Sandbox suspended",
    .choose = choose_suspend,
    .begin = begin_suspend,
};

static const struct operation_type stop_type = {
    .name = "stop",
    .event = EVENT_STOP,
    .steps = halt_steps,
    .timeout = QUICK,
    .crew = CREW_SAVERS,
    .synced = true,
    .message = "Sandbox stopped, keeping only its disk",
    .choose = choose_stop,
    .begin = begin_stop,
};

/* One that is at rest has its disk in a snapshot already. */
static void begin_stop_resting(struct operation *operation)
{
    operation->record.slot[0] = '\0';
    if (!operation->pause.for_drain)
        operation->record.time_left = 0;
}

static const struct operation_type stop_resting_type = {
    .name = "stop",
    .event = EVENT_STOP,
    .crew = CREW_REMOVERS,
    .synced = true,
    .message = "Sandbox stopped, keeping only its disk",
    .begin = begin_stop_resting,
};

static const struct operation_type *choose_pause(struct operation *operation)
{
    if (operation->sandbox->record.state != STATE_RUNNING)
        return operation_refuse(operation, "pause");
    return operation->pause.keep_memory ? &pause_type : &stop_type;
}

static const struct operation_type *choose_stop(struct operation *operation)
{
    return operation->sandbox->record.state == STATE_RUNNING ? &stop_type : &stop_resting_type;
}

static const struct operation_type *choose_suspend(struct operation *operation)
{
    const struct error *why = &operation->engine->no_memory;
    if (why->code != 0)
        error_format(&operation->error, EIO, false, "memory cannot be saved here: %s", why->message);
    return why->code != 0 ? NULL : &suspend_type;
}

static void begin_salvage(struct operation *operation)
{
    operation->capture = capture_new(operation->sandbox, SNAPSHOT_RESTING, false);
    capture_begin(operation);
    operation->record.slot[0] = '\0';
}

/* The disk that a dead guest left can go to another node only as a snapshot. */
static const struct operation_type salvage_type = {
    .name = "snapshot",
    .event = EVENT_UPDATE,
    .steps = still_steps,
    .timeout = SLOW,
    .crew = CREW_SAVERS,
    .synced = true,
    .begin = begin_salvage,
};

static const struct operation_type *choose_drain(struct operation *operation)
{
    enum sandbox_state state = operation->sandbox->record.state;
    if (operation->engine->drain.on && operation->engine->cluster && state == STATE_FAILED &&
        !isempty(operation->sandbox->record.slot))
        return &salvage_type;
    if (!operation->engine->drain.on || (state != STATE_RUNNING && state != STATE_PAUSED))
        return operation_refuse(operation, "drain");
    if (operation->engine->no_memory.code != 0)
        return choose_stop(operation);
    return state == STATE_RUNNING ? &pause_type : &suspend_type;
}

void lifecycle_drain(struct sandbox *sandbox, struct completion completion)
{
    static const struct operation_type type = {.choose = choose_drain};
    operation_submit(sandbox, &type, completion)->pause =
        (struct pause_request){.keep_memory = true, .for_drain = true};
}

void engine_pause(const struct sandbox_record *sandbox, struct pause_request request, struct completion completion)
{
    operation_submit(sandbox_of(sandbox), &pause_type, completion)->pause = request;
}

void engine_suspend(const struct sandbox_record *sandbox, struct completion completion)
{
    operation_submit(sandbox_of(sandbox), &suspend_type, completion);
}

void engine_stop(const struct sandbox_record *sandbox, struct completion completion)
{
    operation_submit(sandbox_of(sandbox), &stop_type, completion);
}
