/* The id of an output frame is envd's number for that piece, so the host keeps nothing that a resume needs. After a
 * rollback envd gives the same numbers to other output, so the id's high bits count the session's rollbacks. A watch
 * has no history, and its frames are numbered here. */
#include "native-api/sessions/feed.h"

#include <endian.h>
#include <inttypes.h>

#include "common/encoding.h"
#include "envd/protocol.h"
#include "native-api/events.h"
#include "native-api/sessions/connect.h"
#include "native-api/sessions/exit.h"

#define ID_MAX (((int64_t)1 << 53) - 1)
#define NUMBER_BITS 36
#define NUMBER_MAX (((int64_t)1 << NUMBER_BITS) - 1)
#define UNANSWERED_MAX 1024

enum {
    GOING_ON,
    FINISHED
};

struct feed {
    const struct native *native;
    const struct kind *kind;
    const struct outlet *outlet;
    void *data;
    struct attachment *attachment;
    struct connect_call call;
    struct task pump;

    struct buf early_ops; /* From before there was a stream. */
    size_t unanswered;
    int64_t last_id;
    int64_t base; /* What an id has beyond envd's number. */
    bool open, truncated;
};

static bool is_watch(const struct feed *feed)
{
    return feed->kind == &watch_kind;
}

/* Takes the fields. */
static void send_frame(struct feed *feed, const char *type, int64_t id, json_t *fields)
{
    cleanup_json json_t *frame = json_pack("{s:s}", "type", type);
    json_object_update_new(frame, fields);
    cleanup_buf struct buf text = {0};
    json_write(&text, frame);
    feed->outlet->send(feed->data, type, id, buf_data(&text), text.size);
}

static void send_plain(struct feed *feed, const char *type, json_t *fields)
{
    send_frame(feed, type, is_watch(feed) ? ++feed->last_id : EVENT_NO_ID, fields);
}

static int send_closed(struct feed *feed, const char *reason)
{
    send_plain(feed, "closed", json_pack("{s:s}", "reason", reason));
    return FINISHED;
}

json_t *error_frame(const char *code, const char *message, bool retryable)
{
    return json_pack("{s:s, s:s, s:o, s:b}", "type", "error", "code", code, "message", json_text(message), "retryable",
                     retryable);
}

static void send_failure(struct feed *feed, const struct error *err)
{
    const struct sandbox_record *sandbox = attachment_sandbox(feed->attachment);
    enum sandbox_state state = sandbox ? sandbox->state : STATE_DELETED;
    if (state == STATE_RUNNING) {
        send_plain(feed, "error", error_frame("backend_stream_error", err->message, true));
        return;
    }
    bool lost = state == STATE_STOPPING || state == STATE_STOPPED || state == STATE_FAILED || state == STATE_DELETING ||
                state == STATE_DELETED;
    const char *name = sandbox ? public_state(sandbox) : state_name(state);
    cleanup_free char *message = xasprintf("%s: it is %s", err->message, name);
    json_t *frame = error_frame("backend_stream_error", message, !lost);
    json_object_set_new(frame, "details",
                        json_pack("[{s:s, s:s}, {s:s, s:s}]", "key", "reason", "value", "sandbox_not_running", "key",
                                  "state", "value", name));
    send_plain(feed, "error", frame);
}

static void fail(void *data, const struct error *err)
{
    struct feed *feed = data;
    if (feed->open && (err->code == EKEYREVOKED || err->code == EKEYEXPIRED))
        send_closed(feed, err->code == EKEYREVOKED ? "revoked" : "token_expired");
    else if (feed->open)
        send_failure(feed, err);
    feed->outlet->end(feed->data, err);
}

static int refuse_nonsense(struct error *err)
{
    return error_say(err, ECONNRESET, "the sandbox's agent sent a frame that makes no sense");
}

static json_t *public_id_of(const struct feed *feed)
{
    return json_id(feed->kind->prefix, attachment_session(feed->attachment)->id);
}

static void begin_frames(struct feed *feed)
{
    const struct sandbox_record *sandbox = attachment_sandbox(feed->attachment);
    feed->open = true;
    feed->outlet->open(feed->data);
    send_frame(feed, "attached", EVENT_NO_ID,
               json_pack("{s:o, s:I, s:s}", "session_id", public_id_of(feed), "route_generation",
                         (json_int_t)(sandbox ? sandbox->epoch : 0), "current_node_id", sandbox ? sandbox->node : ""));
    attachment_joined(feed->attachment);
}

static int on_watch_start(struct feed *feed)
{
    bool resumed = feed->last_id != EVENT_NO_ID;
    feed->last_id = resumed && feed->last_id < ID_MAX ? feed->last_id : 0;
    begin_frames(feed);
    if (resumed)
        send_plain(feed, "resync_required", json_pack("{s:s}", "reason", "cursor_replay_unavailable"));
    return GOING_ON;
}

