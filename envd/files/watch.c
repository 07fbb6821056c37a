#include "envd/files/watch.h"

#include "common/encoding.h"
#include "envd/files/watcher.h"

/* Past this the kernel's queue takes over, and reports when it overflows. */
#define QUEUED_MAX 4096

struct subscription {
    struct watcher *watcher;
    struct watch *readiness;
    json_t *events;
    struct error error;
    struct rpc *stream; /* NULL if it is polled. */
    char id[17];
    TAILQ_ENTRY(subscription) link;
};

static TAILQ_HEAD(, subscription) polled = TAILQ_HEAD_INITIALIZER(polled);

static void subscription_free(void *data)
{
    struct subscription *subscription = data;
    if (subscription->readiness)
        watch_release(subscription->readiness);
    watcher_free(subscription->watcher);
    json_decref(subscription->events);
    free(subscription);
}

int watch_arm(struct rpc *rpc, struct error *err)
{
    struct watcher_options options = {0};
    if (json_read_bool(rpc->request, "recursive", &options.recursive, err) < 0 ||
        json_read_bool(rpc->request, "includeEntry", &options.with_entries, err) < 0 ||
        json_read_bool(rpc->request, "allowNetworkMounts", &options.allow_network, err) < 0)
        return -EINVAL;
    struct user user;
    cleanup_free char *path = NULL;
    struct watcher *watcher;
    int r = rpc_user_path(rpc, "path", &user, &path, err);
    if (r >= 0)
        r = watcher_new(path, &options, &watcher, err);
    if (r < 0)
        return r;

    struct subscription *subscription = xzalloc(sizeof(*subscription));
    subscription->watcher = watcher;
    subscription->events = json_array();
    rpc->data = subscription;
    rpc->on_close = subscription_free;
    return 0;
}

static void collect(struct subscription *subscription)
{
    int r = 1;
    while (r > 0 && subscription->error.code == 0 && json_array_size(subscription->events) < QUEUED_MAX)
        r = watcher_read(subscription->watcher, subscription->events, &subscription->error);
    watch_set(subscription->readiness, r == 0 ? UV_READABLE : 0);
}

static void forward(void *data)
{
    struct subscription *subscription = data;
    struct rpc *rpc = subscription->stream;
    if (rpc_congested(rpc))
        return;
    size_t i;
    json_t *event;
    json_array_foreach(subscription->events, i, event)
        rpc_send_json(rpc, json_pack("{s:O}", "filesystem", event));
    json_array_clear(subscription->events);
    if (subscription->error.code != 0)
        rpc_end(rpc, &subscription->error);
    else
        watch_set(subscription->readiness, UV_READABLE);
}

static void on_changes(void *data, int events)
{
    struct subscription *subscription = data;
    collect(subscription);
    if (subscription->stream)
        forward(subscription);
}

static struct subscription *begin(struct rpc *rpc)
{
    struct subscription *subscription = rpc->data;
    subscription->readiness = watch_new(watcher_fd(subscription->watcher), UV_READABLE, on_changes, subscription);
    return subscription;
}

int watch_stream(struct rpc *rpc, struct error *err)
{
    begin(rpc)->stream = rpc;
    rpc->on_drain = forward;
    rpc_send_json(rpc, json_pack("{s:{}}", "start"));
    rpc_keep_alive(rpc, "{\"keepalive\":{}}");
    return 0;
}

int watch_register(struct rpc *rpc, struct error *err)
{
    struct subscription *subscription = begin(rpc);
    rpc->on_close = NULL;
    TAILQ_INSERT_TAIL(&polled, subscription, link);
    buf_printf(&rpc->reply, "{\"watcherId\":\"%s\"}", hex_random(subscription->id, sizeof(subscription->id)));
    return 0;
}

static int find_polled(const struct rpc *rpc, struct subscription **ret, struct error *err)
{
    const char *id = "";
    if (json_read_string(rpc->request, "watcherId", &id, err) < 0)
        return -EINVAL;
    TAILQ_FOREACH(*ret, &polled, link)
        if (streq((*ret)->id, id))
            return 0;
    return error_say(err, ENOENT, "watcher with id %s not found", id);
}

int watch_poll(struct rpc *rpc, struct error *err)
{
    struct subscription *subscription;
    int r = find_polled(rpc, &subscription, err);
    if (r < 0)
        return r;
    collect(subscription); /* So that a change made just before this call is in its answer. */
    if (subscription->error.code != 0 && json_array_size(subscription->events) == 0) {
        *err = subscription->error;
        return -err->code;
    }
    cleanup_json json_t *reply = json_pack("{s:O}", "events", subscription->events);
    json_write(&rpc->reply, reply);
    json_array_clear(subscription->events);
    collect(subscription);
    return 0;
}

int watch_remove(struct rpc *rpc, struct error *err)
{
    struct subscription *subscription;
    int r = find_polled(rpc, &subscription, err);
    if (r < 0)
        return r;
    TAILQ_REMOVE(&polled, subscription, link);
    subscription_free(subscription);
    return 0;
}
