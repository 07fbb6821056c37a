#include "envd/process/attach.h"

#include <ctype.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/encoding.h"

struct attachment {
    struct rpc *rpc;
    struct process *process;
    struct output_reader reader;
};

static void send_piece(struct rpc *rpc, const struct output_piece *piece)
{
    static const char *const fields[] = {
        [OUTPUT_STDOUT] = "stdout",
        [OUTPUT_STDERR] = "stderr",
        [OUTPUT_TERMINAL] = "pty",
    };
    /* By hand, since this is the hot path and base64 needs no escaping. */
    static struct buf message;
    buf_clear(&message);
    buf_printf(&message, "{\"event\":{\"data\":{\"%s\":\"", fields[piece->kind]);
    base64_encode(&message, piece->data, piece->size);
    buf_puts(&message, "\"}}}");
    rpc_send(rpc, buf_data(&message), message.size);
}

/* In the words of Go's os package, which E2B's CLI matches. */
static json_t *describe_end(int status)
{
    char text[64];
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    if (code >= 0) {
        snprintf(text, sizeof(text), "exit status %d", code);
    } else {
        const char *name = sigdescr_np(WTERMSIG(status));
        name = name ? name : "real-time signal";
        snprintf(text, sizeof(text), "signal: %c%s", tolower(name[0]), name + 1);
    }
    return json_pack("{s:o*, s:o*, s:s, s:s*}", "exitCode", code != 0 ? json_integer(code) : NULL, "exited",
                     code >= 0 ? json_true() : NULL, "status", text, "error", code != 0 ? text : NULL);
}

static void pump(void *data)
{
    struct attachment *attachment = data;
    struct rpc *rpc = attachment->rpc;
    struct process *process = attachment->process;
    if (attachment->reader.cut_off)
        return;

    bool more = true;
    for (struct output_piece piece;
         !rpc_congested(rpc) && (more = output_read(&process->output, &attachment->reader, &piece));)
        send_piece(rpc, &piece);
    output_settle(&process->output);

    if (!more && process->ended) {
        rpc_send_json(rpc, json_pack("{s:{s:o}}", "event", "end", describe_end(process->status)));
        rpc_end(rpc, NULL);
        process_mark_collected(process);
    }
}

static void on_news(void *data)
{
    struct attachment *attachment = data;
    if (attachment->reader.cut_off)
        rpc_end(attachment->rpc, &(struct error){ENOBUFS, "this client stopped reading and fell too far behind"});
    else
        rpc_resume(attachment->rpc);
}

static void detach(void *data)
{
    struct attachment *attachment = data;
    if (!attachment->reader.cut_off)
        output_detach(&attachment->process->output, &attachment->reader);
    free(attachment);
}

void attach(struct rpc *rpc, struct process *process)
{
    struct attachment *attachment = xzalloc(sizeof(*attachment));
    *attachment = (struct attachment){rpc, process, {.on_news = on_news, .data = attachment}};
    rpc->on_drain = pump;
    rpc->on_close = detach;
    rpc->data = attachment;

    rpc_send_json(rpc, json_pack("{s:{s:{s:i}}}", "event", "start", "pid", process->pid));
    rpc_keep_alive(rpc, "{\"event\":{\"keepalive\":{}}}");
    output_attach(&process->output, &attachment->reader);
}
