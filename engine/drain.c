#include "engine/drain.h"

#include "common/clock.h"
#include "engine/cluster/hooks.h"
#include "engine/operation.h"

#define REVIEW_INTERVAL 100 /* While it waits for what others have begun. */
#define RETRY_MIN SECONDS(2)
#define REST_RETRY_MAX SECONDS(8)
#define WAKE_RETRY_MAX SECONDS(600)
#define AT_ONCE 8 /* More would only stand in the workers' queues, ahead of what clients ask for. */

bool engine_is_draining(const struct engine *engine)
{
    return engine->drain.on || engine->closing;
}

int drain_check(const struct engine *engine, struct error *err)
{
    return engine->drain.on ? error_say(err, EAGAIN, "the server is draining: try again later") : 0;
}

static void conclude(struct sandbox *sandbox, const struct error *failure)
{
    struct drain *drain = &sandbox->engine->drain;
    drain->busy--;
    if (failure)
        json_object_set_new(drain->failures, sandbox->record.id, json_text(failure->message));
    else
        json_object_del(drain->failures, sandbox->record.id);
    timer_start(drain->timer, 0);
}

static void put_off(struct sandbox *sandbox, int64_t longest)
{
    sandbox->retry_delay = MIN(MAX(sandbox->retry_delay * 2, RETRY_MIN), longest);
    sandbox->retry_at = clock_wall() + sandbox->retry_delay;
}

/* One whose memory cannot be dumped stays paused. That has saved its disk, and an undo still finds its processes. But a
 * node that gave up over an outage of storage would leave, and be lost with all that it has. */
static void on_rested(void *data, const struct outcome *outcome)
{
    struct sandbox *sandbox = data;
    bool failed = outcome->error && outcome->error->code != EBUSY && sandbox->engine->drain.on;
    sandbox->drain_retries = failed && outcome->error->code == EAGAIN && sandbox->engine->cluster;
    if (sandbox->drain_retries)
        put_off(sandbox, REST_RETRY_MAX);
    conclude(sandbox, failed ? outcome->error : NULL);
}

static void on_woken(void *data, const struct outcome *outcome)
{
    struct sandbox *sandbox = data;
    bool failed = outcome->error && !sandbox->engine->drain.on;
    if (failed) {
        put_off(sandbox, WAKE_RETRY_MAX);
        log_warn("sandbox %s has not woken from the drain, and will be tried again: %s", sandbox->record.id,
                 outcome->error->message);
    }
    conclude(sandbox, failed ? outcome->error : NULL);
}

/* A build's own sandbox is left to finish, or to end with the server. Creates and wakes that will be refused do not
 * count, or clients that keep trying could keep a drain from ending. */
static bool is_concerned(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    const struct operation *operation = TAILQ_FIRST(&sandbox->operations);
    if (!sandbox->engine->drain.on)
        return record->time_left > 0;
    if (record_is_builder(record))
        return false;
    return operation ? !isempty(record->slot) || operation->admission == ADMISSION_GRANTED
                     : record->state == STATE_RUNNING || record->state == STATE_PAUSED ||
                           (sandbox->engine->cluster && !isempty(record->slot));
}

static struct operation *own_operation(const struct sandbox *sandbox)
{
    struct operation *operation;
    TAILQ_FOREACH(operation, &sandbox->operations, link)
        if (operation->completion.run == on_rested || operation->completion.run == on_woken)
            break;
    return operation;
}

/* A wake does not queue, since what is ahead of it may be a client's stop. */
static void act(struct sandbox *sandbox)
{
    struct drain *drain = &sandbox->engine->drain;
    if (drain->busy + drain->calming >= AT_ONCE || sandbox->leaving ||
        (drain->on ? own_operation(sandbox) : TAILQ_FIRST(&sandbox->operations)))
        return;
    if (drain->on ? transit_awaits_calm(sandbox) : transit_make_way(sandbox)) {
        drain->calming++;
        return;
    }
    drain->busy++;
    if (drain->on)
        lifecycle_drain(sandbox, (struct completion){on_rested, sandbox});
    else
        engine_wake(&sandbox->record, WAKE_ANY, 0, (struct completion){on_woken, sandbox});
    own_operation(sandbox)->cause = drain->on ? "drain" : "end of a drain";
}

static void review(void *data)
{
    struct engine *engine = data;
    struct drain *drain = &engine->drain;
    if (engine->closing)
        return;
    int64_t sleep = INT64_MAX, now = clock_wall();
    cleanup_json json_t *earlier = drain->failures;
    drain->failures = json_object();
    drain->pending = drain->on && !warm_is_empty(engine);
    drain->calming = drain->retrying = 0;

    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link) {
        if (!is_concerned(sandbox))
            continue;
        json_t *failure = json_object_get(earlier, sandbox->record.id);
        if (failure)
            json_object_set(drain->failures, sandbox->record.id, failure);
        bool retries = failure && drain->on && sandbox->drain_retries;
        drain->retrying += retries;
        drain->pending += !failure || retries;
        if (failure && drain->on && !retries)
            continue;
        int64_t wait = failure ? sandbox->retry_at - now : 0;
        if (wait <= 0)
            act(sandbox);
        sleep = MIN(sleep, MAX(wait, REVIEW_INTERVAL));
    }
    drain->pending += transit_pending(engine);
    if (drain->on && engine->cluster)
        sleep = MIN(sleep, SECONDS(1)); /* A node may come that can take what is left. */
    if (drain->pending > 0 || sleep != INT64_MAX)
        timer_start(drain->timer, drain->pending > 0 ? REVIEW_INTERVAL : sleep);
    if (drain->pending == 0 && drain->on_settled)
        task_queue(TAKE(drain->on_settled));
}

void drain_set(struct engine *engine, bool on)
{
    struct drain *drain = &engine->drain;
    if (on != drain->on)
        log_info(on ? "draining: sandboxes are being suspended, and none can start" : "no longer draining");
    drain->on = on;
    json_object_clear(drain->failures);
    transit_reset(engine);
    warm_review(engine);
    review(engine);
}

void drain_stir(struct engine *engine)
{
    timer_start(engine->drain.timer, 0);
}

const struct drain *drain_state(const struct engine *engine)
{
    return &engine->drain;
}

void drain_await(struct engine *engine, struct task *task)
{
    engine->drain.on_settled = task;
    timer_start(engine->drain.timer, 0);
}

void drain_open(struct engine *engine)
{
    engine->drain = (struct drain){.failures = json_object(), .timer = timer_new(review, engine)};
}

void drain_close(struct engine *engine)
{
    timer_free(engine->drain.timer);
    json_decref(engine->drain.failures);
}
