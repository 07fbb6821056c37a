#include "native-api/events.h"

#include <inttypes.h>

#define KEEPALIVE_INTERVAL SECONDS(15)

static void write_frame(struct event_stream *stream, const char *frame, size_t size)
{
    if (!stream->request->exchange)
        return;
    http_reply_write(stream->request->exchange, frame, size);
    timer_start(stream->keepalive, KEEPALIVE_INTERVAL);
}

static void keep_alive(void *data)
{
    write_frame(data, ":\n\n", events_congested(data) ? 0 : 3);
}

void events_begin(struct event_stream *stream, struct request *request, int status)
{
    *stream = (struct event_stream){request, timer_new(keep_alive, stream)};
    struct http_exchange *exchange = request->exchange;
    if (!exchange)
        return;
    http_reply_header(exchange, "Content-Type", "text/event-stream");
    http_reply_header(exchange, "Cache-Control", "no-cache");
    http_reply_header(exchange, "X-Accel-Buffering", "no"); /* For nginx. */
    http_reply_begin(exchange, status, HTTP_LENGTH_UNKNOWN);
    timer_start(stream->keepalive, KEEPALIVE_INTERVAL);
    if (streq(http_request(exchange)->method, "HEAD"))
        events_end(stream);
}

void events_send_text(struct event_stream *stream, const char *type, int64_t id, const char *data, size_t size)
{
    static struct buf frame;
    buf_clear(&frame);
    buf_printf(&frame, "event: %s\ndata: ", type);
    buf_append(&frame, data, size);
    if (id != EVENT_NO_ID)
        buf_printf(&frame, "\nid: %" PRId64, id);
    buf_puts(&frame, "\n\n");
    write_frame(stream, buf_data(&frame), frame.size);
}

void events_send(struct event_stream *stream, const char *type, int64_t id, json_t *data)
{
    cleanup_buf struct buf text = {0};
    json_write(&text, data);
    json_decref(data);
    events_send_text(stream, type, id, buf_data(&text), text.size);
}

bool events_congested(const struct event_stream *stream)
{
    return !stream->request->exchange || http_reply_congested(stream->request->exchange);
}

void events_end(struct event_stream *stream)
{
    if (stream->request->exchange)
        http_reply_end(stream->request->exchange);
}

void events_done(struct event_stream *stream)
{
    timer_free(TAKE(stream->keepalive));
}

int events_last_id(const struct request *request, int64_t *ret, struct error *err)
{
    const char *text = request_header(request, "Last-Event-ID");
    if (text && parse_int(text, 0, INT64_MAX, ret) < 0)
        return error_say(err, EINVAL, "Last-Event-ID must be the id of an event");
    return text != NULL;
}
