/* What happens to a sandbox unasked: its timeout, its idle policy, its suspension, its automatic snapshots and the end
 * of its retention. Each is decided afresh from the record whenever the sandbox has no operation, so nothing here needs
 * storing. */
#include "common/clock.h"
#include "engine/operation.h"

#define RETRY_MIN SECONDS(2)
#define RETRY_MAX SECONDS(600)
/* A timer counts time that the host was awake, and deadlines are of the wall clock. */
#define SLEEP_MAX SECONDS(60)
#define DISK_INTERVAL_SECONDS 300 /* For a sandbox that asks for snapshots where the operator has turned them off. */

#define FIRST_SAVE_DELAY SECONDS(10) /* For one that is_exposed(). */

enum action {
    ACT_NOT,
    ACT_EXPIRE,
    ACT_PAUSE,
    ACT_SUSPEND,
    ACT_SAVE_DISK,
    ACT_SAVE_ALL,
    ACT_DROP,
    ACT_IDLE_PAUSE,
    ACT_IDLE_STOP,
    ACT_IDLE_DELETE
};

/* Automatic snapshots change nothing that a client has, and are left out of the audit log. */
static const char *const causes[] = {
    [ACT_EXPIRE] = "timeout",          [ACT_PAUSE] = "timeout",          [ACT_SUSPEND] = "paused for long",
    [ACT_DROP] = "end of retention",   [ACT_IDLE_PAUSE] = "idle policy", [ACT_IDLE_STOP] = "idle policy",
    [ACT_IDLE_DELETE] = "idle policy",
};

struct plan {
    enum action action;
    int64_t time;
};

static void consider(struct plan *plan, bool applies, enum action action, int64_t time)
{
    if (applies && time < plan->time)
        *plan = (struct plan){action, time};
}

/* One that runs is suspended by way of a pause. */
static void consider_idleness(struct plan *plan, const struct sandbox *sandbox)
{
    int64_t time = 0;
    enum idle_action action = idle_next(sandbox, &time);
    bool running = sandbox->record.state == STATE_RUNNING;
    int64_t retry = MAX(time, sandbox->retry_at);
    consider(plan, action == IDLE_PAUSE || (action == IDLE_SUSPEND && running), ACT_IDLE_PAUSE, retry);
    consider(plan, action == IDLE_SUSPEND && !running, ACT_SUSPEND, retry);
    consider(plan, action == IDLE_STOP, ACT_IDLE_STOP, retry);
    consider(plan, action == IDLE_DELETE, ACT_IDLE_DELETE, time);
}

/* Whether it would have nothing to go on from if its node were lost: it is a copy, or its template has been replaced.
 */
static bool is_exposed(const struct sandbox *sandbox)
{
    const char *point = record_restart_point(&sandbox->record);
    return sandbox->engine->cluster && isempty(sandbox->record.snapshot) && !streq(point, ORIGIN_IMAGE) &&
           !snapshot_find(sandbox->engine, point);
}

static void consider_snapshots(struct plan *plan, const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    const struct snapshot_options *options = &sandbox->engine->options.snapshots;
    int64_t disk_interval =
        options->disk_interval_seconds ?: (record->lifecycle.snapshots > 0 ? DISK_INTERVAL_SECONDS : 0);
    consider(plan, sandbox->engine->no_memory.code == 0 && options->full_interval_seconds > 0, ACT_SAVE_ALL,
             MAX(sandbox->memory_saved_at, record->started_at) + SECONDS(options->full_interval_seconds));
    consider(plan, disk_interval > 0 && is_exposed(sandbox), ACT_SAVE_DISK,
             MAX(sandbox->disk_saved_at, record->started_at) + FIRST_SAVE_DELAY);
    consider(plan, disk_interval > 0, ACT_SAVE_DISK,
             MAX(sandbox->disk_saved_at, record->started_at) + SECONDS(disk_interval));
}

