#include "common/worker.h"

#include <pthread.h>
#include <signal.h>

#define IDLE_SECONDS 5
#define ASIDE_FACTOR 3 /* On an overloaded host every job is kept waiting, and more threads would make that worse. */
#define STACK_SIZE KIB(1024)

struct job {
    callback *work, *done;
    void *data;
    TAILQ_ENTRY(job) link;
};

TAILQ_HEAD(job_queue, job);

struct workers {
    uv_async_t finished_signal;
    unsigned outstanding; /* Loop thread only. */

    pthread_mutex_t lock;
    pthread_cond_t job_queued;
    struct job_queue queued, finished;
    unsigned queued_count, threads, idle_threads, max_threads, most_threads;
};

static __thread struct workers *employer;
static __thread bool standing_aside;

static struct job *pop(struct job_queue *queue)
{
    struct job *job = TAILQ_FIRST(queue);
    if (job)
        TAILQ_REMOVE(queue, job, link);
    return job;
}

/* Called and returns with the lock held. */
static void run_queued(struct workers *workers)
{
    for (struct job *job; workers->threads <= workers->max_threads && (job = pop(&workers->queued));) {
        workers->queued_count--;
        pthread_mutex_unlock(&workers->lock);
        job->work(job->data);
        pthread_mutex_lock(&workers->lock);
        workers->max_threads -= standing_aside;
        standing_aside = false;
        TAILQ_INSERT_TAIL(&workers->finished, job, link);
        uv_async_send(&workers->finished_signal);
    }
}

static void *thread_main(void *data)
{
    struct workers *workers = employer = data;
    pthread_mutex_lock(&workers->lock);
    for (int waited = 0; waited != ETIMEDOUT || workers->queued_count > 0;) {
        run_queued(workers);
        if (workers->threads > workers->max_threads) { /* Another took the place of one that stood aside. */
            pthread_cond_signal(&workers->job_queued);
            break;
        }
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_sec += IDLE_SECONDS;
        workers->idle_threads++;
        waited = pthread_cond_clockwait(&workers->job_queued, &workers->lock, CLOCK_MONOTONIC, &until);
        workers->idle_threads--;
    }
    workers->threads--;
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static bool start_thread(struct workers *workers)
{
    sigset_t all;
    sigfillset(&all);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_attr_setsigmask_np(&attributes, &all);
    pthread_t thread;
    int r = pthread_create(&thread, &attributes, thread_main, workers);
    pthread_attr_destroy(&attributes);
    return r == 0;
}

/* Called with the lock held. */
static void hire_if_needed(struct workers *workers)
{
    if (workers->queued_count > workers->idle_threads && workers->threads < workers->max_threads)
        workers->threads += start_thread(workers);
}

void workers_stand_aside(void)
{
    if (!employer || standing_aside)
        return;
    pthread_mutex_lock(&employer->lock);
    standing_aside = employer->max_threads < employer->most_threads;
    employer->max_threads += standing_aside;
    hire_if_needed(employer);
    pthread_mutex_unlock(&employer->lock);
}

static void on_finished(uv_async_t *handle)
{
    struct workers *workers = handle->data;
    struct job_queue finished = TAILQ_HEAD_INITIALIZER(finished);
    pthread_mutex_lock(&workers->lock);
    TAILQ_CONCAT(&finished, &workers->finished, link);
    pthread_mutex_unlock(&workers->lock);

    for (struct job *job = TAILQ_FIRST(&finished), *next; job; job = next) {
        next = TAILQ_NEXT(job, link);
        workers->outstanding--;
        job->done(job->data);
        free(job);
    }
}

struct workers *workers_new(unsigned max_threads)
{
    struct workers *workers = xzalloc(sizeof(*workers));
    uv_async_init(uv_default_loop(), &workers->finished_signal, on_finished);
    workers->finished_signal.data = workers;
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->job_queued, NULL);
    TAILQ_INIT(&workers->queued);
    TAILQ_INIT(&workers->finished);
    workers->max_threads = max_threads;
    workers->most_threads = max_threads * (1 + ASIDE_FACTOR);
    return workers;
}

void workers_run(struct workers *workers, callback *work, callback *done, void *data)
{
    struct job *job = xzalloc(sizeof(*job));
    *job = (struct job){.work = work, .done = done, .data = data};
    workers->outstanding++;

    pthread_mutex_lock(&workers->lock);
    TAILQ_INSERT_TAIL(&workers->queued, job, link);
    workers->queued_count++;
    hire_if_needed(workers);
    if (workers->threads == 0)
        run_queued(workers);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->job_queued);
}

bool workers_busy(const struct workers *workers)
{
    return workers->outstanding > 0;
}
