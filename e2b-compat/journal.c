/* The routes that read a sandbox's metrics and logs. */
#include "common/encoding.h"
#include "e2b-compat/request.h"

#define LOGS_MAX 1000
#define LATEST_MAX 100
#define SECONDS_MAX (INT64_MAX / 1000 - 1)

static json_t *render_sample(const struct sandbox_record *sandbox, const struct sample *sample)
{
    return json_pack("{s:o, s:I, s:I, s:f, s:I, s:I, s:I, s:I, s:I}", "timestamp", json_time(sample->time),
                     "timestampUnix", (json_int_t)(sample->time / 1000), "cpuCount",
                     (json_int_t)sandbox->makeup.resources.cpus, "cpuUsedPct", sample->cpu_percent, "memUsed",
                     (json_int_t)sample->memory_used, "memTotal", (json_int_t)MIB(sandbox->makeup.resources.memory_mib),
                     "memCache", (json_int_t)sample->memory_cache, "diskUsed", (json_int_t)sample->disk_used,
                     "diskTotal", (json_int_t)sample->disk_total);
}

int handle_metrics(const struct request *request, struct error *err)
{
    int64_t start = 0, end = SECONDS_MAX;
    if (query_read_int(request, "start", 0, SECONDS_MAX, &start, err) < 0 ||
        query_read_int(request, "end", 0, SECONDS_MAX, &end, err) < 0)
        return -EINVAL;
    if (start > end)
        return error_say(err, EINVAL, "'start' must not be after 'end'");

    size_t count;
    const struct sample *samples = journal_samples(engine_journal(request->sandbox), &count);
    json_t *reply = json_array();
    for (size_t i = 0; i < count; i++)
        if (samples[i].time / 1000 >= start && samples[i].time / 1000 <= end)
            json_array_append_new(reply, render_sample(request->sandbox, &samples[i]));
    call_reply(request->call, 200, reply);
    return 0;
}

int handle_latest_metrics(const struct request *request, struct error *err)
{
    cleanup_free char *ids = query_join(request, "sandbox_ids");
    if (isempty(ids))
        return error_say(err, EINVAL, "'sandbox_ids' is required");

    cleanup_json json_t *latest = json_object();
    size_t asked = 0;
    for (char *rest = ids, *id; (id = strsep(&rest, ","));) {
        if (++asked > LATEST_MAX)
            return error_say(err, EINVAL, "'sandbox_ids' must list at most %d sandboxes", LATEST_MAX);
        const struct sandbox_record *sandbox = engine_find(request->e2b->engine, request->tenant, id);
        if (!sandbox || sandbox->state != STATE_RUNNING)
            continue;
        size_t count;
        const struct sample *samples = journal_samples(engine_journal(sandbox), &count);
        if (count > 0)
            json_object_set_new(latest, id, render_sample(sandbox, &samples[count - 1]));
    }
    call_reply(request->call, 200, json_pack("{s:O}", "sandboxes", latest));
    return 0;
}

struct log_query {
    int64_t from; /* Inclusive, in the direction of reading. */
    int64_t limit;
    int backward, level;
    const char *search;
};

static json_t *find_logs(const struct request *request, const struct log_query *query)
{
    size_t count;
    const struct journal_entry *entries = journal_entries(engine_journal(request->sandbox), &count);
    json_t *found = json_array();
    for (size_t i = 0; i < count && (int64_t)json_array_size(found) < query->limit; i++) {
        const struct journal_entry *entry = &entries[query->backward ? count - 1 - i : i];
        if ((query->backward ? entry->time > query->from : entry->time < query->from) ||
            (int)entry->level < query->level || (query->search && !strstr(entry->message, query->search)))
            continue;
        json_array_append_new(found, json_pack("{s:o, s:s, s:o, s:o}", "timestamp", json_time(entry->time), "level",
                                               log_level_names[entry->level], "message", json_text(entry->message),
                                               "fields", json_loads(entry->fields, 0, NULL)));
    }
    return found;
}

/* The older form: one JSON object, as text, with the fields beside the level and the message. */
static json_t *render_line(json_t *entry)
{
    cleanup_json json_t *line = json_copy(json_object_get(entry, "fields"));
    json_object_update(line, entry);
    json_object_del(line, "fields");
    cleanup_buf struct buf text = {0};
    json_write(&text, line);
    return json_pack("{s:O, s:s}", "timestamp", json_object_get(entry, "timestamp"), "line", buf_string(&text));
}

int handle_logs(const struct request *request, struct error *err)
{
    struct log_query query = {.limit = LOGS_MAX};
    if (query_read_int(request, "start", 0, INT64_MAX, &query.from, err) < 0 ||
        query_read_int(request, "limit", 0, INT32_MAX, &query.limit, err) < 0)
        return -EINVAL;

    json_t *entries = find_logs(request, &query), *lines = json_array(), *entry;
    size_t i;
    json_array_foreach(entries, i, entry)
        json_array_append_new(lines, render_line(entry));
    call_reply(request->call, 200, json_pack("{s:o, s:o}", "logs", lines, "logEntries", entries));
    return 0;
}

int handle_logs_v2(const struct request *request, struct error *err)
{
    struct log_query query = {.limit = LOGS_MAX, .search = query_get(request->query, "search")};
    if (query_read_choice(request, "direction", (const char *[]){"forward", "backward", NULL}, &query.backward, err) <
        0)
        return -EINVAL;
    query.from = query.backward ? INT64_MAX : 0;
    if (query_read_int(request, "cursor", 0, INT64_MAX, &query.from, err) < 0 ||
        query_read_int(request, "limit", 0, LOGS_MAX, &query.limit, err) < 0 ||
        query_read_choice(request, "level", log_level_names, &query.level, err) < 0)
        return -EINVAL;
    call_reply(request->call, 200, json_pack("{s:o}", "logs", find_logs(request, &query)));
    return 0;
}