static struct plan plan_for(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    const struct lifecycle *lifecycle = &record->lifecycle;
    const struct snapshot_options *options = &sandbox->engine->options.snapshots;
    bool running = record->state == STATE_RUNNING, memory = sandbox->engine->no_memory.code == 0;
    int64_t suspension = sandbox->hurried ? 0 : record->rested_at + SECONDS(options->suspend_after_seconds);

    struct plan plan = {ACT_NOT, INT64_MAX};
    if (record->time_left > 0 || sandbox->leaving) /* Its clocks stand still until drain.c wakes it. */
        return plan;
    consider(&plan, (running || record->state == STATE_FAILED) && !lifecycle->auto_pause, ACT_EXPIRE, record->ends_at);
    consider(&plan, running && lifecycle->auto_pause, ACT_PAUSE, MAX(record->ends_at, sandbox->retry_at));
    consider(&plan, record->state == STATE_PAUSED && memory && (sandbox->hurried || !record->stays_paused), ACT_SUSPEND,
             MAX(suspension, sandbox->retry_at));
    consider(&plan, state_is_resting(record->state) && lifecycle->retention > 0, ACT_DROP,
             record->rested_at + lifecycle->retention);
    consider_idleness(&plan, sandbox);
    if (running && lifecycle->snapshots >= 0)
        consider_snapshots(&plan, sandbox);
    return plan;
}

void schedule_update(struct sandbox *sandbox)
{
    struct plan plan = plan_for(sandbox);
    uv_update_time(uv_default_loop());
    if (plan.action == ACT_NOT || !TAILQ_EMPTY(&sandbox->operations) || sandbox->engine->closing)
        timer_stop(sandbox->timer);
    else
        timer_start(sandbox->timer, MIN(plan.time - clock_wall(), SLEEP_MAX));
}

/* A sandbox that cannot be paused or suspended stays as it is, and loses nothing. */
static void on_rested(void *data, const struct outcome *outcome)
{
    struct sandbox *sandbox = data;
    sandbox->retry_delay = outcome->error ? MIN(MAX(sandbox->retry_delay * 2, RETRY_MIN), RETRY_MAX) : 0;
    sandbox->retry_at = clock_wall() + sandbox->retry_delay;
    if (outcome->error)
        log_warn("sandbox %s stays %s, and will be tried again: %s", sandbox->record.id,
                 state_name(sandbox->record.state), outcome->error->message);
}

static void on_saved(void *data, const struct outcome *outcome)
{
    struct sandbox *sandbox = data;
    if (outcome->error)
        return;
    sandbox->disk_kept_at = sandbox->disk_saved_at;
    if (outcome->snapshot && outcome->snapshot->has_memory)
        sandbox->memory_kept_at = sandbox->memory_saved_at;
}

/* If nothing has run in it since before its last snapshot of that kind, another would be the same. */
static void save(struct sandbox *sandbox, bool with_memory)
{
    int64_t still_since = sandbox->journal.still_since;
    bool needless = still_since > sandbox->record.accessed_at &&
                    still_since < (with_memory ? sandbox->memory_kept_at : sandbox->disk_kept_at);
    sandbox->disk_saved_at = clock_wall();
    if (with_memory)
        sandbox->memory_saved_at = sandbox->disk_saved_at;
    if (needless)
        schedule_update(sandbox);
    else
        engine_checkpoint(&sandbox->record, with_memory, (struct completion){on_saved, sandbox});
}

void schedule_act(void *data)
{
    struct sandbox *sandbox = data;
    const struct sandbox_record *record = &sandbox->record;
    struct plan plan = plan_for(sandbox);
    int64_t now = clock_wall();
    if (plan.time > now || !TAILQ_EMPTY(&sandbox->operations) || sandbox->engine->closing)
        plan.action = ACT_NOT;

    switch (plan.action) {
    case ACT_NOT:
        schedule_update(sandbox);
        break;
    case ACT_EXPIRE:
    case ACT_DROP:
        lifecycle_delete(sandbox, plan.action == ACT_DROP ? END_RETENTION : END_EXPIRED, (struct completion){0});
        break;
    case ACT_PAUSE:
        engine_pause(record, (struct pause_request){.keep_memory = record->lifecycle.auto_pause_memory},
                     (struct completion){on_rested, sandbox});
        break;
    case ACT_IDLE_PAUSE:
        engine_pause(record, (struct pause_request){.keep_memory = true, .stay = true},
                     (struct completion){on_rested, sandbox});
        break;
    case ACT_IDLE_STOP:
        engine_stop(record, (struct completion){on_rested, sandbox});
        break;
    case ACT_IDLE_DELETE:
        lifecycle_delete(sandbox, END_IDLE, (struct completion){0});
        break;
    case ACT_SUSPEND:
        engine_suspend(record, (struct completion){on_rested, sandbox});
        break;
    case ACT_SAVE_ALL:
    case ACT_SAVE_DISK:
        save(sandbox, plan.action == ACT_SAVE_ALL);
        break;
    }
    if (causes[plan.action])
        TAILQ_FIRST(&sandbox->operations)->cause = causes[plan.action];
}
