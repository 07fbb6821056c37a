/* A feed on a WebSocket. With a token in a header, the handshake is answered once the guest has accepted, and a refusal
 * is an HTTP error. Without one the socket opens at once, and its first frame must bring the token. */
#include "common/encoding.h"
#include "common/http/websocket.h"
#include "native-api/events.h"
#include "native-api/sessions/command.h"
#include "native-api/sessions/data_plane.h"
#include "native-api/sessions/exit.h"
#include "native-api/sessions/feed.h"

#define TOKEN_TIMEOUT SECONDS(10)
#define STRANGERS_MAX 128

struct writer {
    struct request *request; /* Until the handshake is answered. */
    struct websocket *socket;
    struct feed *feed;
    struct pass pass;
    struct timer *deadline; /* While it owes its token. */
    bool open, leaving;
};

/* The sockets that owe their tokens. */
static size_t strangers;

static void stop_waiting(struct writer *writer)
{
    strangers -= writer->deadline != NULL;
    timer_free(TAKE(writer->deadline));
}

static void hang_up(struct writer *writer, enum websocket_code code)
{
    stop_waiting(writer);
    websocket_close(writer->socket, code);
    feed_free(writer->feed);
    free(writer);
}

/* Takes the frame. */
static void send_json(struct writer *writer, json_t *frame)
{
    cleanup_buf struct buf text = {0};
    json_write(&text, frame);
    json_decref(frame);
    websocket_send(writer->socket, buf_data(&text), text.size, false);
}

static void complain(struct writer *writer, const char *code, const char *message)
{
    send_json(writer, error_frame(code, message, false));
}

static void turn_away(struct writer *writer, const char *code, const char *message, bool retryable)
{
    send_json(writer, error_frame(code, message, retryable));
    hang_up(writer, WEBSOCKET_REFUSED);
}

static void take_token(struct writer *writer, const json_t *frame)
{
    const char *token = json_get_string(frame, "token");
    if (!streq(json_get_string(frame, "type"), "attach")) {
        turn_away(writer, frame ? "attach_required" : "attach_frame_invalid",
                  "the first frame must be {\"type\": \"attach\", \"token\": ...}", false);
    } else if (!is_attach_token(token)) {
        turn_away(writer, token ? "invalid_token" : "attach_frame_invalid", "'token' must be an attach token", false);
    } else {
        stop_waiting(writer);
        attachment_open(feed_attachment(writer->feed), writer->pass.kind->name, writer->pass.session, token);
    }
}

static void on_attach(struct writer *writer, const json_t *frame, json_int_t seq)
{
    complain(writer, "already_attached", "this socket is attached already");
}

static void on_input(struct writer *writer, const json_t *frame, json_int_t seq)
{
    const char *text = json_get_string(frame, "data_base64");
    cleanup_buf struct buf bytes = {0};
    if (!text || base64_decode(&bytes, text, strlen(text)) < 0)
        complain(writer, "attach_frame_invalid", "'data_base64' must be base64");
    else
        feed_tell(writer->feed, json_pack("{s:s, s:I, s:O}", "op", "input", "seq", seq, "data",
                                          json_object_get(frame, "data_base64")));
}

static void on_signal(struct writer *writer, const json_t *frame, json_int_t seq)
{
    int64_t signal;
    if (json_read_int(frame, "signal", 1, SIGNAL_MAX, &signal, NULL) <= 0)
        complain(writer, "attach_frame_invalid", "'signal' must be from 1 to 64");
    else
        feed_tell(writer->feed, json_pack("{s:s, s:I, s:i}", "op", "signal", "seq", seq, "signal", (int)signal));
}

static void on_close_stdin(struct writer *writer, const json_t *frame, json_int_t seq)
{
    feed_tell(writer->feed, json_pack("{s:s, s:I}", "op", "close_stdin", "seq", seq));
}

static void on_heartbeat(struct writer *writer, const json_t *frame, json_int_t seq)
{
    send_json(writer, json_pack("{s:s, s:I}", "type", "control_accepted", "seq", seq));
}

static void on_resize(struct writer *writer, const json_t *frame, json_int_t seq)
{
    if (!is_terminal_size(frame))
        complain(writer, "invalid_resize", "'cols' and 'rows' must be from 1 to 65535");
    else
        feed_tell(writer->feed, json_pack("{s:s, s:{s:O, s:O}}", "op", "resize", "terminal", "cols",
                                          json_object_get(frame, "cols"), "rows", json_object_get(frame, "rows")));
}

/* A process's stream ends from envd's side, so that all input before this has reached it. */
static void on_close(struct writer *writer, const json_t *frame, json_int_t seq)
{
    if (writer->pass.kind == &watch_kind) {
        send_json(writer, json_pack("{s:s, s:s}", "type", "closed", "reason", "client_closed"));
        hang_up(writer, WEBSOCKET_NORMAL);
        return;
    }
    writer->leaving = true;
    feed_tell(writer->feed, json_pack("{s:s}", "op", "leave"));
}

static const struct client_frame {
    const char *type;
    void (*handle)(struct writer *writer, const json_t *frame, json_int_t seq);
    bool numbered;
    const char *watch_refusal; /* NULL if a file watch takes it too. */
} client_frames[] = {
    {"attach", on_attach, false, NULL},
    {"input", on_input, true, "input_not_supported"},
    {"signal", on_signal, true, "input_not_supported"},
    {"close_stdin", on_close_stdin, true, "input_not_supported"},
    {"heartbeat", on_heartbeat, true, NULL},
    {"resize", on_resize, false, "resize_not_supported"},
    {"close", on_close, false, NULL},
};

