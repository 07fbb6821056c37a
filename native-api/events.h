/* Server-sent events, on a request that is followed. A comment keeps the link alive when there is nothing to say. */
#pragma once

#include "native-api/request.h"

#define EVENT_NO_ID (-1)

struct event_stream {
    struct request *request;
    struct timer *keepalive;
};

/* Begins the reply. */
void events_begin(struct event_stream *stream, struct request *request, int status);
/* The data is JSON on one line. */
void events_send_text(struct event_stream *stream, const char *type, int64_t id, const char *data, size_t size);
void events_send(struct event_stream *stream, const char *type, int64_t id, json_t *data); /* Takes the data. */
/* While true, send no more than you must. */
bool events_congested(const struct event_stream *stream);
/* Ends the reply. */
void events_end(struct event_stream *stream);
/* From the request's on_leave. Accepts one that never began, if it is all zeroes. */
void events_done(struct event_stream *stream);

/* Reads Last-Event-ID. Returns 0 and leaves *ret if there is none, or fails with -EINVAL. */
int events_last_id(const struct request *request, int64_t *ret, struct error *err);
