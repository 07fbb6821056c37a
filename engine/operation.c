#include "engine/operation.h"

#include <malloc.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "engine/cluster/hooks.h"
#include "engine/crash.h"
#include "engine/event/history.h"
#include "engine/event/webhook.h"
#include "engine/metrics/metric.h"

#define TRIM_EVERY 256
#define DATABASE_RETRY_INTERVAL 250

static void pass_crash_point(struct operation *operation)
{
    if (operation->type)
        crash_point(operation->type->name, operation->crash_points++);
}

void steps_undo(const struct step *steps, size_t count, struct operation *operation)
{
    while (count-- > 0)
        if (steps[count].undo)
            steps[count].undo(operation);
}

int steps_run(const struct step *steps, int64_t timeout, struct operation *operation, struct error *err)
{
    int count = 0;
    for (const struct step *step = steps; step && step->name; step++) {
        int64_t began = clock_monotonic();
        operation->deadline = began + timeout;
        int r = step->run(operation, err);
        log_debug("slot %s: %s took %d ms", operation->record.slot, step->name, (int)(clock_monotonic() - began));
        count++;
        if (r < 0) {
            if (operation->refusal.code == 0) /* Which says all there is to say. */
                error_prepend(err, "%s", step->name);
            operation->deadline = clock_monotonic() + timeout;
            steps_undo(steps, (size_t)count, operation);
            return r;
        }
        pass_crash_point(operation);
        if (r == STEPS_DONE)
            break;
    }
    return count;
}

void operation_clear_slot(struct operation *operation, struct guest *guest, const char *slot)
{
    if (guest)
        operation->engine->runtime->release(guest, true);
    struct error err;
    if (!isempty(slot) && slot_clear(operation->engine, slot, &err) < 0) {
        operation->leftover = err;
        TEXT_COPY(operation->leftover_slot, slot);
    }
}

/* A removal only says that the database failed it, unless another node may go on with the sandbox. */
static int tolerate(const struct operation *operation, int result, const struct error *err)
{
    if (result >= 0 || !operation->type->removal || result == -ESTALE || result == -EAGAIN)
        return result;
    log_warn("sandbox %s: going on with %s, though: %s", operation->record.id, operation->type->name, err->message);
    return 0;
}

static enum sandbox_state state_if_undone(const struct operation *operation)
{
    enum sandbox_state during = state_next(operation->before.state, operation->type->event);
    enum sandbox_state undone = state_next(during, EVENT_UNDONE);
    return undone != STATE_INVALID ? undone : operation->before.state;
}

/* Other nodes go by a cluster's database, so how an operation ended must reach that however long it is away. */
static bool is_worth_waiting(const struct operation *operation, int result)
{
    if (result != -EAGAIN || operation->engine->closing)
        return false;
    workers_stand_aside();
    clock_sleep(DATABASE_RETRY_INTERVAL);
    return true;
}

static int store_intent(struct operation *operation, struct error *err)
{
    struct idempotency idempotency = {operation->idempotency_key, operation->fingerprint};
    const struct sandbox_record *as = operation->type->event == EVENT_DELETE ? &operation->record : &operation->before;
    int r;
    operation->stored.refused = operation->refusal.code != 0;
    operation->stored.claim.limited &= !operation->stored.refused;
    do
        r = store_begin_operation(operation->engine->store, &operation->stored, as, &idempotency, &operation->earlier,
                                  err);
    while (operation->type->removal && is_worth_waiting(operation, r));
    return tolerate(operation, r, err);
}

static int store_end(const struct operation *operation, const struct sandbox_record *record, const char *failure,
                     bool release_key, struct error *err)
{
    int r;
    do
        r = store_finish_operation(operation->engine->store, &operation->stored, record, failure, release_key, err);
    while (is_worth_waiting(operation, r));
    return r;
}

