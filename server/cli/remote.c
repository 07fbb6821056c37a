#include "server/cli/remote.h"

#include <signal.h>

#include "common/encoding.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"

#define SIGNAL_TIMEOUT SECONDS(5)
#define DATA_MEMBER "\"data_base64\":\""

enum {
    NO_EVENT = REMOTE_HUNGRY + 1
};

static int create_session(struct remote *remote, const char *sandbox, const char *const *argv, json_t *settings,
                          json_t **ret, struct error *err)
{
    cleanup_json json_t *body = json_pack("{s:[], s:b}", "command", "stdin", true);
    for (; *argv; argv++)
        if (json_array_append_new(json_at(body, "command"), json_string(*argv)) < 0)
            return error_say(err, EINVAL, "'%.100s' cannot be sent to a sandbox, since it is not UTF-8", *argv);
    json_object_update(body, settings);
    cleanup_free char *path = sandbox_path(sandbox, "/commands");
    int r = client_call(remote->client, "POST", path, body, ret, err);
    return r == -EBUSY ? error_advise(err, r, "Try 'alcove sandbox resume'") : r;
}

/* Takes the frame. */
static void send_frame(struct remote *remote, json_t *frame)
{
    cleanup_buf struct buf text = {0};
    json_write(&text, frame);
    json_decref(frame);
    wire_send(remote->wire, buf_string(&text));
}

/* Its data is cut out first, into `output`: base64 needs no parser, and jansson would take most of a copy's time. */
static int receive_frame(struct remote *remote, json_t **ret)
{
    cleanup_free char *text = NULL;
    int r = wire_receive(remote->wire, &text);
    if (r <= 0)
        return r;
    char *member = strstr(text, DATA_MEMBER), *data = member ? member + strlen(DATA_MEMBER) : NULL;
    const char *end = data ? strchr(data, '"') : NULL;
    buf_clear(&remote->output);
    if (end && base64_decode(&remote->output, data, (size_t)(end - data)) < 0)
        return -EPROTO;
    if (end)
        memmove(data, end, strlen(end) + 1);
    *ret = json_loads(text, 0, NULL);
    return *ret ? 1 : -EPROTO;
}

static int lose(struct remote *remote, const char *message, struct error *err)
{
    free(TAKE(remote->path));
    return error_say(err, ECONNRESET, "%s", message ?: "lost the connection to the server");
}

/* The token goes in the first frame, so that a refusal is a frame too. */
static int attach(struct remote *remote, const json_t *session, struct error *err)
{
    const char *url = json_string_value(json_at(session, "attach.url"));
    if (!startswith(url, "/") || !web_word_valid(url))
        return error_say(err, EPROTO, "%s does not answer as alcove does", remote->client->url);
    int r = wire_open(remote->client, url, &remote->wire, err);
    if (r < 0)
        return r;
    send_frame(remote, json_pack("{s:s, s:O?}", "type", "attach", "token", json_at(session, "attach.token")));
    cleanup_json json_t *frame = NULL;
    while (receive_frame(remote, &frame) == 0)
        poll((struct pollfd[]){wire_wait(remote->wire)}, 1, -1);
    if (streq(json_get_string(frame, "type"), "attached"))
        return 0;
    r = lose(remote, json_get_string(frame, "message"), err);
    return streq(json_get_string(frame, "code"), "session_not_found") ? -ENOEXEC : r;
}

int remote_start(struct remote *remote, struct client *client, const char *sandbox, const char *const *argv,
                 json_t *settings, struct error *err)
{
    *remote = (struct remote){.client = client, .signals = -1, .has_terminal = json_at(settings, "pty")};
    cleanup_json json_t *session = NULL;
    int r = create_session(remote, sandbox, argv, settings, &session, err);
    if (r >= 0)
        r = attach(remote, session, err);
    if (r < 0)
        return r;
    cleanup_free char *processes = sandbox_path(sandbox, "/processes/");
    remote->path = path_with(processes, json_get_string(session, "process_id"), ":signal");
    remote->signals = terminal_catch_signals(err);
    return MIN(remote->signals, 0);
}

