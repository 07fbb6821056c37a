/* A build's requests to its sandbox's envd. Each is driven on the loop, while the build's thread waits in short turns,
 * so that it notices when it should stop. */
#include <endian.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/http/reader.h"
#include "engine/build/internal.h"

#define TURN 200
#define FRAME_HEADER 5
#define FRAME_LAST 0x02
#define FRAME_MAX ((size_t)MIB(1))
#define LINE_MAX_BYTES ((size_t)KIB(2))
#define PART_SIZE KIB(256)

struct command {
    struct build *build;
    struct command_spec spec;
    struct buf outgoing;
    bool is_upload;

    struct stream *stream;
    struct http_reader reader;
    struct buf body, lines[2];
    bool has_head, ended;
    struct error error;
    struct turn *turn; /* While the thread waits. */
};

struct turn {
    struct command *command;
    int64_t patience;
    struct timer *timer;
    bool ended;
};

static void wake_thread(void *data)
{
    struct command *command = data;
    struct turn *turn = TAKE(command->turn);
    timer_free(turn->timer);
    turn->ended = command->ended;
    errand_finish(command->build, command->error.code != 0 ? &command->error : NULL);
}

static void log_lines(struct command *command, struct buf *text, bool all)
{
    for (size_t size; text->size > 0; buf_consume(text, MIN(size + 1, text->size))) {
        const char *end = memchr(buf_data(text), '\n', text->size);
        size = end ? (size_t)(end - buf_data(text)) : text->size;
        if (!end && !all && size < LINE_MAX_BYTES)
            return;
        cleanup_free char *line = xstrndup(buf_data(text), size);
        if (size > 0 && strlen(line) == size && line[size - 1] == '\r')
            line[size - 1] = '\0';
        const char *redrawn = strrchr(line, '\r'); /* Of a progress bar, only its last state. */
        build_log_output(command->build, redrawn ? redrawn + 1 : line, command->spec.quiet);
    }
}

static void take_output(struct command *command, const json_t *data)
{
    bool is_stdout = json_object_get(data, "stdout");
    const char *text = json_get_string(data, is_stdout ? "stdout" : "stderr") ?: "";
    struct buf *result = is_stdout ? command->spec.result : NULL;
    if (result && result->size < RESULT_MAX)
        base64_decode(result, text, strlen(text));
    if (!result && base64_decode(&command->lines[is_stdout], text, strlen(text)) >= 0)
        log_lines(command, &command->lines[is_stdout], false);
}

/* Returns 1 once the command has exited with 0. */
static int take_frame(struct command *command, uint8_t flags, const json_t *message, struct error *err)
{
    const json_t *event = json_object_get(message, "event"), *end = json_object_get(event, "end");
    const json_t *failure = json_object_get(message, "error");
    if (flags & FRAME_LAST)
        return error_say(err, EIO, "%s: %s", json_get_string(failure, "code") ?: "unknown",
                         json_get_string(failure, "message") ?: "the command gave no status");
    if (json_object_get(event, "data"))
        take_output(command, json_object_get(event, "data"));
    if (end && json_integer_value(json_object_get(end, "exitCode")) != 0)
        return error_say(err, ECHILD, "%s", json_get_string(end, "status") ?: "failure");
    return end != NULL;
}

static int take_frames(struct command *command, struct error *err)
{
    struct buf *body = &command->body;
    int r = 0;
    for (uint32_t size; r == 0 && body->size >= FRAME_HEADER; buf_consume(body, FRAME_HEADER + size)) {
        memcpy(&size, buf_data(body) + 1, sizeof(size));
        size = be32toh(size);
        if (size > FRAME_MAX)
            return error_say(err, EPROTO, "the sandbox's agent gave a reply that makes no sense");
        if (body->size < FRAME_HEADER + size)
            break;
        cleanup_json json_t *message = json_loadb(buf_data(body) + FRAME_HEADER, size, 0, NULL);
        r = take_frame(command, (uint8_t)*buf_data(body), message, err);
    }
    return r;
}

/* Returns 1 after success. */
static int read_reply(struct command *command, struct error *err)
{
    struct stream *stream = command->stream;
    int r = command->has_head ? 1 : http_read_head(&command->reader, &stream->in, NULL);
    command->has_head = r > 0;
    if (r > 0)
        r = http_read_body(&command->reader, &stream->in, &command->body, NULL);
    stream_kick(stream);

    bool ok = command->reader.head.status == 200;
    int framed = command->has_head && ok && !command->is_upload ? take_frames(command, err) : 0;
    if (framed != 0 || (r > 0 && ok && command->is_upload))
        return framed ?: 1;
    if (r == 0 && !stream->eof && command->body.size <= 2 * FRAME_MAX)
        return 0;
    cleanup_json json_t *refusal = json_loadb(buf_data(&command->body), command->body.size, 0, NULL);
    return error_say(err, EIO, "%s", json_get_string(refusal, "message") ?: "the build's sandbox has ended");
}

static void on_news(void *data)
{
    struct command *command = data;
    if (!command->ended && read_reply(command, &command->error) != 0) {
        command->ended = true;
        log_lines(command, &command->lines[0], true);
        log_lines(command, &command->lines[1], true);
    }
    if (command->turn && (command->ended || (command->turn->patience == 0 && !stream_congested(command->stream))))
        wake_thread(command);
}