static int store_success(struct operation *operation, struct error *err)
{
    operation->record.state = state_next(operation->record.state, EVENT_DONE);
    if (operation->type->event != EVENT_CHECKPOINT)
        operation->record.changed_at = clock_wall();
    bool needless = operation->type->event == EVENT_CHECKPOINT && !operation->capture;
    /* The record must stop naming a slot for good before that slot is cleared. */
    bool leaves_slot = !isempty(operation->before.slot) && !streq(operation->before.slot, operation->record.slot);
    operation->stored.synced = (operation->type->synced && !needless) || leaves_slot;
    operation->stored.snapshot = operation->capture ? &operation->capture->stored : NULL;
    history_describe(operation, &operation->stored.event);
    return tolerate(operation, store_end(operation, &operation->record, NULL, operation->release_key, err), err);
}

static void store_failure(struct operation *operation, const struct error *failure)
{
    struct sandbox_record record = operation->before;
    record.state = state_if_undone(operation);
    struct error err;
    if (store_end(operation, &record, failure->message, operation->type->event == EVENT_CREATE, &err) < 0)
        log_warn("sandbox %s: cannot store that %s failed: %s", record.id, operation->type->name, err.message);
}

static int perform(struct operation *operation, struct error *err)
{
    const struct operation_type *type = operation->type;
    int r = store_intent(operation, err);
    operation->replayed = r > 0;
    if (r != 0 && operation->born)
        operation_clear_slot(operation, TAKE(operation->born), operation->record.slot);
    if (r != 0)
        return r;
    pass_crash_point(operation);

    int count = r = steps_run(type->steps, type->timeout, operation, err);
    /* An outcome's errno has a meaning for the caller, which a mount's EINVAL or a file's ENOENT must not take on. */
    if (r < 0 && r != -EDQUOT && r != -ENOMEM && r != -ENOSPC && r != -EAGAIN)
        r = -EIO;
    if (r >= 0 && (r = store_success(operation, err)) < 0)
        steps_undo(type->steps, (size_t)count, operation);
    if (r < 0) {
        store_failure(operation, err);
        return r;
    }
    pass_crash_point(operation);

    if (!streq(operation->record.slot, operation->before.slot))
        operation_clear_slot(operation, TAKE(operation->guest), operation->before.slot);
    return 0;
}

static void work(void *data)
{
    struct operation *operation = data;
    int r = perform(operation, &operation->error);
    upload_release(TAKE(operation->upload));
    operation->error.code = r == -ESTALE ? EAGAIN : r < 0 ? -r : 0; /* Its new node can do it. */

    /* Free pages between long-lived blocks would otherwise stay resident for good. */
    static atomic_uint performed;
    if (++performed % TRIM_EVERY == 0)
        malloc_trim(0);
}

static void complete(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    bool failed = operation->error.code != 0;
    struct outcome outcome = {
        .error = failed ? &operation->error : NULL,
        .sandbox = operation->replayed ? &operation->earlier : &sandbox->record,
        .snapshot = operation->capture && !failed ? &operation->capture->stored.record : NULL,
        .replayed = operation->replayed,
        .woke = !failed && operation->before.state != STATE_INVALID && state_is_resting(operation->before.state) &&
                sandbox->record.state == STATE_RUNNING,
    };
    sandbox->completing = operation;
    if (operation->completion.run)
        operation->completion.run(operation->completion.data, &outcome);
    sandbox->completing = NULL;

    TAILQ_REMOVE(&sandbox->operations, operation, link);
    snapshot_release(sandbox->engine, operation->source);
    snapshot_release(sandbox->engine, operation->previous);
    if (failed)
        snapshot_free(operation->capture);
    else
        snapshot_release(sandbox->engine, operation->capture);
    record_done(&operation->record);
    record_done(&operation->earlier);
    json_decref(operation->changes);
    free(operation->idempotency_key);
    free(operation->fingerprint);
    free(operation);
}

