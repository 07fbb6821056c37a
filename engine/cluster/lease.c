/* A thread of its own beats, so that neither a slow start nor a busy loop costs the lease.
 *
 * No two clocks need agree. A node lets its guests run for three quarters of its lease from before it sent a beat.
 * Another declares it lost after watching that beat stay the same for the whole lease, from after it read it. And it
 * must have reached the database throughout, so an outage of that makes nobody lost. */
#include <signal.h>
#include <uv.h>

#include "common/clock.h"
#include "engine/cluster/fence.h"
#include "engine/cluster/internal.h"

#define INTERVAL_MAX SECONDS(1)
#define SILENT_BEATS 3
#define ANNOUNCE_PATIENCE_SECONDS 3

struct lease {
    uv_async_t news;
    struct cluster *cluster; /* For the loop. */
    struct store *store;
    pthread_t thread;
    int64_t interval;
    _Atomic int64_t deadline; /* Of fence_clock(). */
    struct fence fence;       /* Not open if it has no guests. */
    atomic_bool may_thaw;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct node_record report;
    char announced[sizeof(((struct node_record *)0)->state)];
    struct roll roll; /* For the loop to take. */
    bool stopping;

    /* The thread's. */
    int64_t beat, heard_at;
    json_t *watched; /* By node: [term, beat, since]. */
    bool failing;
};

int64_t lease_left(const struct lease *lease)
{
    return MAX(lease->deadline - fence_clock(), 0);
}

/* The guests may have been frozen at any moment before, even after the last look. */
static int renew(struct lease *lease, int64_t sent_at, int64_t length, struct error *err)
{
    lease->deadline = sent_at + length * 3 / 4;
    if (!lease->fence.path)
        return 0;
    int r = fence_extend(&lease->fence, lease->deadline, err);
    if (lease->may_thaw && lease_left(lease) > 0 && fence_is_set(&lease->fence)) {
        log_info("the lease is good again, and sandboxes go on");
        fence_set(&lease->fence, false);
    }
    return r;
}

/* To start again is the surest way to forget all that has been taken away. */
static _Noreturn void give_up(const struct lease *lease)
{
    if (lease->fence.path) {
        *lease->fence.deadline = 1;
        fence_set(&lease->fence, true);
    }
    log_error("the cluster has declared this node lost, and given its sandboxes to others: start it again to rejoin");
    _exit(EXIT_FAILURE);
}

static void watch_others(struct lease *lease, const char *self, struct roll *roll, int64_t asked_at)
{
    cleanup_json json_t *before = lease->watched;
    lease->watched = json_object();
    for (struct node_record *node = roll->nodes; node < roll->nodes + roll->count; node++) {
        if (streq(node->id, self) || node_is_gone(node))
            continue;
        json_int_t term = 0, beat = 0, since = 0;
        json_unpack(json_object_get(before, node->id), "[III]", &term, &beat, &since);
        if (term != node->term || beat != node->beat || asked_at - lease->heard_at > node->lease / 2)
            since = clock_monotonic();
        json_object_set_new(lease->watched, node->id,
                            json_pack("[III]", (json_int_t)node->term, (json_int_t)node->beat, since));
        if (asked_at - since > node->lease && store_dismiss_node(lease->store, node, NODE_LOST, NULL) > 0) {
            log_warn("node '%s' is lost: it has been silent for as long as its lease", node->name);
            TEXT_COPY(node->state, NODE_LOST);
        } else if (asked_at - since > SILENT_BEATS * INTERVAL_MAX) {
            TEXT_COPY(node->state, NODE_SILENT);
        }
    }
    lease->heard_at = asked_at;
}

/* Returns whether the database has taken it. */
static bool beat(struct lease *lease, struct node_record *node, bool news, struct roll *ret)
{
    int64_t sent_at = fence_clock(), asked_at = clock_monotonic();
    struct error err;
    node->beat = ++lease->beat;
    int r = store_beat(lease->store, node, news, ret, &err);
    if (store_is_dismissed(lease->store))
        give_up(lease);
    if (r < 0 && !lease->failing)
        log_warn("cannot renew the lease; sandboxes will be frozen when it runs out: %s", err.message);
    if (r >= 0 && lease->failing)
        log_info("the database answers again");
    lease->failing = r < 0;
    if (r < 0) {
        json_object_clear(lease->watched);
        free(TAKE(ret->nodes));
        return false;
    }
    if (renew(lease, sent_at, node->lease, &err) < 0)
        log_error("%s", err.message);
    watch_others(lease, node->id, ret, asked_at);
    return true;
}

static struct timespec time_in(int64_t delay)
{
    int64_t time = clock_monotonic() + delay;
    return (struct timespec){time / 1000, time % 1000 * 1000000};
}

