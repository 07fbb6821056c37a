/* A stream that starts a named process or joins it, follows its output, and carries its input. */
#include <endian.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/encoding.h"
#include "envd/identity.h"
#include "envd/process/launch.h"
#include "envd/process/native.h"
#include "envd/protocol.h"

/* Input is taken this far ahead of the process, so that a signal behind it still arrives. */
#define TYPED_MAX ((size_t)MIB(1))

struct follower {
    struct rpc *rpc;
    struct process *process; /* Not to be touched once the reader is cut off. */
    struct output_reader reader;
    bool left;
};

json_t *native_describe_exit(const struct process *process)
{
    int status = process->status;
    return json_pack("{s:i, s:i, s:b, s:I}", "code", WIFEXITED(status) ? WEXITSTATUS(status) : 0, "signal",
                     WIFSIGNALED(status) ? WTERMSIG(status) : 0, "timed_out", process->timed_out, "at",
                     (json_int_t)process->exited_at);
}

static void send_output(struct rpc *rpc, const struct output_piece *piece)
{
    static struct buf frame;
    struct envd_output header = {htobe64(piece->number),
                                 htobe64(piece->kind == OUTPUT_STDERR ? STDERR_FILENO : STDOUT_FILENO)};
    buf_clear(&frame);
    buf_append(&frame, &header, sizeof(header));
    buf_append(&frame, piece->data, piece->size);
    rpc_send_frame(rpc, ENVD_OUTPUT_FRAME, buf_data(&frame), frame.size);
}

static void on_drain(void *data)
{
    struct follower *follower = data;
    struct rpc *rpc = follower->rpc;
    struct process *process = follower->process;
    if (rpc->held && process->typed.bytes.size < TYPED_MAX)
        rpc_resume(rpc);

    struct output_piece piece;
    while (!rpc_congested(rpc) && output_read(&process->output, &follower->reader, &piece))
        send_output(rpc, &piece);
    output_settle(&process->output);
    if (process->ended && follower->reader.passed == process->output.appended) {
        rpc_send_json(rpc, json_pack("{s:o}", "exit", native_describe_exit(process)));
        rpc_end(rpc, NULL);
        process_mark_collected(process);
    }
}

static void on_output_news(void *data)
{
    struct follower *follower = data;
    if (follower->reader.cut_off)
        rpc_end(follower->rpc, &(struct error){ENOBUFS, "this stream stood still while another waited for output"});
    else
        http_wake(follower->rpc->exchange);
}

static void on_close(void *data)
{
    struct follower *follower = data;
    if (!follower->reader.cut_off) {
        process_await_reader(follower->process, !follower->left);
        output_detach(&follower->process->output, &follower->reader);
    }
    free(follower);
}

static int read_size(const json_t *message, struct winsize *ret, struct error *err)
{
    const json_t *size = json_object_get(message, "terminal");
    int64_t columns = 0, rows = 0;
    if (json_read_int(size, "cols", 1, UINT16_MAX, &columns, err) < 0 ||
        json_read_int(size, "rows", 1, UINT16_MAX, &rows, err) < 0)
        return -EINVAL;
    *ret = (struct winsize){.ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns};
    return 0;
}