void remote_done(struct remote *remote)
{
    if (!remote->client)
        return;
    remote_signal(remote, remote->has_terminal ? SIGHUP : SIGKILL);
    wire_close(remote->wire);
    free(remote->path);
    buf_done(&remote->output);
    close_fd(&remote->signals);
    terminal_release_signals();
    *remote = (struct remote){0};
}

static int take_frame(struct remote *remote, const json_t *frame, int *ret_number, struct error *err)
{
    const char *type = json_get_string(frame, "type");
    if (json_at(frame, "data_base64"))
        return streq(type, "stderr") ? REMOTE_STDERR : REMOTE_STDOUT;
    if (streq(type, "process_exited")) {
        free(TAKE(remote->path));
        *ret_number = (int)json_integer_value(json_at(frame, "exit_code"));
        return *ret_number < 0 ? lose(remote, "the sandbox did not say how the process ended", err) : REMOTE_EXITED;
    }
    if (streq(type, "resync_required"))
        return error_say(err, ENOBUFS, "some of the process's output was lost");
    if (streq(type, "closed"))
        return lose(remote, "the server has ended the session", err);
    const char *code = json_get_string(frame, "code");
    if (streq(code, "input_not_supported"))
        remote->deaf = true;
    else if (streq(type, "error") && !streq(code, "resize_not_supported"))
        return lose(remote, json_get_string(frame, "message"), err);
    return NO_EVENT;
}

/* Input takes turns with output, so that Ctrl-C gets through a flood. */
int remote_next(struct remote *remote, int input, int *ret_number, struct error *err)
{
    for (;;) {
        cleanup_json json_t *frame = NULL;
        bool hungry = !remote->deaf && !wire_congested(remote->wire);
        struct pollfd waits[] = {
            {remote->signals, POLLIN, 0}, {hungry ? input : -1, POLLIN, 0}, wire_wait(remote->wire)};
        bool ready = hungry && input == REMOTE_INPUT_READY;
        poll(waits, ARRAY_SIZE(waits), remote->caught_up && !ready ? -1 : 0);
        if (waits[0].revents && (*ret_number = terminal_next_signal(remote->signals)))
            return REMOTE_SIGNALLED;
        if ((ready || waits[1].revents) && !remote->just_fed) {
            remote->just_fed = true;
            return REMOTE_HUNGRY;
        }
        remote->just_fed = false;
        int r = receive_frame(remote, &frame);
        remote->caught_up = r == 0;
        r = r < 0 ? lose(remote, NULL, err) : r > 0 ? take_frame(remote, frame, ret_number, err) : NO_EVENT;
        if (r != NO_EVENT)
            return r;
    }
}

void remote_write(struct remote *remote, const void *bytes, size_t size)
{
    cleanup_buf struct buf text = {0};
    buf_printf(&text, "{\"type\":\"input\",\"seq\":%jd," DATA_MEMBER, (intmax_t)++remote->sent);
    base64_encode(&text, bytes, size);
    buf_puts(&text, "\"}");
    wire_send(remote->wire, buf_string(&text));
}

void remote_end_input(struct remote *remote)
{
    send_frame(remote, json_pack("{s:s, s:I}", "type", "close_stdin", "seq", (json_int_t)++remote->sent));
    remote->deaf = true;
}

void remote_resize(struct remote *remote, int columns, int rows)
{
    send_frame(remote, json_pack("{s:s, s:i, s:i}", "type", "resize", "cols", columns, "rows", rows));
}

/* Not through the socket, where it would wait behind input that the process does not read. */
void remote_signal(struct remote *remote, int number)
{
    if (!remote->path)
        return;
    struct client impatient = *remote->client;
    impatient.timeout = SIGNAL_TIMEOUT;
    cleanup_json json_t *body = json_pack("{s:i}", "signal", number);
    client_call(&impatient, "POST", remote->path, body, NULL, NULL);
}