/* Sends what is outgoing, and waits until the command ends; or without patience, until more can be sent. */
static void take_turn(struct build *build, void *data)
{
    struct turn *turn = data;
    struct command *command = turn->command;
    const struct sandbox_record *sandbox = engine_find(build->engine, NULL, build->sandbox);
    if (!command->stream && (!sandbox || sandbox->state != STATE_RUNNING)) {
        errand_finish(build, &(struct error){EIO, "the build's sandbox has ended"});
        return;
    }
    if (!command->stream) {
        command->stream = engine_dial(sandbox);
        stream_set_owner(command->stream, on_news, command);
    }
    if (!stream_congested(command->stream)) {
        buf_append(&command->stream->out, buf_data(&command->outgoing), command->outgoing.size);
        buf_clear(&command->outgoing);
    }
    command->turn = turn;
    turn->timer = timer_new(wake_thread, command);
    timer_start(turn->timer, turn->patience ?: TURN);
    stream_kick(command->stream);
    on_news(command);
}

/* Returns 1 once it has succeeded. */
static int run_turn(struct command *command, int64_t patience, struct error *err)
{
    struct turn turn = {command, patience, NULL, false};
    int r = build_check(command->build, err);
    if (r >= 0)
        r = errand_await(command->build, take_turn, &turn, err);
    return r < 0 ? r : turn.ended;
}

static struct command *command_new(struct build *build)
{
    struct command *command = xzalloc(sizeof(*command));
    command->build = build;
    http_reader_expect_reply(&command->reader);
    return command;
}

static void leave(struct build *build, void *data)
{
    struct command *command = data;
    stream_free(command->stream);
    errand_finish(build, NULL);
}

void command_leave(struct command *command)
{
    if (!command)
        return;
    errand_await(command->build, leave, command, NULL);
    http_reader_done(&command->reader);
    buf_done(&command->outgoing);
    buf_done(&command->body);
    buf_done(&command->lines[0]);
    buf_done(&command->lines[1]);
    free(command);
}

static json_t *message_for(const struct build *build, const struct command_spec *spec)
{
    if (!spec->argv)
        return json_pack("{s:{s:s}}", "process", "tag", START_TAG);
    json_t *arguments = json_array();
    for (const char *const *argument = spec->argv + 1; *argument; argument++)
        json_array_append_new(arguments, json_text(*argument));
    return json_pack("{s:{s:s, s:o, s:O*, s:s*}, s:b}", "process", "cmd", spec->argv[0], "args", arguments, "envs",
                     json_object_get(build->settings, "build_variables"), "cwd", spec->workdir, "stdin", false);
}

int command_begin(struct build *build, const struct command_spec *spec, struct command **ret, struct error *err)
{
    CLEANUP(command_leave) struct command *command = command_new(build);
    command->spec = *spec;
    cleanup_json json_t *message = message_for(build, spec);
    cleanup_buf struct buf text = {0}, user = {0};
    json_write(&text, message);
    cleanup_free char *credentials = xasprintf("%s:", spec->user ?: "root");
    base64_encode(&user, credentials, strlen(credentials));

    buf_printf(&command->outgoing,
               "POST /process.Process/%s HTTP/1.1\r\nHost: envd\r\nAuthorization: Basic %s\r\n"
               "Content-Type: application/connect+json\r\nContent-Length: %zu\r\n\r\n%c",
               spec->argv ? "Start" : "Connect", buf_string(&user), FRAME_HEADER + text.size, 0);
    buf_append(&command->outgoing, &(uint32_t){htobe32((uint32_t)text.size)}, sizeof(uint32_t));
    buf_append(&command->outgoing, buf_data(&text), text.size);
    int r = run_turn(command, 0, err);
    if (r >= 0)
        *ret = TAKE(command);
    return r;
}

int command_wait(struct command *command, int64_t patience, struct error *err)
{
    int64_t deadline = clock_monotonic() + patience;
    int r;
    do
        r = run_turn(command, MAX(MIN(clock_left(deadline), TURN), 1), err);
    while (r == 0 && clock_left(deadline) > 0);
    return r;
}

static int wait_for_end(struct command *command, struct error *err)
{
    int r = 0;
    while (r == 0)
        r = run_turn(command, TURN, err);
    return MIN(r, 0);
}

int command_complete(struct build *build, const struct command_spec *spec, struct error *err)
{
    CLEANUP(command_leave) struct command *command = NULL;
    int r = command_begin(build, spec, &command, err);
    return r < 0 ? r : wait_for_end(command, err);
}

int command_send_file(struct build *build, const char *source, const char *path, struct error *err)
{
    struct stat st;
    cleanup_close int fd = open(source, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0)
        return errno == ENOENT ? error_say(err, ENOENT, "its files were not uploaded")
                               : error_set(err, errno, "read the upload");
    CLEANUP(command_leave) struct command *command = command_new(build);
    command->is_upload = true;
    buf_printf(&command->outgoing,
               "POST /files?username=root&path=%s HTTP/1.1\r\nHost: envd\r\n"
               "Content-Type: application/octet-stream\r\nContent-Length: %jd\r\n\r\n",
               path, (intmax_t)st.st_size);
    int r = 0;
    for (ssize_t size = 1; r == 0 && (size > 0 || command->outgoing.size > 0); r = run_turn(command, 0, err)) {
        if (command->outgoing.size >= PART_SIZE)
            continue;
        size = read(fd, buf_reserve(&command->outgoing, PART_SIZE), PART_SIZE);
        if (size < 0)
            return error_set(err, errno, "read the upload");
        command->outgoing.size += (size_t)size;
    }
    return r < 0 ? r : wait_for_end(command, err);
}
