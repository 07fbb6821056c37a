/* Listing sandboxes. A page's cursor is the place of its last entry in the order, so that sandboxes that come and go
 * between pages make no other one appear twice or not at all. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "e2b-compat/render.h"
#include "e2b-compat/request.h"

#define PAGE_MAX 100

struct place {
    int64_t started_at;
    const char *id;
};

struct filter {
    char **metadata;
    const char *template; /* NULL for any. */
    bool running;
    int64_t started_after;
};

static void filter_done(struct filter *filter)
{
    strv_free(filter->metadata);
}

/* The SDKs escape each key and value, then make a query string of them, and then send that as one parameter. */
static int read_metadata(const char *text, char ***ret, struct error *err)
{
    cleanup_free char *pairs = url_decode(text ? text : "", text ? strlen(text) : 0, true);
    if (!pairs || query_parse(pairs, ret) < 0 || (!isempty(pairs) && !strchr(pairs, '=')))
        return error_say(err, EINVAL, "'metadata' must be URL-encoded pairs, as in a=1&b=2");
    return 0;
}

static int read_states(const struct request *request, bool *ret_running, struct error *err)
{
    cleanup_free char *states = query_join(request, "state");
    *ret_running = !states;
    for (char *rest = states, *state; (state = strsep(&rest, ","));) {
        if (!streq(state, "running") && !streq(state, "paused"))
            return error_say(err, EINVAL, "'state' must list running or paused, not '%.100s'", state);
        *ret_running |= streq(state, "running");
    }
    return 0;
}

static int read_filter(const struct request *request, struct filter *filter, struct error *err)
{
    const char *template = query_get(request->query, "template"), *after = query_get(request->query, "startedAfter");
    if (!isempty(template)) {
        const char *id = engine_find_template(request->e2b->engine, template);
        filter->template = id ? id : template;
    }
    if (after && rfc3339_parse(after, &filter->started_after) < 0)
        return error_say(err, EINVAL, "'startedAfter' must be a time such as 2026-01-31T12:00:00Z");
    int r = read_states(request, &filter->running, err);
    return r < 0 ? r : read_metadata(query_get(request->query, "metadata"), &filter->metadata, err);
}

static bool passes(const struct filter *filter, const struct sandbox_record *sandbox)
{
    if (!filter->running || sandbox->state != STATE_RUNNING || sandbox->started_at < filter->started_after ||
        (filter->template && !streq(filter->template, sandbox->template_id)))
        return false;
    for (char **pair = filter->metadata; pair && *pair; pair += 2)
        if (!streq(json_get_string(sandbox->metadata, pair[0]), pair[1]))
            return false;
    return true;
}

static int compare_places(struct place a, struct place b)
{
    return a.started_at != b.started_at ? (a.started_at > b.started_at ? 1 : -1) : strcmp(a.id, b.id);
}

static struct place place_of(const struct sandbox_record *sandbox)
{
    return (struct place){sandbox->started_at, sandbox->id};
}

static int compare_sandboxes(const void *a, const void *b, void *direction)
{
    return *(int *)direction * compare_places(place_of(*(const struct sandbox_record *const *)a),
                                              place_of(*(const struct sandbox_record *const *)b));
}

/* `direction` is 1 for oldest first and -1 for newest first. */
static int reply_page(const struct request *request, int direction, const struct place *cursor, int64_t limit,
                      struct error *err)
{
    __attribute__((cleanup(filter_done))) struct filter filter = {0};
    int r = read_filter(request, &filter, err);
    if (r < 0)
        return r;

    cleanup_buf struct buf found = {0};
    size_t count = 0, running = 0;
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(request->e2b->engine, sandbox));) {
        if (!streq(sandbox->tenant, request->tenant) || !passes(&filter, sandbox))
            continue;
        running++;
        if (cursor && direction * compare_places(place_of(sandbox), *cursor) <= 0)
            continue;
        buf_append(&found, &sandbox, sizeof(const struct sandbox_record *));
        count++;
    }
    const struct sandbox_record **sandboxes = (void *)buf_data(&found);
    qsort_r(sandboxes, count, sizeof(const struct sandbox_record *), compare_sandboxes, &direction);

    json_t *page = json_array();
    for (size_t i = 0; i < count && (int64_t)i < limit; i++)
        json_array_append_new(page, render_listed(sandboxes[i]));
    cleanup_free char *total = xasprintf("%zu", running);
    call_header(request->call, "X-Total-Running", total);
    if ((int64_t)count > limit) {
        cleanup_free char *token =
            xasprintf("%" PRId64 "_%s", sandboxes[limit - 1]->started_at, sandboxes[limit - 1]->id);
        call_header(request->call, "X-Next-Token", token);
    }
    call_reply(request->call, 200, page);
    return 0;
}

int handle_list(const struct request *request, struct error *err)
{
    return reply_page(request, -1, NULL, INT64_MAX, err);
}

int handle_list_v2(const struct request *request, struct error *err)
{
    int ascending = 0;
    int64_t limit = PAGE_MAX;
    if (query_read_choice(request, "order", (const char *[]){"desc", "asc", NULL}, &ascending, err) < 0 ||
        query_read_int(request, "limit", 1, PAGE_MAX, &limit, err) < 0)
        return -EINVAL;

    cleanup_free char *token = xstrdup(query_get(request->query, "nextToken"));
    bool first_page = isempty(token);
    struct place cursor = {0};
    char *id = token;
    if (!first_page &&
        (parse_int(strsep(&id, "_"), 0, INT64_MAX, &cursor.started_at) < 0 || !hex_valid(id, ID_SIZE - 1)))
        return error_say(err, EINVAL, "'nextToken' is not one that this server gave out");
    cursor.id = id;
    return reply_page(request, ascending ? 1 : -1, first_page ? NULL : &cursor, limit, err);
}