static bool has_news(const struct lease *lease)
{
    return !streq(lease->report.state, lease->announced);
}

static void *keep_beating(void *data)
{
    struct lease *lease = data;
    pthread_mutex_lock(&lease->lock);
    while (!lease->stopping) {
        struct node_record node = lease->report;
        struct roll roll = {0};
        struct timespec next = time_in(lease->interval);
        bool news = has_news(lease);
        pthread_mutex_unlock(&lease->lock);
        bool taken = beat(lease, &node, news, &roll);
        pthread_mutex_lock(&lease->lock);
        if (taken) {
            TEXT_COPY(lease->announced, node.state);
            free(lease->roll.nodes);
            lease->roll = roll;
            uv_async_send(&lease->news);
            pthread_cond_broadcast(&lease->changed);
        }
        while (!lease->stopping && !(taken && has_news(lease)) &&
               pthread_cond_clockwait(&lease->changed, &lease->lock, CLOCK_MONOTONIC, &next) == 0)
            continue;
    }
    pthread_mutex_unlock(&lease->lock);
    return NULL;
}

static void on_news(uv_async_t *handle)
{
    struct lease *lease = (struct lease *)handle;
    pthread_mutex_lock(&lease->lock);
    struct roll roll = lease->roll;
    lease->roll.nodes = NULL;
    pthread_mutex_unlock(&lease->lock);
    if (roll.nodes)
        directory_tick(lease->cluster, roll);
}

static int open_fence(const struct engine *engine, struct fence *fence, struct error *err)
{
    cleanup_free char *path = datadir_path(&engine->datadir, DATA_CLUSTER_LEASE);
    struct brake brake;
    int r = engine->runtime->find_brake(engine->datadir.server, &brake, err);
    return r < 0 ? r : fence_open(fence, path, &brake, err);
}

/* Signals are for the loop's thread. */
static int start_thread(struct lease *lease, struct error *err)
{
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int code = pthread_create(&lease->thread, NULL, keep_beating, lease);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return code != 0 ? error_say(err, ENOMEM, "cannot start a thread: %s", strerror(code)) : 0;
}

static void lease_free(uv_handle_t *handle)
{
    struct lease *lease = (struct lease *)handle;
    fence_close(&lease->fence);
    json_decref(lease->watched);
    free(lease->roll.nodes);
    free(lease);
}

int lease_take(struct engine *engine, struct error *err)
{
    struct node_record *self = &engine->cluster->self;
    struct lease *lease = xzalloc(sizeof(*lease));
    *lease = (struct lease){.cluster = engine->cluster,
                            .store = engine->store,
                            .interval = MIN(self->lease / 8, INTERVAL_MAX),
                            .announced = NODE_STARTING,
                            .watched = json_object()};
    pthread_mutex_init(&lease->lock, NULL);
    pthread_cond_init(&lease->changed, NULL);
    uv_async_init(uv_default_loop(), &lease->news, on_news);

    int64_t sent_at = fence_clock();
    int r = runs_sandboxes(engine) ? open_fence(engine, &lease->fence, err) : 0;
    if (r >= 0)
        r = store_join(engine->store, self, err);
    if (r >= 0)
        r = renew(lease, sent_at, self->lease, err);
    lease->report = *self;
    if (r >= 0)
        r = start_thread(lease, err);
    if (r < 0)
        uv_close((uv_handle_t *)&lease->news, lease_free);
    else
        engine->cluster->lease = lease;
    return r;
}

void lease_report(struct lease *lease, const struct node_record *node, bool wait)
{
    struct timespec deadline = time_in(SECONDS(ANNOUNCE_PATIENCE_SECONDS));
    pthread_mutex_lock(&lease->lock);
    lease->report = *node;
    if (has_news(lease))
        pthread_cond_broadcast(&lease->changed);
    while (wait && has_news(lease) &&
           pthread_cond_clockwait(&lease->changed, &lease->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&lease->lock);
}

void lease_free_guests(struct lease *lease)
{
    lease->may_thaw = true;
    if (lease->fence.path && lease_left(lease) > 0)
        fence_set(&lease->fence, false);
}

void lease_end(struct lease *lease, bool guests, bool leaves)
{
    pthread_mutex_lock(&lease->lock);
    lease->stopping = true;
    pthread_cond_broadcast(&lease->changed);
    pthread_mutex_unlock(&lease->lock);
    pthread_join(lease->thread, NULL);

    struct error err;
    if (leaves && store_dismiss_node(lease->store, &lease->report, NODE_LEFT, &err) < 0)
        log_warn("the others will notice only by the lease that this node has left: %s", err.message);
    if (lease->fence.path && !guests)
        fence_remove(lease->fence.path);
    uv_close((uv_handle_t *)&lease->news, lease_free);
}
