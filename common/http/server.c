/* A connection goes round HEAD, HANDLER and ENDED, one exchange at a time, all within drive(). It leaves through
 * LINGER: closing a socket with unread input resets it, which could destroy the very reply that says what was wrong.
 * Or it leaves through SWITCHED, once it speaks another protocol. */
#include "common/http/server.h"

#include <inttypes.h>
#include <stdarg.h>
#include <strings.h>

#define LINGER_TIMEOUT SECONDS(10)

enum phase {
    PHASE_HEAD,
    PHASE_HANDLER,
    PHASE_ENDED,
    PHASE_LINGER,
    PHASE_SWITCHED
};

struct http_exchange {
    struct http_reader reader;
    callback *progress, *release;
    http_error_writer *write_error;
    void *data;
    int64_t body_size, body_limit;
    bool continued, unreported;

    struct buf reply_headers;
    int64_t reply_length, reply_written;
    bool begun, silent, keep_alive;

    /* From here on, what lasts for the whole connection. */
    const struct http_service *service;
    struct stream *stream, *joined;
    bool finishing;
    struct timer *timer;
    struct task wake;
    enum phase phase;
    bool idle; /* The timer counts the wait for the client's next move, not for the rest of a head. */
};

static void set_timeout(struct http_exchange *exchange, int64_t timeout)
{
    if (timeout > 0)
        timer_start(exchange->timer, timeout);
    else
        timer_stop(exchange->timer);
}

static void report(struct http_exchange *exchange, int status)
{
    if (exchange->unreported && exchange->service->on_reply)
        exchange->service->on_reply(exchange->service->data, status);
    exchange->unreported = false;
}

static void release_exchange(struct http_exchange *exchange)
{
    report(exchange, 0);
    if (exchange->release)
        exchange->release(exchange->data);
    http_reader_done(&exchange->reader);
    buf_done(&exchange->reply_headers);
    memset(exchange, 0, offsetof(struct http_exchange, service));
}

static void close_connection(struct http_exchange *exchange)
{
    exchange->phase = PHASE_ENDED;
    release_exchange(exchange);
    task_cancel(&exchange->wake);
    timer_free(exchange->timer);
    stream_free(exchange->stream);
    stream_free(exchange->joined);
    const struct http_service *service = exchange->service;
    free(exchange);
    if (service->on_close)
        service->on_close(service->data);
}

void http_disconnect(struct http_exchange *connection)
{
    connection->stream->reset = true;
    close_connection(connection);
}

void http_finish(struct http_exchange *connection)
{
    connection->finishing = true;
    if (connection->phase == PHASE_HEAD)
        connection->phase = PHASE_ENDED;
    http_wake(connection);
}

bool http_awaits_client(const struct http_exchange *connection)
{
    return timer_left(connection->timer) > 0;
}

static void next_exchange(struct http_exchange *exchange)
{
    bool keep_alive = exchange->keep_alive;
    release_exchange(exchange);
    if (exchange->joined) {
        exchange->phase = PHASE_SWITCHED;
        timer_stop(exchange->timer);
        return;
    }
    keep_alive &= !exchange->finishing;
    http_reader_expect_request(&exchange->reader);
    exchange->phase = keep_alive ? PHASE_HEAD : PHASE_LINGER;
    exchange->stream->shutdown = !keep_alive;
    exchange->idle = true;
    set_timeout(exchange, exchange->service->idle_timeout);
    stream_kick(exchange->stream);
}

/* Returns false if the connection has nothing more to do for now. */
static bool read_request(struct http_exchange *exchange)
{
    struct stream *stream = exchange->stream;
    if (stream_congested(stream) && stream->in.size > 0) {
        /* It asks for more than it reads, and holds full buffers: it gets no longer than a slow head would. */
        if (exchange->idle)
            set_timeout(exchange, exchange->service->head_timeout);
        exchange->idle = false;
        return false;
    }
    if (stream->in.size == 0) {
        buf_trim(&stream->in);
        buf_trim(&stream->out);
        return false;
    }

    struct error err;
    int r = http_read_head(&exchange->reader, &stream->in, &err);
    stream_kick(stream);
    if (r == 0) {
        if (exchange->idle)
            set_timeout(exchange, exchange->service->head_timeout);
        exchange->idle = false;
        return false;
    }
    exchange->phase = PHASE_HANDLER;
    timer_stop(exchange->timer);
    exchange->unreported = r > 0;
    if (r < 0)
        http_reply_error(exchange, r == -E2BIG ? 431 : 400, "%s", err.message);
    else
        exchange->service->handle(exchange, exchange->service->data);
    return true;
}

