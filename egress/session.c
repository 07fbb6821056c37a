#include "egress/session.h"

#include "egress/wire.h"

struct session {
    struct session_handlers handlers;
    callback *on_lost;
    void *data;
    struct stream *stream;
    struct buf partial;
    TAILQ_HEAD(, session_ask) asks;
};

struct session *session_new(const struct session_handlers *handlers, callback *on_lost, void *data)
{
    struct session *session = xzalloc(sizeof(*session));
    *session = (struct session){.handlers = *handlers, .on_lost = on_lost, .data = data};
    TAILQ_INIT(&session->asks);
    return session;
}

/* The next gateway counts its asks anew, and must not get the answers that were meant for this one. */
static void detach(struct session *session)
{
    struct session_ask *ask;
    TAILQ_FOREACH(ask, &session->asks, entry)
        ask->session = NULL;
    TAILQ_INIT(&session->asks);
    stream_free(TAKE(session->stream));
    buf_done(&session->partial);
}

void session_free(struct session *session)
{
    detach(session);
    free(session);
}

void session_drop(struct session_ask *ask)
{
    if (ask->session)
        TAILQ_REMOVE(&ask->session->asks, ask, entry);
    json_decref(ask->message);
    free(ask);
}

void session_answer(void *data, json_t *values, const struct error *error)
{
    struct session_ask *ask = data;
    json_t *answer = json_pack("{s:I}", "answer", (json_int_t)ask->number);
    if (error) {
        json_object_set_new(answer, "status",
                            json_integer(error->code == EACCES   ? 403
                                         : error->code == EDQUOT ? 429
                                                                 : 503));
        json_object_set_new(answer, "error", json_text(error->message));
    } else {
        json_object_set(answer, "values", values);
    }
    if (ask->session)
        wire_write(ask->session->stream, json_incref(answer));
    json_decref(answer);
    session_drop(ask);
}

static void take_message(struct session *session, json_t *message)
{
    const char *sandbox = json_get_string(message, "sandbox"), *host = json_get_string(message, "host");
    json_t *fields = NULL, *placeholders;
    int64_t number, port;
    if (!sandbox)
        return;
    if (json_get_string(message, "message") && json_read_string_map(message, "fields", &fields, NULL) >= 0) {
        session->handlers.on_log(session->handlers.data, sandbox, json_get_string(message, "message"), fields);
    } else if (host && json_read_int(message, "ask", 0, INT64_MAX, &number, NULL) > 0 &&
               json_read_int(message, "port", 1, UINT16_MAX, &port, NULL) > 0 &&
               json_read_string_array(message, "placeholders", &placeholders, NULL) > 0) {
        struct session_ask *ask = xzalloc(sizeof(*ask));
        *ask = (struct session_ask){sandbox, host, (uint16_t)port, placeholders, json_incref(message), session,
                                    number,  {0}};
        TAILQ_INSERT_TAIL(&session->asks, ask, entry);
        session->handlers.on_ask(session->handlers.data, ask);
    }
}

static void on_news(void *data)
{
    struct session *session = data;
    for (json_t *message;
         !stream_congested(session->stream) && (message = wire_read(session->stream, &session->partial));
         json_decref(message))
        take_message(session, message);
    if (session->stream->gone && (session->stream->eof || stream_congested(session->stream))) {
        detach(session);
        session->on_lost(session->data);
    }
}

void session_attach(struct session *session, int fd)
{
    detach(session);
    session->stream = stream_new_socket(fd);
    stream_set_owner(session->stream, on_news, session);
    wire_write(session->stream, json_pack("{s:s}", "op", "subscribe"));
}