static int on_change(struct feed *feed, const json_t *change, struct error *err)
{
    static const char *const kinds[][2] = {
        {"EVENT_TYPE_CREATE", "created"}, {"EVENT_TYPE_WRITE", "modified"}, {"EVENT_TYPE_REMOVE", "removed"},
        {"EVENT_TYPE_RENAME", "renamed"}, {"EVENT_TYPE_CHMOD", "chmod"},
    };
    const char *root = json_get_string(attachment_session(feed->attachment)->target, "path");
    const char *name = json_get_string(change, "name"), *kind = "unknown";
    if (!name)
        return refuse_nonsense(err);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (streq(kinds[i][0], json_get_string(change, "type")))
            kind = kinds[i][1];
    json_t *path = streq(name, ".") ? json_string(root)
                                    : json_sprintf("%s%s%s", root, root[strlen(root) - 1] == '/' ? "" : "/", name);
    send_plain(feed, "file_event",
               json_pack("{s:I, s:o, s:s}", "seq", (json_int_t)feed->last_id + 1, "path", path, "kind", kind));
    return GOING_ON;
}

static int on_process_start(struct feed *feed, const json_t *start, struct error *err)
{
    int64_t pid, after;
    if (json_read_int(start, "pid", 1, INT32_MAX, &pid, NULL) <= 0 ||
        json_read_int(start, "after", 0, NUMBER_MAX, &after, NULL) <= 0)
        return refuse_nonsense(err);
    feed->last_id = feed->base + after;
    begin_frames(feed);
    send_plain(feed, "process_started", json_pack("{s:o, s:i}", "process_id", public_id_of(feed), "pid", (int)pid));
    if (json_is_true(json_object_get(start, "lost"))) {
        feed->truncated = after > 0;
        send_frame(feed, "resync_required", feed->last_id, json_pack("{s:s}", "reason", "cursor_out_of_window"));
    }
    return GOING_ON;
}

static int on_output(struct feed *feed, const struct connect_frame *frame, struct error *err)
{
    struct envd_output header;
    if (!feed->open || is_watch(feed) || frame->size < sizeof(header) || feed->last_id == feed->base + NUMBER_MAX)
        return refuse_nonsense(err);
    memcpy(&header, frame->data, sizeof(header));
    if (be64toh(header.number) != (uint64_t)(++feed->last_id - feed->base))
        return refuse_nonsense(err);

    /* By hand, since this is the hot path and base64 needs no escaping. */
    static struct buf text;
    const char *type = be64toh(header.stream) == STDERR_FILENO ? "stderr" : "stdout";
    buf_clear(&text);
    buf_printf(&text, "{\"type\":\"%s\",\"seq\":%" PRId64 ",\"data_base64\":\"", type, feed->last_id);
    base64_encode(&text, frame->data + sizeof(header), frame->size - sizeof(header));
    buf_puts(&text, "\"}");
    feed->outlet->send(feed->data, type, feed->last_id, buf_data(&text), text.size);
    return GOING_ON;
}

static int on_process_exit(struct feed *feed, const json_t *ending)
{
    struct exit exit = exit_read(ending);
    send_plain(feed, "process_exited",
               json_pack("{s:o, s:i, s:s, s:b}", "process_id", public_id_of(feed), "exit_code", exit.code, "status",
                         exit.status, "output_truncated", feed->truncated));
    attachment_finished(feed->attachment, NULL);
    return send_closed(feed, "backend_closed");
}

static int on_answer(struct feed *feed, const json_t *answer, struct error *err)
{
    const char *op = json_get_string(answer, "done"), *failure = json_get_string(answer, "failure");
    if (feed->unanswered == 0)
        return refuse_nonsense(err);
    feed->unanswered--;
    if (streq(op, "leave"))
        return send_closed(feed, "client_closed");
    bool resized = streq(op, "resize");
    if (failure)
        send_plain(feed, "error",
                   error_frame(resized ? "resize_not_supported" : "input_not_supported", failure, false));
    else if (!resized)
        send_plain(feed, streq(op, "input") ? "input_accepted" : "control_accepted",
                   json_pack("{s:I}", "seq", json_integer_value(json_object_get(answer, "seq"))));
    return GOING_ON;
}

static int on_frame(struct feed *feed, const struct connect_frame *frame, struct error *err)
{
    if (frame->flags == ENVD_OUTPUT_FRAME)
        return on_output(feed, frame, err);
    cleanup_json json_t *message = NULL;
    if (json_parse_object(frame->data, frame->size, &message, NULL) < 0)
        return refuse_nonsense(err);

    const json_t *start = json_object_get(message, "start"), *ending = json_object_get(message, "exit");
    if (!feed->open)
        return !start           ? refuse_nonsense(err)
               : is_watch(feed) ? on_watch_start(feed)
                                : on_process_start(feed, start, err);
    if (json_object_get(message, "keepalive"))
        return GOING_ON;
    if (is_watch(feed))
        return on_change(feed, json_object_get(message, "filesystem"), err);
    return ending ? on_process_exit(feed, ending) : on_answer(feed, message, err);
}