static void linger(struct http_exchange *exchange)
{
    buf_clear(&exchange->stream->in);
    stream_kick(exchange->stream);
    if (exchange->idle && exchange->stream->out.size == 0 && exchange->service->idle_timeout > 0) {
        exchange->idle = false;
        set_timeout(exchange, LINGER_TIMEOUT);
    }
}

/* The two may be silent for ever, but once one has left, the other must not hold the connection by doing nothing. */
static void join(struct http_exchange *exchange)
{
    if (stream_join(exchange->stream, exchange->joined))
        close_connection(exchange);
    else if (exchange->stream->gone || exchange->joined->gone)
        set_timeout(exchange, exchange->service->idle_timeout);
}

bool http_client_ended(const struct http_exchange *exchange)
{
    return exchange->stream->eof && exchange->stream->in.size == 0;
}

static bool client_left(const struct http_exchange *exchange)
{
    const struct stream *stream = exchange->stream;
    if (!exchange->service->half_close)
        return stream->gone;
    return stream->broken || stream->closed || (http_client_ended(exchange) && !exchange->reader.complete);
}

static void drive(void *data)
{
    struct http_exchange *exchange = data;
    struct stream *stream = exchange->stream;
    for (bool again = true; again;) {
        switch (exchange->phase) {
        case PHASE_HEAD:
            again = read_request(exchange);
            break;
        case PHASE_HANDLER:
            if (exchange->progress)
                exchange->progress(exchange->data);
            again = exchange->phase != PHASE_HANDLER;
            break;
        case PHASE_ENDED:
            next_exchange(exchange);
            break;
        case PHASE_LINGER:
            linger(exchange);
            again = false;
            break;
        case PHASE_SWITCHED:
            join(exchange);
            return;
        }
    }
    if (exchange->phase == PHASE_HANDLER ? client_left(exchange) : stream->eof && stream->out.size == 0)
        close_connection(exchange);
}

static void on_timeout(void *data)
{
    struct http_exchange *exchange = data;
    if (exchange->phase == PHASE_HEAD && exchange->reader.head_size > 0)
        exchange->phase = PHASE_HANDLER;
    if (exchange->phase == PHASE_HANDLER)
        http_reply_error(exchange, 408, "the request did not arrive in time");
    else if (exchange->phase != PHASE_ENDED)
        close_connection(exchange);
}

struct http_exchange *http_serve(const struct http_service *service, struct stream *stream)
{
    struct http_exchange *exchange = xzalloc(sizeof(*exchange));
    exchange->service = service;
    exchange->stream = stream;
    exchange->timer = timer_new(on_timeout, exchange);
    exchange->wake = (struct task){.run = drive, .data = exchange};
    http_reader_expect_request(&exchange->reader);
    stream_set_owner(stream, drive, exchange);
    set_timeout(exchange, service->head_timeout);
    if (stream->in.size > 0 || stream->eof)
        http_wake(exchange);
    return exchange;
}

const struct http_head *http_request(const struct http_exchange *exchange)
{
    return &exchange->reader.head;
}

void http_drop_header(struct http_exchange *exchange, const char *name)
{
    struct http_head *head = &exchange->reader.head;
    for (size_t i = 0; i < head->header_count; i++) {
        if (strcasecmp(head->headers[i].name, name) == 0) {
            memmove(&head->headers[i], &head->headers[i + 1], (--head->header_count - i) * sizeof(*head->headers));
            return;
        }
    }
}

void http_attach(struct http_exchange *exchange, callback *progress, callback *release, void *data)
{
    exchange->progress = progress;
    exchange->release = release;
    exchange->data = data;
    exchange->write_error = NULL;
}

void http_word_errors(struct http_exchange *exchange, http_error_writer *write)
{
    exchange->write_error = write;
}

void http_wake(struct http_exchange *exchange)
{
    task_queue(&exchange->wake);
}

