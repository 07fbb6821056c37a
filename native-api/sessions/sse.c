/* A feed as server-sent events. The reply begins only once the guest has accepted, so that a command that cannot be
 * started is an HTTP error. */
#include "native-api/events.h"
#include "native-api/sessions/data_plane.h"
#include "native-api/sessions/feed.h"

struct listener {
    struct request *request;
    struct feed *feed; /* NULL once it has ended. */
    struct event_stream events;
    json_t *command; /* Of the form that creates it too. */
    bool open;
};

static void on_open(void *data)
{
    struct listener *listener = data;
    listener->open = true;
    events_begin(&listener->events, listener->request, listener->command ? 201 : 200);
    if (listener->command)
        events_send(&listener->events, "command", EVENT_NO_ID,
                    json_pack("{s:s, s:o}", "type", "command", "command", TAKE(listener->command)));
}

static void send_event(void *data, const char *type, int64_t id, const char *json, size_t size)
{
    struct listener *listener = data;
    events_send_text(&listener->events, type, id, json, size);
}

static bool congested(void *data)
{
    const struct listener *listener = data;
    return events_congested(&listener->events);
}

static void on_end(void *data, const struct error *err)
{
    struct listener *listener = data;
    const struct sandbox_record *sandbox = attachment_sandbox(feed_attachment(listener->feed));
    feed_free(TAKE(listener->feed));
    if (listener->open) {
        events_end(&listener->events);
        return;
    }
    if (err->code == ENOENT && sandbox && listener->command)
        request_detail(listener->request, "resource", "path"); /* Or it would read as if the sandbox were missing. */
    refuse_attachment(listener->request, sandbox, err);
}

static void on_progress(void *data)
{
    struct listener *listener = data;
    http_trim(listener->request->exchange);
    if (listener->feed)
        feed_wake(listener->feed);
}

static void on_leave(void *data)
{
    struct listener *listener = data;
    feed_free(listener->feed);
    events_done(&listener->events);
    json_decref(listener->command);
    free(listener);
}

static struct attachment *follow(struct request *request, const struct kind *kind, int64_t after, json_t *command)
{
    static const struct outlet outlet = {.open = on_open, .send = send_event, .congested = congested, .end = on_end};
    struct listener *listener = request->data = xzalloc(sizeof(*listener));
    *listener =
        (struct listener){request, feed_new(request->native, kind, after, &outlet, listener), .command = command};
    request_follow(request, on_progress, on_leave);
    return feed_attachment(listener->feed);
}

int sse_serve(struct request *request, const struct pass *pass, struct error *err)
{
    int64_t after = EVENT_NO_ID;
    if (streq(http_request(request->exchange)->method, "HEAD"))
        return error_say(err, EINVAL, "events are read with GET, which may start the command");
    int r = events_last_id(request, &after, err);
    if (r >= 0)
        attachment_open(follow(request, pass->kind, after, NULL), pass->kind->name, pass->session, pass->token);
    return r;
}

void sse_serve_created(struct request *request, const struct session_outcome *created, json_t *command)
{
    int64_t after = EVENT_NO_ID;
    events_last_id(request, &after, NULL);
    attachment_adopt(follow(request, &process_kind, after, command), created);
}
