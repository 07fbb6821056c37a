/* The frames of a process, a terminal or a file watch, for server-sent events and WebSockets alike. */
#pragma once

#include "engine/session/attachment.h"
#include "native-api/sessions/kinds.h"

struct feed;

/* None is called from within a call of the owner's. */
struct outlet {
    bool interactive; /* It carries input too. */
    callback *open;   /* The guest has accepted, and the first frame follows. */
    void (*send)(void *data, const char *type, int64_t id, const char *json, size_t size);
    bool (*congested)(void *data);
    callback *on_room; /* feed_takes_input() may have turned true. May be NULL. */
    /* Must free the feed. Before `open` this is a refusal; after it, a last frame has said what `err`, which is NULL
     * for a good end, does. */
    void (*end)(void *data, const struct error *err);
};

/* It continues after the frame with that id, unless that is EVENT_NO_ID. Nothing happens until its attachment is
 * opened. */
struct feed *feed_new(const struct native *native, const struct kind *kind, int64_t after, const struct outlet *outlet,
                      void *data);
void feed_free(struct feed *feed);
struct attachment *feed_attachment(const struct feed *feed);

/* The outlet may have room. */
void feed_wake(struct feed *feed);

/* Takes an op for a process, as envd/protocol.h has them. Its answer comes as a frame. */
void feed_tell(struct feed *feed, json_t *op);
/* While false, tell it no more than you must. */
bool feed_takes_input(const struct feed *feed);

json_t *error_frame(const char *code, const char *message, bool retryable);