static void take_result(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    const struct operation_type *type = operation->type;
    if (operation->error.code != 0 || operation->replayed) {
        sandbox->record.state = state_if_undone(operation);
        cleanup_free char *message = xasprintf("Cannot %s: %s", type->name, operation->error.message);
        journal_log(&sandbox->journal, LEVEL_ERROR, message, NULL);
        /* A quota that does its job is no news to the operator, and clients retry. */
        if (!operation->replayed)
            log_write(operation->error.code == EDQUOT ? LEVEL_DEBUG : LEVEL_WARN, "sandbox %s: %s", sandbox->record.id,
                      message);
        return;
    }
    if (operation->record.state != operation->before.state)
        sandbox->retry_at = sandbox->retry_delay = 0;
    operation->record.accessed_at = MAX(operation->record.accessed_at, sandbox->record.accessed_at);
    operation->record.commanded_at = MAX(operation->record.commanded_at, sandbox->record.commanded_at);
    record_done(&sandbox->record);
    sandbox->record = record_copy(&operation->record);
    if (operation->capture)
        snapshot_add(sandbox->engine, snapshot_hold(operation->capture));
    if (type->message) {
        cleanup_json json_t *fields = operation->warm ? json_pack("{s:s}", "warm", "true") : NULL;
        journal_log(&sandbox->journal, LEVEL_INFO, type->message, fields);
        log_debug("sandbox %s: %s", sandbox->record.id, type->message);
    }
    if (operation->capture && operation->capture->archived)
        snapshot_note_upload(&sandbox->journal, &operation->uploaded);
}

/* Whatever happened, a sandbox has streams exactly while it runs. */
static void take_guest(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    bool running = sandbox->record.state == STATE_RUNNING;
    if (!running || operation->born || operation->links_dropped)
        sandbox_disconnect(sandbox);
    if (operation->born)
        sandbox->restraint = operation->with_memory ? RESTRAINT_UNKNOWN : RESTRAINT_OFF;
    if (operation->born || operation->guest)
        sandbox_keep_guest(sandbox, operation->born ? operation->born : operation->guest);
    if (running && sandbox->guest)
        sandbox_connect(sandbox, operation->born ? operation->born_epoch : operation->epoch);
}

static void measure(const struct operation *operation)
{
    int code = operation->error.code;
    const char *lack = code == EDQUOT ? "quota" : code == ENOMEM ? "memory" : code == ENOSPC ? "disk" : "other";
    if (operation->replayed || (operation->type->event == EVENT_CREATE && (code == EEXIST || code == EINPROGRESS)))
        return;
    if (code == 0)
        metric_add(METRIC_OPERATION_DURATION, (clock_wall() - operation->began_at) * 1000, operation->type->name);
    else if (operation->admission == ADMISSION_REFUSED)
        metric_add(METRIC_ADMISSION_REFUSALS, 1, lack);
    else
        metric_add(METRIC_OPERATION_FAILURES, 1, operation->type->name);
}

static void run_queue(struct sandbox *sandbox);

static void on_worked(void *data)
{
    struct operation *operation = data;
    struct sandbox *sandbox = operation->sandbox;
    take_result(operation);
    take_guest(operation);
    measure(operation);
    if (operation->error.code == 0 && operation->stored.event.kind != 0)
        webhooks_stir(sandbox->engine, sandbox->record.tenant, operation->stored.event.kind);
    admission_leave(operation);
    if (operation->leftover.code != 0)
        quarantine(sandbox->engine, operation->leftover_slot, &operation->leftover);
    if (operation->type->conclude)
        operation->type->conclude(operation);
    if (!streq(operation->before.snapshot, sandbox->record.snapshot) ||
        (sandbox->record.state != operation->before.state && !isempty(sandbox->record.snapshot)))
        curator_wake(sandbox->engine);
    chores_stir(sandbox->engine);

    if (sandbox->record.state == STATE_DELETED)
        sandbox_retire(sandbox);
    orders_note_operation(operation, true);
    if (operation->cause)
        audit_unasked(operation);
    complete(operation);
    run_queue(sandbox);
}

