/* Listing sandboxes. */
#include "common/clock.h"
#include "common/encoding.h"
#include "e2b-compat/page.h"
#include "e2b-compat/render.h"

struct filter {
    char **metadata;
    const char *template; /* NULL for any. */
    bool running, paused;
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

static int read_states(const struct request *request, struct filter *filter, struct error *err)
{
    cleanup_free char *states = query_join(request, "state");
    filter->running = filter->paused = !states;
    for (char *rest = states, *state; (state = strsep(&rest, ","));) {
        if (!streq(state, "running") && !streq(state, "paused"))
            return error_say(err, EINVAL, "'state' must list running or paused, not '%.100s'", state);
        *(streq(state, "running") ? &filter->running : &filter->paused) = true;
    }
    return 0;
}

static int read_filter(const struct request *request, struct filter *filter, struct error *err)
{
    const char *template = query_get(request->query, "template"), *after = query_get(request->query, "startedAfter");
    if (!isempty(template)) {
        const char *id = engine_find_template(request->e2b->engine, request->tenant, template);
        filter->template = id ? id : template;
    }
    if (after && rfc3339_parse(after, &filter->started_after) < 0)
        return error_say(err, EINVAL, "'startedAfter' must be a time such as 2026-01-31T12:00:00Z");
    int r = read_states(request, filter, err);
    return r < 0 ? r : read_metadata(query_get(request->query, "metadata"), &filter->metadata, err);
}

static bool passes(const struct filter *filter, const struct sandbox_record *sandbox)
{
    bool wanted =
        sandbox->state == STATE_RUNNING ? filter->running : state_is_resting(sandbox->state) && filter->paused;
    if (!wanted || sandbox->started_at < filter->started_after ||
        (filter->template && !streq(filter->template, sandbox->template_id)))
        return false;
    for (char **pair = filter->metadata; pair && *pair; pair += 2)
        if (!json_reads_as(json_object_get(sandbox->metadata, pair[0]), pair[1]))
            return false;
    return true;
}

static json_t *render_entry(const struct e2b *e2b, const void *sandbox)
{
    return render_listed(sandbox);
}

static int list(const struct request *request, struct page *page, bool paused_too, struct error *err)
{
    __attribute__((cleanup(filter_done))) struct filter filter = {0};
    int r = read_filter(request, &filter, err);
    if (r < 0)
        return r;
    filter.paused &= paused_too;

    size_t running = 0;
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(request->e2b->engine, sandbox));) {
        if (!streq(sandbox->tenant, request->tenant) || !passes(&filter, sandbox))
            continue;
        running += sandbox->state == STATE_RUNNING;
        e2b_page_offer(page, (struct page_entry){sandbox->started_at, sandbox->id, sandbox});
    }
    cleanup_free char *total = xasprintf("%zu", running);
    call_header(request->call, "X-Total-Running", total);
    e2b_page_reply(page, request, render_entry);
    return 0;
}

int handle_list(const struct request *request, struct error *err)
{
    return list(request, &PAGE_WHOLE, false, err);
}

int handle_list_v2(const struct request *request, struct error *err)
{
    int ascending = 0;
    struct page page = {0};
    if (query_read_choice(request, "order", (const char *[]){"desc", "asc", NULL}, &ascending, err) < 0 ||
        e2b_page_read(&page, request, err) < 0)
        return -EINVAL;
    page.oldest_first = ascending;
    return list(request, &page, true, err);
}
