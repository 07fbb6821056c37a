/* A pull knows only a flag, so the loop raises one when the build is cancelled or out of time. */
#include "engine/build/internal.h"

#define WATCH_INTERVAL 100

struct watch {
    const struct build *build;
    struct timer *timer;
    atomic_bool abandoned;
};

static void on_time(void *data)
{
    struct watch *watch = data;
    watch->abandoned = build_check(watch->build, NULL) < 0;
    timer_start(watch->timer, WATCH_INTERVAL);
}

static void start_watch(struct build *build, void *data)
{
    struct watch *watch = data;
    watch->timer = timer_new(on_time, watch);
    on_time(watch);
    errand_finish(build, NULL);
}

static void end_watch(struct build *build, void *data)
{
    timer_free(((struct watch *)data)->timer);
    janitor_wake(build->engine->janitor, &build_chore);
    errand_finish(build, NULL);
}

int build_pull(struct build *build, const char *reference, struct image *ret, struct error *err)
{
    struct watch watch = {.build = build};
    struct image_request request = {reference, json_object_get(build->recipe, "credentials"), build_progress(build)};
    request.progress.cancelled = &watch.abandoned;
    errand_await(build, start_watch, &watch, NULL);
    int r = images_pull(build->engine->images, &request, ret, err);
    errand_await(build, end_watch, &watch, NULL);
    return r == -ECANCELED && build_check(build, err) < 0 ? error_wrap(err, r, "cannot pull the image") : r;
}
