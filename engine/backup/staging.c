/* Decides what a backup holds. Each sandbox is taken in its own turn, between two of its operations, where its record
 * is true. One with a guest is saved, and goes into the backup as a drain would leave it. Then, in one moment of the
 * loop, the other snapshots are held and the volumes listed. These records replace those in the copy of the database,
 * so that it names exactly the files beside it. */
#include "common/clock.h"
#include "engine/backup/bundle.h"
#include "engine/backup/internal.h"
#include "engine/operation.h"
#include "engine/volume/volume.h"

#define AT_ONCE 4

static struct stored_snapshot *include_snapshot(struct staging *staging, struct snapshot *snapshot)
{
    struct stored_snapshot stored = {.record = snapshot->stored.record};
    json_incref(stored.record.volumes);
    json_incref(stored.record.variables);
    json_incref(stored.record.settings);
    json_incref(stored.record.tags);
    snapshot_hold(snapshot);
    buf_append(&staging->held, &snapshot, sizeof(struct snapshot *));
    buf_append(&staging->snapshots, &stored, sizeof(stored));
    return &ITEMS_IN(staging->snapshots, struct stored_snapshot)[COUNT_IN(staging->snapshots, stored) - 1];
}

static void include_sandbox(struct staging *staging, const struct sandbox_record *sandbox, struct snapshot *capture)
{
    struct sandbox_record record = record_copy(sandbox);
    struct snapshot *snapshot = capture ?: snapshot_find(staging->engine, record.snapshot);
    struct stored_snapshot *stored = snapshot ? include_snapshot(staging, snapshot) : NULL;
    if (capture) {
        stored->record.kind = SNAPSHOT_RESTING;
        if (record.state == STATE_RUNNING) {
            record.rested_at = clock_wall();
            record.time_left = MAX(record.ends_at - record.rested_at, 1);
            record.ends_at = MIN(record.ends_at, record.rested_at);
        }
        record.memory_lost = !stored->record.has_memory;
        record.state = record.memory_lost ? STATE_STOPPED : STATE_SUSPENDED;
        record.slot[0] = '\0';
        TEXT_COPY(record.snapshot, stored->record.id);
    }
    buf_append(&staging->sandboxes, &record, sizeof(record));
}

/* Templates, and what the sandboxes that were taken can roll back to. The cache of builds is left out. */
static void include_the_rest(struct staging *staging)
{
    cleanup_json json_t *included = json_object();
    for (size_t i = 0; i < COUNT_IN(staging->sandboxes, struct sandbox_record); i++) {
        const struct sandbox_record *record = &ITEMS_IN(staging->sandboxes, struct sandbox_record)[i];
        json_object_set_new(included, record->id, json_true());
        json_object_set_new(included, record->snapshot, json_true());
    }
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &staging->engine->snapshots, link) {
        const struct snapshot_record *record = &snapshot->stored.record;
        bool is_history = (record->kind == SNAPSHOT_AUTOMATIC || record->kind == SNAPSHOT_CHECKPOINT) &&
                          json_object_get(included, record->sandbox);
        if (!snapshot->doomed && !json_object_get(included, record->id) &&
            (record->kind == SNAPSHOT_TEMPLATE || is_history))
            include_snapshot(staging, snapshot);
    }
    for (const struct volume_record *volume = NULL; (volume = volume_next(staging->engine, NULL, volume));)
        buf_append(&staging->volumes, volume, sizeof(*volume));
}

static void staging_free(struct staging *staging)
{
    for (size_t i = 0; i < COUNT_IN(staging->sandboxes, struct sandbox_record); i++)
        record_done(&ITEMS_IN(staging->sandboxes, struct sandbox_record)[i]);
    for (size_t i = 0; i < COUNT_IN(staging->snapshots, struct stored_snapshot); i++) {
        struct stored_snapshot *stored = &ITEMS_IN(staging->snapshots, struct stored_snapshot)[i];
        snapshot_record_done(&stored->record);
        free(stored->manifest);
        snapshot_release(staging->engine, ITEMS_IN(staging->held, struct snapshot *)[i]);
    }
    buf_done(&staging->sandboxes);
    buf_done(&staging->snapshots);
    buf_done(&staging->volumes);
    buf_done(&staging->held);
    json_decref(staging->disk_only);
    strv_free(staging->ids);
    close_fd(&staging->lock);
    free(staging->directory);
    free(staging->pool_directory);
    free(staging);
}

static void gather(void *data)
{
    struct staging *staging = data;
    struct error err;
    if (staging->error.code == 0 && gather_all(staging, &err) < 0)
        staging->error = err;
    if (staging->error.code != 0)
        bundle_discard_staged(staging->engine->datadir.path, staging->id, NULL);
}