const struct operation_type *operation_refuse(struct operation *operation, const char *verb)
{
    enum sandbox_state state = operation->sandbox->record.state;
    error_format(&operation->error, state == STATE_DELETED ? ENOENT : EBUSY, false, "cannot %s a sandbox that is %s",
                 verb, state_name(state));
    return NULL;
}

void operation_dispatch(struct operation *operation)
{
    const struct snapshot *source = operation->source;
    enum crew crew = operation->type->crew;
    if (operation->warm)
        crew = CREW_CLAIMERS;
    else if (source)
        crew = source->local ? CREW_RESTORERS : CREW_FETCHERS;
    workers_run(operation->engine->crews[crew], work, on_worked, operation);
}

/* It needs no room on the host, and so no admission. */
static bool may_resume(struct operation *operation)
{
    const struct sandbox_record *record = &operation->sandbox->record;
    const struct resources *size = &record->makeup.resources;
    return drain_check(operation->engine, &operation->error) >= 0 &&
           quota_check_sandbox(operation->engine, record->tenant, operation->sandbox, size, &operation->stored.claim,
                               &operation->error) >= 0;
}

/* Returns whether it is under way now. */
static bool begin(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    task_cancel(&operation->start);
    const struct operation_type *type = operation->type->choose ? operation->type->choose(operation) : operation->type;
    if (type && state_next(sandbox->record.state, type->event) == STATE_INVALID)
        type = operation_refuse(operation, type->name);
    if (!type || (type->event == EVENT_RESUME && !may_resume(operation)))
        return false;

    operation->type = type;
    operation->stored.kind = type->name;
    operation->stored.order = operation->order ? order_id(operation->order) : NULL;
    operation->began_at = clock_wall();
    operation->before = sandbox->record; /* It borrows the JSON, which lasts until take_result(). */
    sandbox->record.state = state_next(sandbox->record.state, type->event);
    operation->record = record_copy(&sandbox->record);
    operation->guest = sandbox_lend_guest(sandbox);
    operation->epoch = sandbox->epoch;
    if (type->begin)
        type->begin(operation);
    orders_note_operation(operation, false);
    chores_stir(sandbox->engine);
    if (type->event == EVENT_CREATE || type->event == EVENT_RESTORE || type->event == EVENT_START)
        admission_enter(operation);
    else
        operation_dispatch(operation);
    return true;
}

static void run_queue(struct sandbox *sandbox)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that TAILQ_REMOVE changes the head. */
    for (struct operation *next; (next = TAILQ_FIRST(&sandbox->operations)) && !begin(next);)
        complete(next);
    schedule_update(sandbox);
}

static void on_start(void *data)
{
    struct operation *operation = data;
    run_queue(operation->sandbox);
}

struct operation *operation_submit(struct sandbox *sandbox, const struct operation_type *type,
                                   struct completion completion)
{
    struct operation *operation = xzalloc(sizeof(*operation));
    operation->type = type;
    operation->sandbox = sandbox;
    operation->engine = sandbox->engine;
    operation->completion = completion;
    operation->submitted_at = clock_monotonic();
    operation->start = (struct task){.run = on_start, .data = operation};
    id_new(operation->stored.id);
    if (TAILQ_EMPTY(&sandbox->operations))
        task_queue(&operation->start);
    operation->order = sandbox->completing ? sandbox->completing->order : NULL;
    if (operation->order) {
        operation->submitted_at = sandbox->completing->submitted_at;
        TAILQ_INSERT_AFTER(&sandbox->operations, sandbox->completing, operation, link);
    } else {
        TAILQ_INSERT_TAIL(&sandbox->operations, operation, link);
    }
    return operation;
}
