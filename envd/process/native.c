#include "envd/process/native.h"

#include <signal.h>

#define PID_PREFIX "pid_"
#define SIZE_WORTH_ENDING ((size_t)KIB(256))

static json_t *id_of(const struct process *process)
{
    return process->name ? json_string(process->name) : json_sprintf(PID_PREFIX "%d", process->pid);
}

static json_t *describe(const struct process *process)
{
    json_t *command = json_pack("[O]", json_object_get(process->config, "cmd"));
    json_array_extend(command, json_object_get(process->config, "args"));
    return json_pack("{s:o, s:i, s:o, s:s*, s:o, s:s*, s:o*}", "id", id_of(process), "pid", process->pid, "command",
                     command, "cwd", json_get_string(process->config, "cwd"), "user", json_text(process->user), "tag",
                     process->tag, "exit", process->ended ? native_describe_exit(process) : NULL);
}

struct listed {
    json_t *id;
    const struct process *process;
};

static int compare_listed(const void *a, const void *b)
{
    return strcmp(json_string_value(((const struct listed *)a)->id), json_string_value(((const struct listed *)b)->id));
}

static int call_list(struct rpc *rpc, struct error *err)
{
    const char *after = "";
    int64_t limit = INT32_MAX;
    if (json_read_string(rpc->request, "after", &after, err) < 0 ||
        json_read_int(rpc->request, "limit", 1, INT32_MAX, &limit, err) < 0)
        return -EINVAL;

    cleanup_buf struct buf all = {0};
    const struct process *process;
    TAILQ_FOREACH(process, processes_live(), link)
        buf_append(&all, &(struct listed){id_of(process), process}, sizeof(struct listed));
    struct listed *sorted = (struct listed *)buf_data(&all);
    size_t count = all.size / sizeof(*sorted);
    qsort(sorted, count, sizeof(*sorted), compare_listed);

    json_t *list = json_array();
    bool more = false;
    for (size_t i = 0, size = 0; i < count; i++) {
        cleanup_json json_t *id = sorted[i].id;
        if (strcmp(json_string_value(id), after) <= 0)
            continue;
        more = json_array_size(list) == (size_t)limit || size >= SIZE_WORTH_ENDING;
        if (more)
            continue;
        json_t *description = describe(sorted[i].process);
        size += json_dumpb(description, NULL, 0, JSON_COMPACT);
        json_array_append_new(list, description);
    }
    cleanup_json json_t *reply = json_pack("{s:o, s:b}", "processes", list, "more", more);
    json_write(&rpc->reply, reply);
    return 0;
}

static struct process *find(const char *id)
{
    int64_t pid;
    if (parse_int(startswith(id, PID_PREFIX), 1, INT32_MAX, &pid) < 0)
        return process_find_named(id);
    struct process *process = process_find((pid_t)pid, NULL, true);
    return process && !process->name ? process : NULL;
}

static int call_get_or_signal(struct rpc *rpc, struct error *err)
{
    int64_t signal = 0;
    if (json_read_int(rpc->request, "signal", 1, NSIG - 1, &signal, err) < 0)
        return -EINVAL;
    struct process *process = find(json_get_string(rpc->request, "id"));
    if (process && !process->ended && signal != 0)
        process_signal(process, (int)signal);
    cleanup_json json_t *reply = json_pack("{s:o*}", "process", process ? describe(process) : NULL);
    json_write(&rpc->reply, reply);
    return 0;
}

const struct rpc_method native_process_methods[] = {
    {"List", RPC_UNARY, NULL, call_list, "after limit"},
    {"Get", RPC_UNARY, NULL, call_get_or_signal, "id"},
    {"Signal", RPC_UNARY, NULL, call_get_or_signal, "id signal"},
    {"Attach", RPC_CLIENT_STREAM, NULL, native_attach, "id after command retry op seq data signal terminal"},
    {0},
};
