#include "envd/process/service.h"

#include <signal.h>

#include "common/encoding.h"
#include "envd/process/attach.h"
#include "envd/process/launch.h"

static int select_process(const json_t *message, bool ended_too, struct process **ret, struct error *err)
{
    const json_t *selector = json_object_get(message, "process");
    int64_t pid = -1;
    const char *tag = NULL;
    if (json_read_int(selector, "pid", 0, UINT32_MAX, &pid, err) < 0 ||
        json_read_string(selector, "tag", &tag, err) < 0)
        return -EINVAL;
    if (pid < 0 && !tag)
        return error_say(err, EINVAL, "'process' must hold a pid or a tag");

    struct process *process = process_find((pid_t)pid, tag, ended_too);
    if (!process && tag)
        return error_say(err, ENOENT, "process with tag %s not found", tag);
    if (!process)
        return error_say(err, ENOENT, "process with pid %u not found", (unsigned)pid);
    *ret = process;
    return 0;
}

/* Returns 1 if the request has a "pty". */
static int read_terminal(const json_t *request, struct winsize *ret, struct error *err)
{
    json_t *terminal = NULL, *size = NULL;
    int64_t columns = 0, rows = 0;
    if (json_read_object(request, "pty", &terminal, err) < 0 || json_read_object(terminal, "size", &size, err) < 0 ||
        json_read_int(size, "cols", 0, UINT16_MAX, &columns, err) < 0 ||
        json_read_int(size, "rows", 0, UINT16_MAX, &rows, err) < 0)
        return -EINVAL;
    *ret = (struct winsize){.ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns};
    return terminal != NULL;
}

static int call_start(struct rpc *rpc, struct error *err)
{
    struct user user;
    int r = user_find(rpc->username, &user, err);
    if (r < 0)
        return r;

    struct winsize size;
    struct spawn_request request = {.user = &user, .with_input = true}; /* Old SDKs leave it out, and expect a pipe. */
    struct process_options options = {.timeout = rpc->timeout};
    int terminal = read_terminal(rpc->request, &size, err);
    if (terminal < 0 || json_read_object(rpc->request, "process", &options.config, err) < 0 ||
        json_refuse_others(options.config, "", "cmd args envs cwd", err) < 0 ||
        json_read_string(rpc->request, "tag", &options.tag, err) < 0 ||
        json_read_bool(rpc->request, "stdin", &request.with_input, err) < 0)
        return -EINVAL;
    request.terminal = terminal ? &size : NULL;

    struct process *process;
    r = launch(request, &options, &process, err);
    if (r >= 0)
        attach(rpc, process);
    return r;
}

static int call_connect(struct rpc *rpc, struct error *err)
{
    struct process *process;
    int r = select_process(rpc->request, true, &process, err);
    if (r >= 0)
        attach(rpc, process);
    return r;
}

static int call_list(struct rpc *rpc, struct error *err)
{
    json_t *list = json_array();
    struct process *process;
    TAILQ_FOREACH(process, processes_live(), link)
        json_array_append_new(
            list, json_pack("{s:O, s:i, s:s*}", "config", process->config, "pid", process->pid, "tag", process->tag));
    cleanup_json json_t *reply = json_pack("{s:o}", "processes", list);
    json_write(&rpc->reply, reply);
    return 0;
}

static int call_update(struct rpc *rpc, struct error *err)
{
    struct process *process;
    struct winsize size;
    int r = select_process(rpc->request, false, &process, err);
    if (r >= 0)
        r = read_terminal(rpc->request, &size, err);
    if (r > 0 && process_resize(process, &size) < 0)
        return error_say(err, EIO, "process %d has no terminal to resize", process->pid);
    return r;
}

static void resume(void *data)
{
    rpc_resume(data);
}

static void stop_waiting(void *data)
{
    process_wait_cancel(data);
    free(data);
}

/* Proto JSON gives an enum by name or by number. */
static int read_signal(const json_t *value)
{
    const char *name = json_string_value(value);
    if (streq(name, "SIGNAL_SIGKILL") || json_integer_value(value) == SIGKILL)
        return SIGKILL;
    return streq(name, "SIGNAL_SIGTERM") || json_integer_value(value) == SIGTERM ? SIGTERM : 0;
}