static int forward(struct feed *feed, struct error *err)
{
    int r = GOING_ON;
    while (r == GOING_ON && !(feed->open && feed->outlet->congested(feed->data))) {
        struct connect_frame frame;
        r = connect_read(&feed->call, &frame, err);
        if (r <= 0)
            return r;
        r = on_frame(feed, &frame, err);
    }
    return r;
}

static void pump(void *data)
{
    struct feed *feed = data;
    bool took_input = feed_takes_input(feed);
    struct error err;
    int r = feed->call.stream ? forward(feed, &err) : GOING_ON;
    if ((r == -ENOENT || r == -EINVAL) && !feed->open && !is_watch(feed))
        attachment_finished(feed->attachment, &err);
    if (r < 0)
        fail(feed, &err);
    else if (r == FINISHED)
        feed->outlet->end(feed->data, NULL);
    else if (feed->outlet->on_room && !took_input && feed_takes_input(feed))
        feed->outlet->on_room(feed->data);
}

static void on_guest_news(void *data)
{
    struct feed *feed = data;
    if (feed->outlet->on_room)
        feed->outlet->on_room(feed->data);
    pump(feed);
}

static int plan(void *data, const struct session_record *session, struct attachment_plan *ret, struct error *err)
{
    const struct feed *feed = data;
    if (!feed->outlet->interactive && json_object_get(session->command, "terminal"))
        return error_say(err, EINVAL, "a command with a pty must be started by a WebSocket");
    *ret = (struct attachment_plan){.exclusive = feed->outlet->interactive, .max_streams = feed->native->max_streams};
    return 0;
}

/* A cursor from another history becomes one past the end, for which envd starts over. */
static int64_t number_to_follow(const struct feed *feed)
{
    if (feed->last_id <= 0)
        return 0;
    return (feed->last_id & ~NUMBER_MAX) == feed->base ? feed->last_id - feed->base : ID_MAX;
}

static void dial(void *data, const struct sandbox_record *sandbox, struct attachment_start start)
{
    struct feed *feed = data;
    struct stream *stream = engine_dial(sandbox);
    stream_set_owner(stream, on_guest_news, feed);
    if (is_watch(feed)) {
        connect_begin(&feed->call, stream, "/filesystem.Filesystem/WatchDir",
                      attachment_session(feed->attachment)->target, true);
        return;
    }
    int64_t rewinds = MAX(sandbox->rewinds - attachment_session(feed->attachment)->rewinds, 0);
    feed->base = MIN(rewinds, ID_MAX >> NUMBER_BITS) << NUMBER_BITS;
    json_t *command = json_copy(start.command);
    if (command && !feed->outlet->interactive)
        json_object_set_new(command, "stdin", json_false());
    cleanup_json json_t *message =
        json_pack("{s:o, s:I, s:o*, s:b}", "id", public_id_of(feed), "after", (json_int_t)number_to_follow(feed),
                  "command", command, "retry", start.retry);
    connect_begin(&feed->call, stream, "/native/process/Attach", message, false);
    buf_append(&stream->out, buf_data(&feed->early_ops), feed->early_ops.size);
    buf_done(&feed->early_ops);
}

struct feed *feed_new(const struct native *native, const struct kind *kind, int64_t after, const struct outlet *outlet,
                      void *data)
{
    static const struct attachment_handlers handlers = {plan, dial, fail};
    struct feed *feed = xzalloc(sizeof(*feed));
    *feed = (struct feed){native,
                          kind,
                          outlet,
                          data,
                          attachment_new(native->engine, &handlers, feed),
                          .pump = {.run = pump, .data = feed},
                          .last_id = after};
    return feed;
}

void feed_free(struct feed *feed)
{
    if (!feed)
        return;
    task_cancel(&feed->pump);
    connect_done(&feed->call);
    attachment_free(feed->attachment);
    buf_done(&feed->early_ops);
    free(feed);
}

struct attachment *feed_attachment(const struct feed *feed)
{
    return feed->attachment;
}

void feed_wake(struct feed *feed)
{
    task_queue(&feed->pump);
}

void feed_tell(struct feed *feed, json_t *op)
{
    struct stream *stream = feed->call.stream;
    connect_frame_message(stream ? &stream->out : &feed->early_ops, op);
    json_decref(op);
    feed->unanswered++;
    if (stream)
        stream_kick(stream);
}

bool feed_takes_input(const struct feed *feed)
{
    return feed->open && feed->unanswered < UNANSWERED_MAX && !stream_congested(feed->call.stream);
}
