#include "envd/offload.h"

#include "common/worker.h"

#define THREADS_MAX 8

static void run_work(void *data)
{
    struct offload *offload = data;
    offload->work(offload->owner);
}

static void on_work_done(void *data)
{
    struct offload *offload = data;
    offload->busy = false;
    if (offload->released)
        offload->destroy(offload->owner);
    else
        offload->done(offload->owner);
}

void offload_start(struct offload *offload)
{
    static struct workers *workers;
    if (!workers)
        workers = workers_new(THREADS_MAX);
    offload->busy = true;
    workers_run(workers, run_work, on_work_done, offload);
}

void offload_release(struct offload *offload)
{
    offload->released = true;
    if (!offload->busy)
        offload->destroy(offload->owner);
}
