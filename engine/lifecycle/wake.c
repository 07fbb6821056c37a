/* Making a sandbox run, or run for longer: whichever its state calls for when its turn comes. */
#include "common/clock.h"
#include "engine/lifecycle/steps.h"

#define WOKEN_LIFETIME_MIN SECONDS(300)

static int64_t new_end(const struct operation *operation, const struct sandbox_record *record)
{
    return MIN(clock_wall() + operation->lifetime, record->started_at + engine_max_lifetime(operation->engine));
}

static void begin_prolong(struct operation *operation)
{
    operation->record.ends_at = new_end(operation, &operation->record);
}

static const struct operation_type *choose_prolong(struct operation *operation);

static const struct operation_type prolong_type = {
    .name = "update",
    .event = EVENT_UPDATE,
    .choose = choose_prolong,
    .begin = begin_prolong,
};

static const struct operation_type *choose_prolong(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    if (record->state != STATE_RUNNING)
        return operation_refuse(operation, "set the timeout of");
    return !operation->only_extend || new_end(operation, record) > record->ends_at ? &prolong_type : NULL;
}

static const struct step resume_steps[] = {
    {"thaw", step_thaw, undo_thaw},
    {"open the streams", step_open_links, NULL},
    {"begin the run", step_begin_run, NULL},
    {0},
};

/* Only a suspend's own snapshot continues where the processes left off. */
static bool rewinds(const struct operation *operation)
{
    const struct sandbox_record *before = &operation->before;
    return operation->with_memory && (before->state != STATE_SUSPENDED || before->memory_lost ||
                                      !streq(before->snapshot, operation->source->stored.record.id));
}

/* After a rollback, the snapshot that it went back to is its latest. */
static void begin_boot(struct operation *operation)
{
    boot_begin(operation);
    operation->record.rewinds += rewinds(operation);
    if (operation->source && streq(operation->source->stored.record.sandbox, operation->record.id))
        TEXT_COPY(operation->record.snapshot, operation->source->stored.record.id);
}

static const struct operation_type resume_type = {
    .name = "resume",
    .event = EVENT_RESUME,
    .steps = resume_steps,
    .timeout = QUICK,
    .message = "Sandbox resumed",
};

static const struct operation_type restore_type = {
    .name = "restore",
    .event = EVENT_RESTORE,
    .steps = boot_steps,
    .timeout = QUICK,
    .message = "Sandbox restored from a snapshot, with its memory",
    .begin = begin_boot,
};

static const struct operation_type start_type = {
    .name = "start",
    .event = EVENT_START,
    .steps = boot_steps,
    .timeout = QUICK,
    .message = "Sandbox started from its disk alone",
    .begin = begin_boot,
};

static const struct operation_type *choose_boot(struct operation *operation, bool memory_wanted)
{
    operation->with_memory = memory_wanted && operation->source && operation->source->stored.record.has_memory;
    return operation->with_memory ? &restore_type : &start_type;
}

static const struct operation_type *choose_wake(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    enum wake_kind kind = operation->wake;
    if (record->state == STATE_RUNNING)
        return kind == WAKE_ON_TRAFFIC ? NULL : choose_prolong(operation);
    if (!state_is_resting(record->state) || (kind == WAKE_ON_TRAFFIC && !engine_has_memory(record)))
        return operation_refuse(operation, "resume");
    if (record->state == STATE_PAUSED && kind != WAKE_FROM_DISK)
        return &resume_type;

    /* The disk that a dead guest left is newer than any snapshot. */
    if (record->state == STATE_FAILED && !isempty(record->slot))
        return &start_type;
    const char *point = record_restart_point(record);
    if (streq(point, ORIGIN_IMAGE))
        return &start_type;
    operation->source = snapshot_hold(snapshot_find(operation->engine, point));
    if (!operation->source) {
        if (record->recovered_at != 0 && isempty(record->snapshot))
            error_format(&operation->error, EIO, false,
                         "the sandbox's node was lost before any snapshot of it was stored");
        else
            error_format(&operation->error, EIO, false, "snapshot %s is missing", record->snapshot);
        return NULL;
    }
    return choose_boot(operation, kind != WAKE_FROM_DISK && record->state != STATE_STOPPED);
}

