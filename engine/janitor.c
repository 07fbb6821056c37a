#include "engine/janitor.h"

#include "common/worker.h"

/* Changes come in bursts, and one look can serve them all. */
#define WAKE_DELAY 20
#define NEVER INT64_MAX

struct duty {
    struct janitor *janitor;
    const struct chore *chore;
    struct timer *timer;
    void *job;      /* While a worker has it. */
    int64_t called; /* The shortest delay that was asked for meanwhile. */
    int result;
    struct error error;
};

struct janitor {
    struct engine *engine;
    struct workers *workers;
    bool stopped;
    size_t count;
    struct duty duties[];
};

static void look_in(struct duty *duty, int64_t delay)
{
    if (!duty->janitor->stopped && delay != NEVER)
        timer_hasten(duty->timer, delay);
}

static void work(void *data)
{
    struct duty *duty = data;
    duty->result = duty->chore->work(duty->janitor->engine, duty->job, &duty->error);
}

static void on_worked(void *data)
{
    struct duty *duty = data;
    int64_t delay = duty->chore->conclude(duty->janitor->engine, duty->job, duty->result < 0 ? &duty->error : NULL);
    duty->job = NULL;
    look_in(duty, duty->result < 0 ? delay : MIN(delay, duty->called));
}

static void on_time(void *data)
{
    struct duty *duty = data;
    int64_t sleep = duty->called = NEVER;
    duty->job = duty->chore->due(duty->janitor->engine, &sleep);
    if (duty->job)
        workers_run(duty->janitor->workers, work, on_worked, duty);
    else
        look_in(duty, sleep);
}

struct janitor *janitor_new(struct engine *engine, const struct chore *const *chores)
{
    size_t count = 0;
    while (chores[count])
        count++;
    struct janitor *janitor = xzalloc(sizeof(*janitor) + count * sizeof(struct duty));
    *janitor = (struct janitor){.engine = engine, .workers = workers_new((unsigned)count), .count = count};
    for (size_t i = 0; i < count; i++) {
        struct duty *duty = &janitor->duties[i];
        *duty = (struct duty){.janitor = janitor, .chore = chores[i], .timer = timer_new(on_time, duty)};
        look_in(duty, duty->chore->delay);
    }
    return janitor;
}

static void call(struct janitor *janitor, const struct chore *chore, int64_t delay)
{
    struct duty *duty = janitor->duties;
    while (duty->chore != chore)
        duty++;
    if (duty->job)
        duty->called = MIN(duty->called, delay);
    else
        look_in(duty, delay);
}

void janitor_wake(struct janitor *janitor, const struct chore *chore)
{
    call(janitor, chore, WAKE_DELAY);
}

void janitor_remind(struct janitor *janitor, const struct chore *chore)
{
    call(janitor, chore, chore->delay);
}

void janitor_stop(struct janitor *janitor)
{
    janitor->stopped = true;
    for (size_t i = 0; i < janitor->count; i++)
        timer_stop(janitor->duties[i].timer);
}

bool janitor_busy(const struct janitor *janitor)
{
    return workers_busy(janitor->workers);
}

void janitor_free(struct janitor *janitor)
{
    for (size_t i = 0; janitor && i < janitor->count; i++)
        timer_free(janitor->duties[i].timer);
    free(janitor);
}
