/* The routes that show operations and follow their events. */
#include "native-api/events.h"
#include "native-api/operation_render.h"
#include "native-api/orders.h"
#include "native-api/page.h"
#include "native-api/values.h"

struct follower {
    struct request *request;
    struct page page;
    struct event_stream stream;
    struct order_watch watch;
    char only[ID_SIZE]; /* The one operation that it follows, or empty for all of a sandbox's. */
    json_t *sent;       /* By operation, how many of its events the client has. */
    json_t *early;      /* The events that came while the history was being read; NULL after that. */
};

static void follower_free(void *data)
{
    struct follower *follower = data;
    order_watch_cancel(&follower->watch);
    events_done(&follower->stream);
    json_decref(follower->sent);
    json_decref(follower->early);
    free(follower);
}

static void send_new(struct follower *follower, const json_t *events)
{
    size_t i;
    json_t *event;
    json_array_foreach(events, i, event) {
        const char *id = json_get_string(event, "operation_id");
        json_t *sequence = json_object_get(event, "sequence");
        if (json_integer_value(sequence) <= json_get_count(follower->sent, id, 0))
            continue;
        json_object_set(follower->sent, id, sequence);
        events_send(&follower->stream, json_get_string(event, "event_type"), json_integer_value(sequence),
                    json_incref(event));
    }
}

static void fail_stream(struct follower *follower, const char *code, const char *message)
{
    events_send(&follower->stream, "operation.error", EVENT_NO_ID,
                json_pack("{s:s, s:s, s:b}", "code", code, "message", message, "retryable", true));
    events_end(&follower->stream);
}

static void on_change(void *data, const struct order_record *order)
{
    struct follower *follower = data;
    if (!isempty(follower->only) && !streq(follower->only, order->id))
        return;
    cleanup_json json_t *events = render_operation_events(order);
    if (follower->early) {
        json_array_extend(follower->early, events);
        return;
    }
    if (events_congested(&follower->stream)) {
        fail_stream(follower, "rate_limited", "this client has fallen too far behind");
        return;
    }
    send_new(follower, events);
    if (order->finished_at == 0)
        return;
    json_object_del(follower->sent, json_get_string(json_array_get(events, 0), "operation_id"));
    if (!isempty(follower->only))
        events_end(&follower->stream);
}

static struct follower *follower_new(struct request *request)
{
    struct follower *follower = xzalloc(sizeof(*follower));
    *follower = (struct follower){
        .request = request, .watch = {.on_change = on_change, .data = follower}, .sent = json_object()};
    request->data = follower;
    request->release = follower_free;
    return follower;
}

static void begin_stream(struct follower *follower)
{
    request_follow(follower->request, NULL, NULL);
    events_begin(&follower->stream, follower->request, 200);
}

static void on_found(void *data, const struct order_record *order, const struct error *error)
{
    if (order)
        reply_json(data, 200, render_operation(order));
    else
        reply_error(data, error);
}

static int handle_get(struct request *request, struct error *err)
{
    char id[ID_SIZE];
    int r = public_id_parse("op_", request->parameter, id, err);
    if (r >= 0)
        order_find(request->engine, request->tenant, id, on_found, request);
    return r;
}

/* Only the first look told which sandbox to watch, and the operation may have ended meanwhile. */
static void on_found_again(void *data, const struct order_record *order, const struct error *error)
{
    struct follower *follower = data;
    cleanup_json json_t *early = TAKE(follower->early);
    if (!order) {
        order_watch_cancel(&follower->watch);
        reply_error(follower->request, error);
        return;
    }
    begin_stream(follower);
    send_new(follower, early);
    on_change(follower, order);
    const char *last = json_get_string(json_array_get(early, json_array_size(early) - 1), "event_type");
    if (order->finished_at == 0 && words_contain("operation.completed operation.failed", last ?: "none"))
        events_end(&follower->stream);
}

static void on_found_for_events(void *data, const struct order_record *order, const struct error *error)
{
    struct follower *follower = data;
    struct request *request = follower->request;
    if (!order) {
        reply_error(request, error);
    } else if (request_accepts_events(request)) {
        TEXT_COPY(follower->watch.sandbox, order->sandbox);
        follower->early = json_array();
        order_watch(request->engine, &follower->watch);
        order_find(request->engine, request->tenant, follower->only, on_found_again, follower);
    } else {
        cleanup_json json_t *events = render_operation_events(order);
        for (size_t i = 0; i < json_array_size(events); i++) {
            char key[24];
            snprintf(key, sizeof(key), "%08zu", i + 1);
            page_offer(&follower->page, key, json_array_get(events, i));
        }
        page_reply(&follower->page, NULL);
    }
}

static int handle_events(struct request *request, struct error *err)
{
    struct follower *follower = follower_new(request);
    if (public_id_parse("op_", request->parameter, follower->only, err) < 0 ||
        page_open(&follower->page, request, "operation events", false, err) < 0)
        return -EINVAL;
    int64_t last = strtoll(follower->page.after, NULL, 10);
    if (events_last_id(request, &last, err) < 0)
        return -EINVAL;
    json_object_set_new(follower->sent, public_id("op_", follower->only, (char[PUBLIC_ID_SIZE]){0}),
                        json_integer(last));
    order_find(request->engine, request->tenant, follower->only, on_found_for_events, follower);
    return 0;
}

static void on_history(void *data, const struct order_record *orders, size_t count, const struct error *error)
{
    struct follower *follower = data;
    cleanup_json json_t *early = TAKE(follower->early);
    if (error) {
        order_watch_cancel(&follower->watch);
        reply_error(follower->request, error);
        return;
    }
    begin_stream(follower);
    for (size_t i = 0; i < count; i++) {
        cleanup_json json_t *events = render_operation_events(&orders[i]);
        send_new(follower, events);
    }
    send_new(follower, early);
}

static int handle_lifecycle_events(struct request *request, struct error *err)
{
    struct follower *follower = follower_new(request);
    TEXT_COPY(follower->watch.sandbox, request->sandbox);
    follower->early = json_array();
    order_watch(request->engine, &follower->watch);
    order_history(request->engine, request->tenant, request->sandbox, on_history, follower);
    return 0;
}

const struct route operation_routes[] = {
    {"GET", "/v1/operations/{operation_id}", handle_get},
    {"GET", "/v1/operations/{operation_id}/events", handle_events},
    {"GET", "/v1/sandboxes/{id}/lifecycle-events", handle_lifecycle_events},
    {0},
};