static void take_frame(struct writer *writer, const json_t *frame)
{
    const struct client_frame *known = client_frames, *end = client_frames + ARRAY_SIZE(client_frames);
    while (known < end && !streq(known->type, json_get_string(frame, "type")))
        known++;
    const json_t *seq = json_object_get(frame, "seq");
    if (known == end)
        complain(writer, "attach_frame_invalid", "a frame must be a JSON object with a known 'type'");
    else if (known->numbered && (!json_is_integer(seq) || json_integer_value(seq) < 0))
        complain(writer, "attach_frame_invalid", "'seq' must be an integer that is not negative");
    else if (known->watch_refusal && writer->pass.kind == &watch_kind)
        complain(writer, known->watch_refusal, "a file watch has no process");
    else
        known->handle(writer, frame, json_integer_value(seq));
}

static void on_message(void *data, const char *message, size_t size, bool binary)
{
    struct writer *writer = data;
    cleanup_json json_t *frame = NULL;
    if (binary) {
        complain(writer, "binary_client_frames_not_supported", "frames must be JSON text");
        if (writer->deadline)
            hang_up(writer, WEBSOCKET_REFUSED);
        return;
    }
    json_parse_object(message, size, &frame, NULL);
    if (writer->deadline)
        take_token(writer, frame);
    else if (!writer->leaving)
        take_frame(writer, frame);
}

static bool wants_messages(void *data)
{
    const struct writer *writer = data;
    return writer->deadline || feed_takes_input(writer->feed);
}

static void on_drain(void *data)
{
    struct writer *writer = data;
    feed_wake(writer->feed);
}

static void on_gone(void *data)
{
    hang_up(data, WEBSOCKET_NORMAL);
}

static void accept_socket(struct writer *writer)
{
    static const struct websocket_handlers handlers = {on_message, wants_messages, on_drain, on_gone};
    struct http_exchange *exchange = take_exchange(TAKE(writer->request));
    cleanup_free char *protocol = choose_protocol(http_request(exchange));
    writer->socket = websocket_accept(exchange, protocol, &handlers, writer);
}

static void on_open(void *data)
{
    struct writer *writer = data;
    writer->open = true;
    if (!writer->socket)
        accept_socket(writer);
}

static void send_text(void *data, const char *type, int64_t id, const char *json, size_t size)
{
    struct writer *writer = data;
    websocket_send(writer->socket, json, size, false);
}

static bool congested(void *data)
{
    const struct writer *writer = data;
    return websocket_congested(writer->socket);
}

static void on_room(void *data)
{
    struct writer *writer = data;
    if (writer->socket)
        websocket_wake(writer->socket);
}

static void refuse_by_frame(struct writer *writer, const struct error *err)
{
    static const struct refusal {
        const char *code;
        int error;
        bool retryable;
    } refusals[] = {
        {"unauthenticated", EACCES, false},          {"unauthenticated", EKEYREVOKED, false},
        {"session_not_found", ENOENT, false},        {"session_already_attached", EALREADY, true},
        {"too_many_attached_streams", EMFILE, true}, {"session_not_ready", ETIMEDOUT, true},
        {"route_state_invalid", EBUSY, false},       {"process_not_started", EINVAL, false},
        {"process_not_started", ENOTSUP, false},     {"backend_stream_error", 0, true},
    };
    const struct refusal *refusal = refusals;
    while (refusal->error != 0 && refusal->error != err->code)
        refusal++;
    turn_away(writer, refusal->code, err->message, refusal->retryable);
}

static void on_end(void *data, const struct error *err)
{
    struct writer *writer = data;
    if (!writer->socket) {
        const struct sandbox_record *sandbox = attachment_sandbox(feed_attachment(writer->feed));
        feed_free(TAKE(writer->feed));
        refuse_attachment(writer->request, sandbox, err);
    } else if (err && err->code == ESHUTDOWN) {
        hang_up(writer, WEBSOCKET_RESTARTING);
    } else if (err && !writer->open) {
        refuse_by_frame(writer, err);
    } else {
        hang_up(writer,
                !err || err->code == EKEYREVOKED || err->code == EKEYEXPIRED ? WEBSOCKET_NORMAL : WEBSOCKET_FAILED);
    }
}

static void on_deadline(void *data)
{
    turn_away(data, "attach_deadline_exceeded", "no attach frame came in time", true);
}

int socket_serve(struct request *request, const struct pass *pass, struct error *err)
{
    static const struct outlet outlet = {true, on_open, send_text, congested, on_room, on_end};
    int64_t after = EVENT_NO_ID;
    if (websocket_check(http_request(request->exchange), err) < 0 || events_last_id(request, &after, err) < 0)
        return -EINVAL;

    struct writer *writer = request->data = xzalloc(sizeof(*writer));
    *writer = (struct writer){
        .request = request, .feed = feed_new(request->native, pass->kind, after, &outlet, writer), .pass = *pass};
    if (!isempty(pass->token)) {
        request_follow(request, NULL, on_gone);
        attachment_open(feed_attachment(writer->feed), pass->kind->name, pass->session, pass->token);
        return 0;
    }
    accept_socket(writer);
    writer->deadline = timer_new(on_deadline, writer);
    timer_start(writer->deadline, TOKEN_TIMEOUT);
    if (++strangers > STRANGERS_MAX)
        turn_away(writer, "too_many_unauthenticated_sockets", "too many sockets have yet to send their tokens", true);
    return 0;
}
