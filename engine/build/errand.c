#include "engine/build/internal.h"

static void on_errands(uv_async_t *handle)
{
    struct builder *builder = handle->data;
    struct build *build;
    TAILQ_FOREACH(build, &builder->builds, link) {
        pthread_mutex_lock(&builder->lock);
        errand *run = TAKE(build->errand);
        pthread_mutex_unlock(&builder->lock);
        if (run)
            run(build, build->errand_data);
    }
}

void errands_open(struct builder *builder)
{
    uv_async_init(uv_default_loop(), &builder->errands, on_errands);
    builder->errands.data = builder;
    builder->loop = pthread_self();
}

int errand_await(struct build *build, errand *run, void *data, struct error *err)
{
    struct builder *builder = build->engine->builder;
    /* Workers that can get no thread work on the loop, which would then wait for itself. */
    if (pthread_equal(pthread_self(), builder->loop))
        return error_say(err, EAGAIN, "the server cannot start a thread");
    pthread_mutex_lock(&builder->lock);
    build->errand = run;
    build->errand_data = data;
    pthread_mutex_unlock(&builder->lock);
    uv_async_send(&builder->errands);
    while (sem_wait(&build->errand_done) < 0)
        continue;
    const struct error *error = &build->errand_error;
    return error->code != 0 ? error_say(err, error->code, "%s", error->message) : 0;
}

void errand_finish(struct build *build, const struct error *error)
{
    build->errand_error = error ? *error : (struct error){0};
    sem_post(&build->errand_done);
}

int build_check(const struct build *build, struct error *err)
{
    if (!build->abandoned)
        return 0;
    if (build->cancelled)
        return error_say(err, ECANCELED, "the server stopped");
    return error_say(err, ETIMEDOUT, "the build has taken all of its time (templates.build_timeout_seconds)");
}
