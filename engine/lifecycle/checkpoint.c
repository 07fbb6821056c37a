/* Snapshots of a sandbox that goes on. Saving only the disk does not even hold it up: a reflink is one moment's state.
 */
#include "common/clock.h"
#include "engine/lifecycle/steps.h"

static void begin_disk(struct operation *operation)
{
    capture_begin(operation);
    operation->disk_changed = operation->sandbox->disk_changed;
}

static void begin_full(struct operation *operation)
{
    capture_begin(operation);
    channel_expect_park(operation->sandbox->channel);
}

static void conclude(struct operation *operation)
{
    if (operation->error.code == 0 && operation->capture &&
        operation->capture->stored.record.kind == SNAPSHOT_AUTOMATIC)
        operation->sandbox->disk_changed = operation->disk_changed;
}

static const struct step disk_steps[] = {
    {"check for room", step_check_room, NULL}, {"begin the snapshot", step_begin_snapshot, undo_snapshot},
    {"flush the guest", step_sync, NULL},      {"save the disk", step_save_disk, NULL},
    {"seal the snapshot", step_seal, NULL},    {0},
};

static const struct step full_steps[] = {
    {"check for room", step_check_room, NULL},
    {"begin the snapshot", step_begin_snapshot, undo_snapshot},
    {"flush the guest", step_sync, NULL},
    {"park the streams", step_park, undo_park},
    {"freeze", step_freeze, undo_freeze},
    {"save memory", step_save_memory, NULL},
    {"save the disk", step_save_disk, NULL},
    {"thaw", step_thaw, NULL},
    {"continue the streams", step_open_links, NULL},
    {"seal the snapshot", step_seal, NULL},
    {0},
};

static const struct operation_type disk_type = {
    .name = "snapshot",
    .event = EVENT_CHECKPOINT,
    .steps = disk_steps,
    .timeout = SLOW,
    .crew = CREW_SAVERS,
    .synced = true,
    .begin = begin_disk,
    .conclude = conclude,
};

static const struct operation_type full_type = {
    .name = "checkpoint",
    .event = EVENT_CHECKPOINT,
    .steps = full_steps,
    .timeout = SLOW,
    .crew = CREW_DUMPERS,
    .synced = true,
    .message = "Memory and disk saved",
    .begin = begin_full,
    .conclude = conclude,
};

static const struct operation_type paused_type = {
    .name = "checkpoint",
    .event = EVENT_UPDATE,
    .steps = still_steps,
    .timeout = SLOW,
    .crew = CREW_DUMPERS,
    .synced = true,
    .begin = capture_begin,
};

static const struct operation_type *choose(struct operation *operation)
{
    const struct snapshot_record *capture = &operation->capture->stored.record;
    if ((capture->kind == SNAPSHOT_TEMPLATE || capture->kind == SNAPSHOT_CHECKPOINT) &&
        quota_check_snapshot(operation->engine, capture->tenant, &operation->stored.claim, &operation->error) < 0)
        return NULL;
    if (operation->order && operation->sandbox->record.state == STATE_PAUSED)
        return &paused_type;
    return capture->has_memory ? &full_type : &disk_type;
}

static void submit(struct sandbox *sandbox, struct snapshot *capture, struct completion completion)
{
    static const struct operation_type type = {.choose = choose};
    operation_submit(sandbox, &type, completion)->capture = capture;
}

static const struct operation_type *choose_capture(struct operation *operation)
{
    return operation->sandbox->record.state == STATE_PAUSED ? &paused_type : choose(operation);
}

void lifecycle_capture(struct sandbox *sandbox, bool with_memory, struct completion completion)
{
    static const struct operation_type type = {.choose = choose_capture};
    operation_submit(sandbox, &type, completion)->capture = capture_new(sandbox, SNAPSHOT_PASSING, with_memory);
}

void lifecycle_keep_checkpoint(struct sandbox *sandbox, const char *id, const char *label, bool with_memory,
                               struct completion completion)
{
    struct snapshot *capture = capture_new(sandbox, SNAPSHOT_CHECKPOINT, with_memory);
    TEXT_COPY(capture->stored.record.id, id);
    TEXT_COPY(capture->stored.record.label, label ?: "");
    submit(sandbox, capture, completion);
}

void lifecycle_save_layer(struct sandbox *sandbox, const char *key, json_t *settings, bool with_memory,
                          struct completion completion)
{
    struct snapshot *capture = capture_new(sandbox, SNAPSHOT_LAYER, with_memory);
    struct snapshot_record *record = &capture->stored.record;
    TEXT_COPY(record->cache_key, key);
    TEXT_COPY(record->template_id, sandbox->record.template_id);
    TEXT_COPY(record->name, sandbox->record.template_name);
    json_decref(record->settings);
    record->settings = json_incref(settings);
    submit(sandbox, capture, completion);
}

void lifecycle_checkpoint(struct sandbox *sandbox, enum snapshot_kind kind, bool with_memory,
                          struct completion completion)
{
    submit(sandbox, capture_new(sandbox, kind, with_memory), completion);
}

void engine_checkpoint(const struct sandbox_record *sandbox, bool with_memory, struct completion completion)
{
    lifecycle_checkpoint(sandbox_of(sandbox), SNAPSHOT_AUTOMATIC, with_memory, completion);
}

int engine_make_template(const struct sandbox_record *sandbox, const char *name, bool with_memory,
                         struct completion completion, struct error *err)
{
    struct snapshot *capture = capture_new(sandbox_of(sandbox), SNAPSHOT_TEMPLATE, with_memory);
    int r = template_name(sandbox_of(sandbox)->engine, &capture->stored.record, name, err);
    if (r < 0)
        snapshot_free(capture);
    else
        submit(sandbox_of(sandbox), capture, completion);
    return r;
}