static json_t *login_shell(void)
{
    return json_pack("[s, s]", access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh", "-l");
}

static json_t *config_of(const json_t *command, const struct spawn_request *request)
{
    json_t *argv = json_object_get(command, "argv"), *variables = json_object();
    json_t *arguments = json_array_size(argv) > 0 ? json_copy(argv) : login_shell();
    if (request->terminal && !json_object_get(identity_variables(), "TERM"))
        json_object_set_new(variables, "TERM", json_string("xterm-256color"));
    if (!json_object_get(identity_variables(), "LANG"))
        json_object_set_new(variables, "LANG", json_string("C.UTF-8"));
    json_object_update(variables, json_object_get(command, "variables"));

    const char *directory = json_get_string(command, "cwd");
    json_t *config = json_pack("{s:O, s:o, s:o, s:o}", "cmd", json_array_get(arguments, 0), "args", arguments, "envs",
                               variables, "cwd", json_text(isempty(directory) ? request->user->home : directory));
    json_array_remove(arguments, 0);
    return config;
}

static int start(const char *id, const json_t *command, struct process **ret, struct error *err)
{
    struct user user;
    struct winsize size;
    struct spawn_request request = {.user = &user, .strict = true};
    struct process_options options = {.name = id};
    int r = user_find(json_get_string(command, "user"), &user, err);
    if (r < 0)
        return r;
    if (read_size(command, &size, err) < 0 || json_read_bool(command, "stdin", &request.with_input, err) < 0 ||
        json_read_int(command, "timeout", 1, INT64_MAX, &options.timeout, err) < 0)
        return -EINVAL;
    request.terminal = json_object_get(command, "terminal") ? &size : NULL;

    cleanup_json json_t *config = config_of(command, &request);
    options.config = config;
    r = launch(request, &options, ret, err);
    json_object_del(config, "envs"); /* No list may show them. */
    return r;
}

static int follow(struct rpc *rpc, struct error *err)
{
    const char *id = json_get_string(rpc->request, "id");
    const json_t *command = json_object_get(rpc->request, "command");
    int64_t after = 0;
    if (!id || json_read_int(rpc->request, "after", 0, INT64_MAX, &after, err) < 0)
        return error_say(err, EINVAL, "the first message must name a process, and may say where to continue");

    struct process *process = process_find_named(id);
    if (!process && (!command || (json_is_true(json_object_get(rpc->request, "retry")) && process_may_have_run(id))))
        return error_say(err, ENOENT, "the sandbox no longer has this process, and a command never runs twice");
    int r = process ? 0 : start(id, command, &process, err);
    if (r < 0)
        return r;

    struct follower *follower = xzalloc(sizeof(*follower));
    *follower = (struct follower){rpc, process, {.on_news = on_output_news, .data = follower}, false};
    rpc->on_drain = on_drain;
    rpc->on_close = on_close;
    rpc->data = follower;
    output_attach(&process->output, &follower->reader);
    bool found = output_seek(&process->output, &follower->reader, (uint64_t)after);
    process_await_reader(process, false);
    rpc_send_json(rpc, json_pack("{s:{s:i, s:I, s:b}}", "start", "pid", process->pid, "after",
                                 (json_int_t)follower->reader.passed, "lost", !found));
    return 0;
}

static int op_input(struct follower *follower, const json_t *message, struct error *err)
{
    struct process *process = follower->process;
    const char *text = json_get_string(message, "data");
    cleanup_buf struct buf bytes = {0};
    if (!text || base64_decode(&bytes, text, strlen(text)) < 0)
        return error_say(err, EINVAL, "input must be base64");
    if (!input_open(&process->input))
        return error_say(err, EPIPE, "the process's stdin is closed, or was not asked for");
    process_type(process, &bytes);
    if (process->typed.bytes.size >= TYPED_MAX)
        rpc_hold(follower->rpc);
    return 0;
}

static int op_close_stdin(struct follower *follower, const json_t *message, struct error *err)
{
    if (follower->process->terminal)
        return error_say(err, ENOTTY, "the stdin of a terminal cannot be closed: send Ctrl-D instead");
    input_finish(&follower->process->input);
    return 0;
}

static int op_signal(struct follower *follower, const json_t *message, struct error *err)
{
    int64_t signal = 0;
    if (json_read_int(message, "signal", 1, NSIG - 1, &signal, err) < 0)
        return -EINVAL;
    if (!follower->process->ended)
        process_signal(follower->process, (int)signal);
    return 0;
}

static int op_resize(struct follower *follower, const json_t *message, struct error *err)
{
    struct winsize size;
    if (read_size(message, &size, err) < 0)
        return -EINVAL;
    if (process_resize(follower->process, &size) < 0)
        return error_say(err, ENOTTY, "the process has no terminal to resize");
    return 0;
}

static int op_leave(struct follower *follower, const json_t *message, struct error *err)
{
    follower->left = true;
    return 0;
}

static const struct op {
    const char *name;
    int (*run)(struct follower *follower, const json_t *message, struct error *err);
} ops[] = {
    {"input", op_input}, {"close_stdin", op_close_stdin}, {"signal", op_signal}, {"resize", op_resize},
    {"leave", op_leave},
};

int native_attach(struct rpc *rpc, struct error *err)
{
    struct follower *follower = rpc->data;
    if (!follower)
        return follow(rpc, err);

    for (const struct op *op = ops; op < ops + ARRAY_SIZE(ops); op++) {
        if (!streq(op->name, json_get_string(rpc->request, "op")))
            continue;
        struct error failure;
        int r = op->run(follower, rpc->request, &failure);
        rpc_send_json(rpc, json_pack("{s:s, s:O*, s:o*}", "done", op->name, "seq", json_object_get(rpc->request, "seq"),
                                     "failure", r < 0 ? json_text(failure.message) : NULL));
        if (follower->left)
            rpc_end(rpc, NULL);
        return 0;
    }
    return error_say(err, ENOTSUP, "unknown op");
}
