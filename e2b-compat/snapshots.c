/* The routes that copy a sandbox: forks, and snapshots, which E2B treats as templates. */
#include "common/encoding.h"
#include "e2b-compat/page.h"
#include "e2b-compat/render.h"

#define FORK_TIMEOUT 15
#define FORKS_MAX 100

static void on_forked(void *data, const struct error *error, const struct outcome *children, size_t count)
{
    cleanup_free struct waiting *waiting = data;
    if (error) {
        e2b_reply_error(waiting->call, error);
        return;
    }
    bool abandoned = call_abandoned(waiting->call);
    json_t *results = json_array();
    for (const struct outcome *child = children; child < children + count; child++) {
        json_array_append_new(
            results, child->error ? json_pack("{s:o}", "error", render_error(child->error))
                                  : json_pack("{s:o}", "sandbox", render_connection(waiting->e2b, child->sandbox)));
        if (abandoned && !child->error)
            engine_abandon(waiting->e2b->engine, child->sandbox->id);
    }
    call_reply(waiting->call, 201, results);
}

int handle_fork(const struct request *request, struct error *err)
{
    int64_t count = 1, timeout = MIN(FORK_TIMEOUT, longest_timeout(request));
    if (json_read_int(request->body, "count", 1, FORKS_MAX, &count, err) < 0 ||
        json_read_int(request->body, "timeout", 1, longest_timeout(request), &timeout, err) < 0)
        return -EINVAL;
    engine_fork(request->sandbox, (size_t)count, SECONDS(timeout),
                (struct fork_completion){on_forked, waiting_new(request, 201)});
    return 0;
}

static json_t *render_snapshot(const struct e2b *e2b, const void *item)
{
    const struct snapshot_record *snapshot = item;
    bool named = !isempty(snapshot->name);
    json_t *names = json_array(), *assignment;
    const char *tag;
    json_object_foreach(snapshot->tags, tag, assignment)
        json_array_append_new(names, named ? json_sprintf("%s/%s:%s", engine_tenant_name(e2b->engine, snapshot->tenant),
                                                          snapshot->name, tag)
                                           : json_sprintf("%s:%s", snapshot->template_id, tag));
    json_t *id = json_incref(json_array_get(names, 0));
    if (!named)
        json_array_clear(names);
    return json_pack("{s:o, s:o, s:b}", "snapshotID", id, "names", names, "memory", snapshot->has_memory);
}

static void on_snapshot(void *data, const struct outcome *outcome)
{
    cleanup_free struct waiting *waiting = data;
    if (outcome->error)
        e2b_reply_error(waiting->call, outcome->error);
    else
        call_reply(waiting->call, waiting->status,
                   outcome->snapshot ? render_snapshot(waiting->e2b, outcome->snapshot) : NULL);
}

int handle_snapshot(const struct request *request, struct error *err)
{
    const char *name = NULL;
    bool memory = true;
    if (json_read_string(request->body, "name", &name, err) < 0 ||
        json_read_bool(request->body, "memory", &memory, err) < 0)
        return -EINVAL;
    struct completion completion = {on_snapshot, waiting_new(request, 201)};
    int r = engine_make_template(request->sandbox, name, memory, completion, err);
    if (r < 0)
        free(completion.data);
    return r;
}

int handle_list_snapshots(const struct request *request, struct error *err)
{
    struct page page = {0};
    if (e2b_page_read(&page, request, err) < 0)
        return -EINVAL;
    const struct engine *engine = request->e2b->engine;
    const char *sandbox = query_get(request->query, "sandboxID"), *name = query_get(request->query, "name");
    const char *template = isempty(name) ? NULL : engine_find_template(engine, request->tenant, name);
    bool tagged = !isempty(name) && strchr(name, ':');
    const struct snapshot_record *release = tagged ? engine_find_release(engine, request->tenant, name) : NULL;

    for (const struct snapshot_record *snapshot = NULL;
         (snapshot = engine_next_release(engine, request->tenant, snapshot));)
        if (!engine_release_is_built(snapshot) && (isempty(sandbox) || streq(snapshot->sandbox, sandbox)) &&
            (isempty(name) || streq(snapshot->template_id, template)) && (!tagged || snapshot == release))
            e2b_page_offer(&page, (struct page_entry){snapshot->created_at, snapshot->id, snapshot});
    e2b_page_reply(&page, request, render_snapshot);
    return 0;
}

int handle_delete_template(const struct request *request, struct error *err)
{
    cleanup_free char *reference = url_decode(request->id, strlen(request->id), false);
    if (!reference)
        return error_say(err, EINVAL, "the template's name is not validly escaped");
    struct completion completion = {on_snapshot, waiting_new(request, 204)};
    int r = engine_delete_template(request->e2b->engine, request->tenant, reference, completion, err);
    if (r < 0)
        free(completion.data);
    if (r == -EBUSY) /* E2B answers 400. */
        err->code = EINVAL;
    return r < 0 ? -err->code : 0;
}
