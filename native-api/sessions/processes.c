/* A sandbox's processes, whichever API started them. Only envd knows them, and nothing that it says is passed on as it
 * came. */
#include <signal.h>

#include "native-api/guest.h"
#include "native-api/page.h"
#include "native-api/sessions/exit.h"

#define PROCESS_ID_MAX 128
#define REPLY_MAX MIB(16)
#define VALUES_MAX 200000

static const struct field signal_fields[] = {
    {.name = "signal", .type = FIELD_COUNT, .flags = FIELD_REQUIRED},
    {0},
};

static bool is_process(const json_t *process)
{
    json_t *command;
    size_t size = json_string_length(json_object_get(process, "id"));
    return size > 0 && size <= PROCESS_ID_MAX && json_read_int(process, "pid", 1, INT32_MAX, &(int64_t){0}, NULL) > 0 &&
           json_read_string_array(process, "command", &command, NULL) > 0;
}

static json_t *render_process(const void *item, const struct request *request)
{
    const json_t *process = item, *ending = json_object_get(process, "exit");
    json_t *rendered = json_pack("{s:O, s:O, s:O, s:s?, s:s?, s:s?}", "process_id", json_object_get(process, "id"),
                                 "pid", json_object_get(process, "pid"), "command", json_object_get(process, "command"),
                                 "cwd", json_get_string(process, "cwd"), "user", json_get_string(process, "user"),
                                 "tag", json_get_string(process, "tag"));
    if (!ending)
        return rendered;
    struct exit exit = exit_read(ending);
    json_object_update_new(rendered, json_pack("{s:s, s:i, s:s, s:o*, s:o}", "state", "exited", "exit_code", exit.code,
                                               "exit_status", exit.status, "signal",
                                               exit.signal != 0 ? json_integer(exit.signal) : NULL, "ended_at",
                                               json_time(exit.at)));
    return rendered;
}

static int parse_reply(int status, const struct buf *reply, json_t **ret, struct error *err)
{
    if (status != 200 || json_has_more_values(buf_data(reply), reply->size, VALUES_MAX) ||
        json_parse_object(buf_data(reply), reply->size, ret, NULL) < 0)
        return error_say(err, EAGAIN, "the sandbox's agent gave no usable answer about its processes");
    return 0;
}

static int on_listed(struct request *request, int status, const struct buf *reply, struct error *err)
{
    cleanup_json json_t *answer = NULL;
    int r = parse_reply(status, reply, &answer, err);
    if (r < 0)
        return r;
    struct page *page = request->data;
    page->cut_short = json_is_true(json_object_get(answer, "more"));
    size_t i;
    const json_t *process;
    json_array_foreach(json_object_get(answer, "processes"), i, process)
        if (is_process(process))
            page_offer(page, json_get_string(process, "id"), process);
    page_reply(page, render_process);
    return 0;
}

static int list_processes(struct request *request, struct error *err)
{
    struct page *page = request->data = xzalloc(sizeof(*page));
    request->release = free;
    int r = page_open(page, request, "processes", false, err);
    if (r < 0)
        return r;
    guest_call(request, "/native/process/List",
               json_pack("{s:o, s:i}", "after", json_text(page->after), "limit", (int)page->limit), REPLY_MAX,
               on_listed);
    return 0;
}

static int on_found(struct request *request, int status, const struct buf *reply, struct error *err)
{
    cleanup_json json_t *answer = NULL;
    int r = parse_reply(status, reply, &answer, err);
    if (r < 0)
        return r;
    const json_t *process = json_object_get(answer, "process");
    if (!is_process(process))
        return error_say(err, ENOENT, "the sandbox has no such process: it has not started, or it ended too long ago");
    bool signalled = streq(request->route->method, "POST");
    reply_json(request, 200, signalled ? json_pack("{s:b}", "ok", true) : render_process(process, request));
    return 0;
}

/* With a signal of 0, it only looks. */
static int reach_process(struct request *request, int64_t signal, struct error *err)
{
    if (strlen(request->parameter) > PROCESS_ID_MAX)
        return error_say(err, EINVAL, "a process id has at most %d bytes", PROCESS_ID_MAX);
    guest_call(request, signal != 0 ? "/native/process/Signal" : "/native/process/Get",
               json_pack("{s:o, s:o*}", "id", json_text(request->parameter), "signal",
                         signal != 0 ? json_integer(signal) : NULL),
               REPLY_MAX, on_found);
    return 0;
}

static int get_process(struct request *request, struct error *err)
{
    return reach_process(request, 0, err);
}

static int signal_process(struct request *request, struct error *err)
{
    int64_t signal = json_get_count(request->body, "signal", 0);
    if (signal < 1 || signal > SIGNAL_MAX)
        return refuse_field(request, "signal", err, "'signal' must be from 1 to %d", SIGNAL_MAX);
    return reach_process(request, signal, err);
}

static int kill_process(struct request *request, struct error *err)
{
    return reach_process(request, SIGKILL, err);
}

const struct route process_routes[] = {
    {"GET", "/v1/sandboxes/{id}/processes", list_processes, 0, NULL, 0},
    {"GET", "/v1/sandboxes/{id}/processes/{process_id}", get_process, 0, NULL, 0},
    {"POST", "/v1/sandboxes/{id}/processes/{process_id}:signal", signal_process, 0, signal_fields, 0},
    {"POST", "/v1/sandboxes/{id}/processes/{process_id}:kill", kill_process, 0, NULL, 0},
    {0},
};