static bool check_body_size(struct http_exchange *exchange, int64_t size)
{
    if (exchange->body_limit == 0 || size <= exchange->body_limit)
        return true;
    http_reply_error(exchange, 413, "the body is larger than %" PRId64 " bytes", exchange->body_limit);
    return false;
}

bool http_limit_body(struct http_exchange *exchange, int64_t size, int64_t timeout)
{
    exchange->body_limit = size;
    if (!exchange->reader.complete)
        set_timeout(exchange, timeout);
    return check_body_size(exchange, exchange->reader.head.length);
}

static void send_continue(struct http_exchange *exchange)
{
    const char *expect = http_header(&exchange->reader.head, "Expect");
    if (!exchange->begun && expect && strcasecmp(expect, "100-continue") == 0)
        buf_puts(&exchange->stream->out, "HTTP/1.1 100 Continue\r\n\r\n");
    exchange->continued = true;
}

int http_body_read(struct http_exchange *exchange, struct buf *body)
{
    if (exchange->phase != PHASE_HANDLER)
        return -ECANCELED;
    if (exchange->reader.complete)
        return 1;
    if (!exchange->continued)
        send_continue(exchange);

    struct error err;
    size_t before = body->size;
    int r = http_read_body(&exchange->reader, &exchange->stream->in, body, &err);
    stream_kick(exchange->stream);
    if (r < 0) {
        http_reply_error(exchange, 400, "%s", err.message);
        return r;
    }
    exchange->body_size += (int64_t)(body->size - before);
    if (!check_body_size(exchange, exchange->body_size))
        return -EFBIG;
    if (r > 0)
        timer_stop(exchange->timer);
    return r;
}

void http_reply_header(struct http_exchange *exchange, const char *name, const char *format, ...)
{
    cleanup_free char *value = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0)
        abort();
    va_end(arguments);
    for (char *c = value; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = ' ';
    buf_printf(&exchange->reply_headers, "%s: %s\r\n", name, value);
}

static const char *reason_phrase(int status)
{
    static const char *const phrases[600] = {
        [200] = "OK",
        [201] = "Created",
        [202] = "Accepted",
        [204] = "No Content",
        [206] = "Partial Content",
        [301] = "Moved Permanently",
        [302] = "Found",
        [303] = "See Other",
        [304] = "Not Modified",
        [307] = "Temporary Redirect",
        [308] = "Permanent Redirect",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [405] = "Method Not Allowed",
        [408] = "Request Timeout",
        [409] = "Conflict",
        [412] = "Precondition Failed",
        [413] = "Content Too Large",
        [415] = "Unsupported Media Type",
        [416] = "Range Not Satisfiable",
        [421] = "Misdirected Request",
        [422] = "Unprocessable Content",
        [429] = "Too Many Requests",
        [431] = "Request Header Fields Too Large",
        [500] = "Internal Server Error",
        [501] = "Not Implemented",
        [502] = "Bad Gateway",
        [503] = "Service Unavailable",
        [504] = "Gateway Timeout",
        [507] = "Insufficient Storage",
    };
    return status >= 0 && status < (int)ARRAY_SIZE(phrases) && phrases[status] ? phrases[status] : "Status";
}

void http_reply_begin(struct http_exchange *exchange, int status, int64_t length)
{
    if (exchange->phase != PHASE_HANDLER || exchange->begun)
        return;
    const struct http_head *request = &exchange->reader.head;
    struct buf *out = &exchange->stream->out;
    bool bodiless = status == 204 || status == 304;
    report(exchange, status);
    exchange->begun = true;
    exchange->silent = bodiless || streq(request->method, "HEAD");
    exchange->reply_length = length;
    /* The rest of an unread body may be huge, or never come. */
    exchange->keep_alive = request->keep_alive && exchange->reader.complete && !exchange->finishing;

    buf_printf(out, "HTTP/1.1 %d %s\r\n", status, reason_phrase(status));
    buf_append(out, buf_data(&exchange->reply_headers), exchange->reply_headers.size);
    if (!bodiless && length >= 0)
        buf_printf(out, "Content-Length: %" PRId64 "\r\n", length);
    else if (!bodiless && !request->http10)
        buf_puts(out, "Transfer-Encoding: chunked\r\n");
    buf_puts(out, exchange->keep_alive ? "\r\n" : "Connection: close\r\n\r\n");
    stream_kick(exchange->stream);
}