static void on_gathered(void *data)
{
    struct staging *staging = data;
    struct engine *engine = staging->engine;
    struct staged staged = {
        .id = staging->id,
        .data_dir = engine->datadir.path,
        .sandboxes = (int64_t)COUNT_IN(staging->sandboxes, struct sandbox_record),
        .snapshots = (int64_t)COUNT_IN(staging->snapshots, struct stored_snapshot),
        .volumes = (int64_t)COUNT_IN(staging->volumes, struct volume_record),
        .disk_only = staging->disk_only,
    };
    /* An errno has a meaning for the caller, which a file's ENOENT must not take on. */
    struct error *error = staging->error.code != 0 ? &staging->error : NULL;
    if (error && error->code != ENOSPC && error->code != EAGAIN)
        error->code = EIO;
    if (error)
        log_error("no backup: %s", error->message);
    close_fd(&staging->lock);
    engine->staging = NULL;
    janitor_remind(engine->janitor, &staging_chore);
    staging->done(staging->data, error, error ? NULL : &staged);
    staging_free(staging);
}

static void take_turn(struct staging *staging, struct sandbox *sandbox);

static void advance(void *data)
{
    struct staging *staging = data;
    if (staging->error.code == 0 && staging->cancelled)
        error_format(&staging->error, EAGAIN, false, "it was called off");
    while (staging->error.code == 0 && *staging->next && staging->busy < AT_ONCE) {
        const char *id = *staging->next++;
        if (!sandbox_exists(staging->engine, id))
            continue;
        staging->busy++;
        take_turn(staging, sandbox_of(engine_find(staging->engine, NULL, id)));
    }
    if (staging->busy > 0)
        return;
    if (staging->error.code == 0)
        include_the_rest(staging);
    workers_run(staging->engine->crews[CREW_OPERATOR], gather, on_gathered, staging);
}

static void conclude(struct staging *staging, const struct outcome *outcome)
{
    if (outcome->error && staging->error.code == 0)
        error_format(&staging->error, outcome->error->code, false, "sandbox %s: %s", outcome->sandbox->id,
                     outcome->error->message);
    else if (!outcome->error && outcome->sandbox->state != STATE_DELETED)
        include_sandbox(staging, outcome->sandbox, (struct snapshot *)outcome->snapshot);
    staging->busy--;
    advance(staging);
}

static void on_captured(void *data, const struct outcome *outcome)
{
    struct staging *staging = data;
    struct sandbox *sandbox = sandbox_of(outcome->sandbox);
    int code = outcome->error ? outcome->error->code : 0;
    if (code == EBUSY || code == ENOENT) { /* It has lost its guest meanwhile. */
        take_turn(staging, sandbox);
    } else if (code != 0 && !json_object_get(staging->disk_only, sandbox->record.id)) {
        json_object_set_new(staging->disk_only, sandbox->record.id, json_text(outcome->error->message));
        lifecycle_capture(sandbox, false, (struct completion){on_captured, staging});
    } else {
        if (staging->engine->no_memory.code != 0)
            json_object_set_new(staging->disk_only, sandbox->record.id, json_text(staging->engine->no_memory.message));
        conclude(staging, outcome);
    }
}

static void on_turn(void *data, const struct outcome *outcome)
{
    enum sandbox_state state = outcome->sandbox->state;
    if (state == STATE_RUNNING || state == STATE_PAUSED)
        lifecycle_capture(sandbox_of(outcome->sandbox), true, (struct completion){on_captured, data});
    else
        conclude(data, outcome);
}

static int keep_disk(struct operation *operation, struct error *err)
{
    return gather_disk(operation->completion.data, operation->record.slot, err);
}

static const struct operation_type keep_disk_type = {
    .name = "snapshot",
    .event = EVENT_UPDATE,
    .steps = (const struct step[]){{"keep the disk", keep_disk, NULL}, {0}},
    .crew = CREW_SAVERS,
};

static const struct operation_type *choose_turn(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    return record->state == STATE_FAILED && !isempty(record->slot) ? &keep_disk_type : NULL;
}

static void take_turn(struct staging *staging, struct sandbox *sandbox)
{
    static const struct operation_type type = {.choose = choose_turn};
    operation_submit(sandbox, &type, (struct completion){on_turn, staging});
}

static void open_directories(void *data)
{
    struct staging *staging = data;
    struct error err;
    if (gather_open(staging, &err) < 0)
        staging->error = err;
}

int staging_begin(struct engine *engine, staging_callback *done, void *data, struct error *err)
{
    if (engine->cluster)
        return error_say(err, ENOTSUP, "a cluster's data is in its database and its bucket: back those up");
    if (engine->staging)
        return error_say(err, EALREADY, "another backup is being begun");
    struct staging *staging = engine->staging = xzalloc(sizeof(*staging));
    *staging = (struct staging){.engine = engine, .lock = -1, .done = done, .data = data, .disk_only = json_object()};
    id_new(staging->id);
    staging->directory = xasprintf("%s/" DATA_STAGING "/%s", engine->datadir.path, staging->id);
    staging->pool_directory = pool_staging_path(&engine->pool, staging->id);
    staging->ids = xzalloc(sizeof(char *));
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(engine, sandbox));)
        strv_push(&staging->ids, xstrdup(sandbox->id));
    staging->next = staging->ids;
    chores_stir(engine);
    workers_run(engine->crews[CREW_OPERATOR], open_directories, advance, staging);
    return 0;
}

void staging_cancel(struct engine *engine)
{
    if (engine->staging)
        engine->staging->cancelled = true;
}