static int call_send_signal(struct rpc *rpc, struct error *err)
{
    struct process *process;
    int r = select_process(rpc->request, false, &process, err);
    if (r < 0)
        return r;
    int signal = read_signal(json_object_get(rpc->request, "signal"));
    if (signal == 0)
        return error_say(err, ENOTSUP, "'signal' must be SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    process_signal(process, signal);
    if (signal != SIGKILL)
        return 0;

    /* Once a kill is answered, the process is gone. */
    struct process_waiter *waiter = xzalloc(sizeof(*waiter));
    *waiter = (struct process_waiter){.on_exit = resume, .data = rpc};
    rpc->on_close = stop_waiting;
    rpc->data = waiter;
    rpc_hold(rpc);
    process_wait(process, waiter);
    return 0;
}

static int call_close_stdin(struct rpc *rpc, struct error *err)
{
    struct process *process;
    int r = select_process(rpc->request, false, &process, err);
    if (r < 0)
        return r;
    if (process->terminal)
        return error_say(err, ENOTTY, "cannot close the stdin of a terminal: send Ctrl-D instead");
    input_finish(&process->input);
    return 0;
}

/* What SendInput and StreamInput keep between messages. It holds a pid, since the process may go in between. */
struct sender {
    struct input_write write;
    pid_t pid;
};

static void sender_free(void *data)
{
    struct sender *sender = data;
    input_cancel(&sender->write);
    buf_done(&sender->write.bytes);
    free(sender);
}

static void on_written(void *data, int result)
{
    if (result < 0)
        rpc_end(data, &(struct error){EIO, "cannot write to the process: its stdin is closed"});
    rpc_resume(data);
}

static int choose_receiver(struct rpc *rpc, const json_t *message, struct error *err)
{
    struct process *process;
    int r = select_process(message, false, &process, err);
    if (r < 0)
        return r;
    if (!rpc->data) {
        rpc->data = xzalloc(sizeof(struct sender));
        rpc->on_close = sender_free;
    }
    *(struct sender *)rpc->data = (struct sender){{.on_done = on_written, .data = rpc}, process->pid};
    return 0;
}

static int send_input(struct rpc *rpc, const json_t *message, struct error *err)
{
    struct sender *sender = rpc->data;
    if (!sender)
        return error_say(err, EINVAL, "the first message must be 'start'");
    struct process *process = process_find(sender->pid, NULL, false);
    if (!process)
        return error_say(err, ENOENT, "process with pid %d not found", sender->pid);

    const json_t *input = json_object_get(message, "input");
    const char *kind = process->terminal ? "pty" : "stdin", *text = json_get_string(input, kind);
    if (!text && json_object_get(input, process->terminal ? "stdin" : "pty"))
        return error_say(err, EIO, "process %d takes input as '%s'", process->pid, kind);
    if (!text || base64_decode(&sender->write.bytes, text, strlen(text)) < 0)
        return error_say(err, EINVAL, "'input' must hold '%s', in base64", kind);
    if (!input_open(&process->input))
        return error_say(err, EIO, "the stdin of process %d is closed or was not enabled", process->pid);

    rpc_hold(rpc);
    input_queue(&process->input, &sender->write);
    return 0;
}

static int call_send_input(struct rpc *rpc, struct error *err)
{
    int r = choose_receiver(rpc, rpc->request, err);
    return r < 0 ? r : send_input(rpc, rpc->request, err);
}

static int call_stream_input(struct rpc *rpc, struct error *err)
{
    const json_t *start = json_object_get(rpc->request, "start"), *data = json_object_get(rpc->request, "data");
    if (start)
        return choose_receiver(rpc, start, err);
    if (data)
        return send_input(rpc, data, err);
    if (!json_object_get(rpc->request, "keepalive"))
        return error_say(err, EINVAL, "a message must be 'start', 'data' or 'keepalive'");
    return 0;
}

const struct rpc_method process_methods[] = {
    {"Start", RPC_SERVER_STREAM, NULL, call_start, "process pty tag stdin"},
    {"Connect", RPC_SERVER_STREAM, NULL, call_connect, "process"},
    {"List", RPC_UNARY, NULL, call_list, ""},
    {"Update", RPC_UNARY, NULL, call_update, "process pty"},
    {"SendSignal", RPC_UNARY, NULL, call_send_signal, "process signal"},
    {"SendInput", RPC_UNARY, NULL, call_send_input, "process input"},
    {"StreamInput", RPC_CLIENT_STREAM, NULL, call_stream_input, "start data keepalive"},
    {"CloseStdin", RPC_UNARY, NULL, call_close_stdin, "process"},
    {0},
};
