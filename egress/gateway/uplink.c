#include "egress/gateway/uplink.h"

#include "egress/wire.h"

#define BACKLOG_MAX MIB(1)
#define ASK_TIMEOUT SECONDS(60)

struct ask {
    json_t *request;
    struct timer *timer;
    ask_callback *done;
    void *data;
    TAILQ_ENTRY(ask) entry;
};

static struct stream *stream;
static struct buf partial, backlog;
static callback *on_stream_lost;
static TAILQ_HEAD(, ask) asks = TAILQ_HEAD_INITIALIZER(asks);

void uplink_log(const char *sandbox, const char *message, json_t *fields)
{
    struct buf *out = stream ? &stream->out : &backlog;
    if (out->size < BACKLOG_MAX)
        wire_put(out,
                 json_pack("{s:s, s:o, s:O}", "sandbox", sandbox, "message", json_text(message), "fields", fields));
    if (stream)
        stream_kick(stream);
}

void ask_cancel(struct ask *ask)
{
    if (!ask)
        return;
    TAILQ_REMOVE(&asks, ask, entry);
    timer_free(ask->timer);
    json_decref(ask->request);
    free(ask);
}

static void conclude(struct ask *ask, json_t *values, int status, const char *message)
{
    ask_callback *done = ask->done;
    void *data = ask->data;
    ask_cancel(ask);
    done(data, values, status, message);
}

static void on_ask_timeout(void *ask)
{
    conclude(ask, NULL, 503, "the server that holds the secrets does not answer");
}

struct ask *uplink_ask(const char *sandbox, const char *host, uint16_t port, json_t *placeholders, ask_callback *done,
                       void *data)
{
    static json_int_t last_number;
    struct ask *ask = xzalloc(sizeof(*ask));
    *ask = (struct ask){.timer = timer_new(on_ask_timeout, ask), .done = done, .data = data};
    ask->request = json_pack("{s:I, s:s, s:s, s:i, s:O}", "ask", ++last_number, "sandbox", sandbox, "host", host,
                             "port", port, "placeholders", placeholders);
    TAILQ_INSERT_TAIL(&asks, ask, entry);
    timer_start(ask->timer, ASK_TIMEOUT);
    if (stream && stream->out.size > 4 * BACKLOG_MAX)
        timer_start(ask->timer, 0); /* The server has stopped reading. */
    else if (stream)
        wire_write(stream, json_incref(ask->request));
    return ask;
}

static void take_answer(const json_t *answer)
{
    struct ask *ask;
    TAILQ_FOREACH(ask, &asks, entry)
        if (json_equal(json_object_get(ask->request, "ask"), json_object_get(answer, "answer")))
            break;
    if (ask)
        conclude(ask, json_object_get(answer, "values"), (int)json_integer_value(json_object_get(answer, "status")),
                 json_get_string(answer, "error") ?: "");
}

static void detach(void)
{
    stream_free(TAKE(stream));
    buf_done(&partial);
}

static void on_news(void *data)
{
    for (json_t *answer; (answer = wire_read(stream, &partial)); json_decref(answer))
        take_answer(answer);
    if (stream->eof) {
        detach();
        on_stream_lost(NULL);
    }
}

void uplink_attach(struct stream *new_stream, callback *on_lost)
{
    detach();
    stream = new_stream;
    on_stream_lost = on_lost;
    stream_set_owner(stream, on_news, NULL);
    buf_append(&stream->out, buf_data(&backlog), backlog.size);
    buf_done(&backlog);
    struct ask *ask;
    TAILQ_FOREACH(ask, &asks, entry)
        wire_put(&stream->out, json_incref(ask->request));
    stream_kick(stream);
}

bool uplink_attached(void)
{
    return stream;
}
