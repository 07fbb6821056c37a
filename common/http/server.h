/* The serving side of HTTP/1.1 on a stream. Bodies flow both ways at once, at the pace of the slower end.
 *
 * Each request is an exchange, handed to the service as soon as its head is whole. The handler either replies on the
 * spot, or calls http_attach() and carries on from `progress`. Loop thread only. */
#pragma once

#include "common/http/reader.h"
#include "common/json.h"
#include "common/stream.h"

struct http_exchange;

struct http_service {
    void (*handle)(struct http_exchange *exchange, void *data);
    void *data;
    int64_t head_timeout; /* For the head of a request, once the client has connected or sent its first byte. */
    int64_t idle_timeout; /* Between requests. With both 0, the peer alone decides when the connection ends. */
    callback *on_close;   /* May be NULL. Called with `data` after a connection has ended. */
    bool half_close; /* A client that ends its side after a whole request has not left, and still gets the reply. */
    /* May be NULL. Called once for each request that was handled: when its reply begins, or with 0 if none did. */
    void (*on_reply)(void *data, int status);
};

/* Takes the stream and serves it until it ends. The service must outlive it. Returns the connection, which is also
 * each of its exchanges in turn. */
struct http_exchange *http_serve(const struct http_service *service, struct stream *stream);
/* Resets a connection at once. Not from within its own callbacks. */
void http_disconnect(struct http_exchange *connection);
/* Takes no further request on it: it closes in good order, after the reply under way. */
void http_finish(struct http_exchange *connection);

/* Whether it only waits for its client, against a deadline: between requests, or for the rest of one. */
bool http_awaits_client(const struct http_exchange *connection);

const struct http_head *http_request(const struct http_exchange *exchange);

/* Removes the request's first header of that name. Its value stays valid. */
void http_drop_header(struct http_exchange *exchange, const char *name);

/* `progress`, which may be NULL, runs right after the handler, and whenever body has arrived or output has drained.
 * `release` runs once, when the reply has ended or the client has left, and never from within a call of the
 * handler's. The exchange is gone after that. */
void http_attach(struct http_exchange *exchange, callback *progress, callback *release, void *data);
/* Whether the client has ended its side, and all that it sent has been read. */
bool http_client_ended(const struct http_exchange *exchange);
/* Has `progress` run soon. */
void http_wake(struct http_exchange *exchange);

/* Answers 413 or 408 unless the body is at most `size` bytes and, if `timeout` is not 0, whole by then.
 * Returns false if it has answered already. */
bool http_limit_body(struct http_exchange *exchange, int64_t size, int64_t timeout);
/* Appends what has arrived of the body. Returns 1 at its end and 0 if more is to come. If the body is malformed or
 * over the limit, it ends the exchange and returns a negative errno. */
int http_body_read(struct http_exchange *exchange, struct buf *body);

/* Headers come first. A value's control characters become spaces. */
void http_reply_header(struct http_exchange *exchange, const char *name, const char *format, ...) PRINTF(3, 4);
void http_reply_begin(struct http_exchange *exchange, int status, int64_t length);
void http_reply_write(struct http_exchange *exchange, const void *data, size_t size);
/* The same with all of a buffer, which it empties. That may save the copy. */
void http_reply_move(struct http_exchange *exchange, struct buf *part);
void http_reply_end(struct http_exchange *exchange);
/* Closes the connection without ending the reply, so that the client sees a failure. */
void http_reply_abort(struct http_exchange *exchange);

/* Replies 101 and ends the exchange. From then on the connection is joined to `other`, which this takes. */
void http_reply_switch(struct http_exchange *exchange, struct stream *other);
bool http_reply_begun(const struct http_exchange *exchange);
/* Whether it has begun, and not ended. */
bool http_reply_streams(const struct http_exchange *exchange);
/* While true, write no more than you must. */
bool http_reply_congested(const struct http_exchange *exchange);
/* Frees the connection's buffers if they are empty: for a reply that may be silent for long. */
void http_trim(struct http_exchange *exchange);

/* Whole replies. */
void http_reply_empty(struct http_exchange *exchange, int status);
void http_reply_buffer(struct http_exchange *exchange, int status, const char *type, const struct buf *body);
/* Takes the value. */
void http_reply_json(struct http_exchange *exchange, int status, json_t *value);
/* Has this exchange's errors, also those that the server finds by itself, worded another way. It gets the `data` of
 * http_attach(). */
typedef json_t *http_error_writer(void *data, int status, const char *message);
void http_word_errors(struct http_exchange *exchange, http_error_writer *write);
/* {"code": status, "message": ...}; or an abort, if the reply has begun. */
void http_reply_error(struct http_exchange *exchange, int status, const char *format, ...) PRINTF(3, 4);

/* Frames part of a body of that `length`, for requests and replies alike. An empty part ends a chunked body. */
void http_frame_body(struct buf *out, int64_t length, const void *data, size_t size);
/* The same with all of a buffer, which it empties. An empty one adds nothing. */
void http_move_body(struct buf *out, int64_t length, struct buf *part);