static const struct operation_type *choose_use(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    if (record->state != STATE_RUNNING && !engine_wakes_for(record, operation->use))
        return operation_refuse(operation, "use");
    return choose_wake(operation);
}

/* A template does not follow its sandbox from node to node. */
static bool owns_source(struct operation *operation)
{
    const struct snapshot_record *source = operation->source ? &operation->source->stored.record : NULL;
    if (!source || !streq(source->sandbox, operation->sandbox->record.id))
        error_format(&operation->error, EINVAL, false, "the sandbox has no such snapshot");
    else if (operation->engine->cluster && !isempty(source->template_id))
        error_format(&operation->error, EINVAL, false,
                     "in a cluster a sandbox rolls back to a checkpoint, not to a template");
    return operation->error.code == 0;
}

static const struct operation_type *choose_rollback(struct operation *operation)
{
    return owns_source(operation) ? choose_boot(operation, true) : NULL;
}

static void begin_rewind(struct operation *operation)
{
    struct sandbox_record *record = &operation->record;
    TEXT_COPY(record->snapshot, operation->source->stored.record.id);
    record->slot[0] = '\0';
    record->time_left = 0;
    if (operation->before.state == STATE_RUNNING) {
        record->rested_at = clock_wall();
        record->ends_at = MIN(record->ends_at, record->rested_at);
    }
}

/* The present disk is about to go, so the other must be whole. */
static int check_source(struct operation *operation, struct error *err)
{
    return snapshot_make_ready(operation->engine, operation->source, true, err);
}

static const struct operation_type rewind_type = {
    .name = "rewind",
    .event = EVENT_REWIND,
    .steps = (const struct step[]){{"check the snapshot", check_source, NULL}, {0}},
    .synced = true,
    .message = "Sandbox stopped, with the disk of a snapshot",
    .begin = begin_rewind,
};

static const struct operation_type *choose_rewind(struct operation *operation)
{
    return owns_source(operation) ? &rewind_type : NULL;
}

void engine_set_lifetime(const struct sandbox_record *sandbox, int64_t lifetime, bool only_extend,
                         struct completion completion)
{
    struct operation *operation = operation_submit(sandbox_of(sandbox), &prolong_type, completion);
    operation->lifetime = lifetime;
    operation->only_extend = only_extend;
}

void engine_wake(const struct sandbox_record *sandbox, enum wake_kind kind, int64_t lifetime,
                 struct completion completion)
{
    static const struct operation_type type = {.choose = choose_wake};
    struct operation *operation = operation_submit(sandbox_of(sandbox), &type, completion);
    operation->wake = kind;
    operation->lifetime = lifetime;
    operation->only_extend = true;
}

void engine_rollback(const struct sandbox_record *sandbox, const char *snapshot, int64_t lifetime,
                     struct completion completion)
{
    static const struct operation_type type = {.choose = choose_rollback};
    struct operation *operation = operation_submit(sandbox_of(sandbox), &type, completion);
    operation->source = snapshot_hold(snapshot_find(operation->engine, snapshot));
    operation->lifetime = lifetime;
}

void engine_rewind(const struct sandbox_record *sandbox, const char *snapshot, struct completion completion)
{
    static const struct operation_type type = {.choose = choose_rewind};
    struct operation *operation = operation_submit(sandbox_of(sandbox), &type, completion);
    operation->source = snapshot_hold(snapshot_find(operation->engine, snapshot));
}

void lifecycle_use(struct sandbox *sandbox, enum use use, struct completion completion)
{
    static const struct operation_type type = {.choose = choose_use};
    struct operation *operation = operation_submit(sandbox, &type, completion);
    operation->use = use;
    operation->wake = WAKE_ON_TRAFFIC;
    operation->lifetime = sandbox->record.time_left ?: MAX(sandbox->record.lifecycle.lifetime, WOKEN_LIFETIME_MIN);
}
