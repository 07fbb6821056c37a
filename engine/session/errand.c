#include "engine/session/errand.h"

#include "engine/internal.h"

int errand_find(struct store *store, struct errand *errand, struct error *err)
{
    return store_find_session(store, &errand->session, err);
}

static void work(void *data)
{
    struct errand *errand = data;
    errand->result = errand->work(errand->engine->store, errand, &errand->error);
}

static void on_worked(void *data)
{
    cleanup_free struct errand *errand = data;
    if (errand->conclude)
        errand->conclude(errand);
    struct session_outcome outcome = {
        .error = errand->result < 0 ? &errand->error : NULL,
        .sessions = errand->list ? errand->list : &errand->session,
        .count = errand->list ? errand->count : 1,
        .token = isempty(errand->token) ? NULL : errand->token,
        .replayed = errand->result > 0,
    };
    if (errand->done)
        errand->done(errand->data, &outcome);
    else if (outcome.error)
        log_warn("session %s: %s", errand->session.id, errand->error.message);

    for (size_t i = 0; errand->list && i < errand->count; i++)
        session_record_done(&errand->list[i]);
    free(errand->list);
    session_record_done(&errand->session);
}

static void start(void *data)
{
    struct errand *errand = data;
    workers_run(errand->engine->crews[CREW_CLERK], work, on_worked, errand);
}

void errand_run(struct errand errand)
{
    struct errand *kept = xzalloc(sizeof(*kept));
    *kept = errand;
    /* As a task, so that replies that are ready leave before the clerk wants a CPU. */
    kept->start = (struct task){.run = start, .data = kept};
    task_queue(&kept->start);
}