void http_frame_body(struct buf *out, int64_t length, const void *data, size_t size)
{
    if (length < 0)
        buf_printf(out, "%zx\r\n", size);
    buf_append(out, data, size);
    if (length < 0)
        buf_puts(out, "\r\n");
}

void http_move_body(struct buf *out, int64_t length, struct buf *part)
{
    if (length >= 0)
        buf_move(out, part, part->size);
    else if (part->size > 0)
        http_frame_body(out, length, buf_data(part), part->size);
    buf_clear(part);
}

/* Returns whether that much body is to be written, and if so counts it. */
static bool admit_part(struct http_exchange *exchange, size_t size)
{
    if (exchange->phase != PHASE_HANDLER || exchange->silent)
        return false;
    exchange->reply_written += (int64_t)size;
    stream_kick(exchange->stream);
    return true;
}

/* HTTP/1.0 has no chunks. */
static int64_t framed_length(const struct http_exchange *exchange)
{
    return exchange->reader.head.http10 ? 0 : exchange->reply_length;
}

static void write_part(struct http_exchange *exchange, const void *data, size_t size)
{
    if (admit_part(exchange, size))
        http_frame_body(&exchange->stream->out, framed_length(exchange), data, size);
}

void http_reply_write(struct http_exchange *exchange, const void *data, size_t size)
{
    if (size > 0)
        write_part(exchange, data, size);
}

void http_reply_move(struct http_exchange *exchange, struct buf *part)
{
    if (part->size > 0 && admit_part(exchange, part->size))
        http_move_body(&exchange->stream->out, framed_length(exchange), part);
    buf_clear(part);
}

static void end_exchange(struct http_exchange *exchange, bool whole)
{
    if (exchange->phase != PHASE_HANDLER)
        return;
    exchange->keep_alive &= whole;
    exchange->phase = PHASE_ENDED;
    http_wake(exchange);
}

void http_reply_end(struct http_exchange *exchange)
{
    write_part(exchange, NULL, 0);
    end_exchange(exchange,
                 exchange->silent || exchange->reply_length < 0 || exchange->reply_written == exchange->reply_length);
}

void http_reply_abort(struct http_exchange *exchange)
{
    exchange->stream->reset = true;
    end_exchange(exchange, false);
}

void http_reply_switch(struct http_exchange *exchange, struct stream *other)
{
    struct buf *out = &exchange->stream->out;
    buf_puts(out, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n");
    buf_append(out, buf_data(&exchange->reply_headers), exchange->reply_headers.size);
    buf_puts(out, "\r\n");
    report(exchange, 101);
    exchange->begun = true;
    exchange->joined = other;
    stream_set_owner(other, drive, exchange);
    end_exchange(exchange, false);
}

bool http_reply_begun(const struct http_exchange *exchange)
{
    return exchange->begun;
}

bool http_reply_streams(const struct http_exchange *exchange)
{
    return exchange->begun && exchange->phase == PHASE_HANDLER;
}

bool http_reply_congested(const struct http_exchange *exchange)
{
    return stream_congested(exchange->stream);
}

void http_trim(struct http_exchange *exchange)
{
    buf_trim(&exchange->stream->in);
    buf_trim(&exchange->stream->out);
}

void http_reply_empty(struct http_exchange *exchange, int status)
{
    http_reply_begin(exchange, status, 0);
    http_reply_end(exchange);
}

void http_reply_buffer(struct http_exchange *exchange, int status, const char *type, const struct buf *body)
{
    http_reply_header(exchange, "Content-Type", "%s", type);
    http_reply_begin(exchange, status, (int64_t)body->size);
    http_reply_write(exchange, buf_data(body), body->size);
    http_reply_end(exchange);
}

void http_reply_json(struct http_exchange *exchange, int status, json_t *value)
{
    cleanup_buf struct buf body = {0};
    json_write(&body, value);
    json_decref(value);
    http_reply_buffer(exchange, status, "application/json", &body);
}

void http_reply_error(struct http_exchange *exchange, int status, const char *format, ...)
{
    if (exchange->begun) {
        http_reply_abort(exchange);
        return;
    }
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    http_reply_json(exchange, status,
                    exchange->write_error ? exchange->write_error(exchange->data, status, message)
                                          : json_pack("{s:i, s:o}", "code", status, "message", json_text(message)));
}
