#include "engine/operation.h"

#include "common/clock.h"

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
        operation->deadline = clock_monotonic() + timeout;
        int r = step->run(operation, err);
        count++;
        if (r < 0) {
            error_prepend(err, "%s", step->name);
            steps_undo(steps, (size_t)count, operation);
            return r;
        }
    }
    return count;
}

void operation_clear_slot(struct operation *operation)
{
    if (operation->guest)
        operation->engine->runtime->release(TAKE(operation->guest), true);
    if (slot_clear(operation->engine, operation->record.slot, &operation->leftover) >= 0)
        operation->leftover.code = 0;
}

/* A removal only says that the database failed it. */
static int tolerate(const struct operation *operation, int result, const struct error *err)
{
    if (result >= 0 || !operation->type->removal)
        return result;
    log_warn("sandbox %s: going on with %s, though: %s", operation->record.id, operation->type->name, err->message);
    return 0;
}

static int store_result(struct operation *operation, enum sandbox_state from, const char *failure, struct error *err)
{
    operation->record.state = state_next(from, failure ? EVENT_UNDONE : EVENT_DONE);
    bool release_key = operation->release_key || (failure && operation->type->event == EVENT_CREATE);
    int r = store_finish_operation(operation->engine->store, &operation->stored, &operation->record, failure,
                                   release_key, err);
    return tolerate(operation, r, err);
}

static int perform(struct operation *operation, struct error *err)
{
    const struct operation_type *type = operation->type;
    struct idempotency idempotency = {operation->idempotency_key, operation->fingerprint};
    struct sandbox_record before = operation->record;
    int r = store_begin_operation(operation->engine->store, &operation->stored, &before, &idempotency,
                                  &operation->earlier, err);
    r = tolerate(operation, r, err);
    operation->replayed = r > 0;
    if (r != 0)
        return r;

    int count = r = steps_run(type->steps, type->timeout, operation, err);
    /* An outcome's errno has a meaning for the caller, which a mount's EINVAL or a file's ENOENT must not take on. */
    if (r < 0 && r != -EDQUOT && r != -ENOMEM && r != -ENOSPC)
        r = -EIO;
    if (r >= 0) {
        r = store_result(operation, before.state, NULL, err);
        if (r < 0)
            steps_undo(type->steps, (size_t)count, operation);
    }
    if (r < 0) {
        operation->record = before;
        struct error second;
        if (store_result(operation, before.state, err->message, &second) < 0)
            log_warn("sandbox %s: cannot store that %s failed: %s", before.id, type->name, second.message);
    }
    return r;
}

static void work(void *data)
{
    struct operation *operation = data;
    int r = perform(operation, &operation->error);
    operation->error.code = r < 0 ? -r : 0;
}

static void complete(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    struct outcome outcome = {
        .error = operation->error.code != 0 ? &operation->error : NULL,
        .sandbox = operation->replayed ? &operation->earlier : &sandbox->record,
        .replayed = operation->replayed,
    };
    if (operation->completion.run)
        operation->completion.run(operation->completion.data, &outcome);

    TAILQ_REMOVE(&sandbox->operations, operation, link);
    record_done(&operation->record);
    record_done(&operation->earlier);
    free(operation->idempotency_key);
    free(operation->fingerprint);
    free(operation);
}

static void run_queue(struct sandbox *sandbox);

static void on_worked(void *data)
{
    struct operation *operation = data;
    struct sandbox *sandbox = operation->sandbox;
    if (operation->error.code == 0 && !operation->replayed) {
        record_done(&sandbox->record);
        sandbox->record = record_copy(&operation->record);
    } else {
        sandbox->record.state = state_next(sandbox->record.state, EVENT_UNDONE);
    }
    if (operation->leftover.code != 0)
        janitor_quarantine(sandbox->engine->janitor, sandbox->record.slot, &operation->leftover);
    if (operation->type->conclude)
        operation->type->conclude(operation);

    if (sandbox->record.state == STATE_DELETED)
        sandbox_retire(sandbox);
    complete(operation);
    run_queue(sandbox);
}

/* Returns whether a worker has it now. */
static bool begin(struct operation *operation)
{
    struct sandbox *sandbox = operation->sandbox;
    const struct operation_type *type = operation->type;
    task_cancel(&operation->start);
    enum sandbox_state state = sandbox->record.state, next = state_next(state, type->event);
    if (next == STATE_INVALID) {
        error_format(&operation->error, state == STATE_DELETED ? ENOENT : EBUSY, false,
                     "cannot %s a sandbox that is %s", type->name, state_name(state));
        return false;
    }
    if (type->begin && !type->begin(operation))
        return false;

    sandbox->record.state = next;
    operation->record = record_copy(&sandbox->record);
    workers_run(type->removal ? sandbox->engine->removers : sandbox->engine->starters, work, on_worked, operation);
    return true;
}

static void run_queue(struct sandbox *sandbox)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that TAILQ_REMOVE changes the head. */
    for (struct operation *next; (next = TAILQ_FIRST(&sandbox->operations)) && !begin(next);)
        complete(next);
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
    operation->start = (struct task){.run = on_start, .data = operation};
    operation->stored.kind = type->name;
    id_new(operation->stored.id);
    if (TAILQ_EMPTY(&sandbox->operations))
        task_queue(&operation->start);
    TAILQ_INSERT_TAIL(&sandbox->operations, operation, link);
    return operation;
}
