#include "engine/janitor.h"

#include "common/worker.h"

/* Changes come in bursts, and one look can serve them all. */
#define WAKE_DELAY 20

struct duty {
    struct janitor *janitor;
    const struct chore *chore;
    struct timer *timer;
    void *job; /* While a worker has it. */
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
    if (!duty->janitor->stopped)
        timer_start(duty->timer, delay);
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
    look_in(duty, delay);
}

static void on_time(void *data)
{
    struct duty *duty = data;
    duty->job = duty->chore->due(duty->janitor->engine);
    if (duty->job)
        workers_run(duty->janitor->workers, work, on_worked, duty);
    else
        look_in(duty, duty->chore->interval);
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
        look_in(duty, duty->chore->interval);
    }
    return janitor;
}

void janitor_wake(struct janitor *janitor, const struct chore *chore)
{
    for (struct duty *duty = janitor->duties; duty < janitor->duties + janitor->count; duty++)
        if (duty->chore == chore && !duty->job && timer_left(duty->timer) > WAKE_DELAY)
            look_in(duty, WAKE_DELAY);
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
