#include "e2b-compat/events.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "e2b-compat/render.h"
#include "engine/event/history.h"
#include "engine/secret/wipe.h"

#define TYPE_PREFIX "sandbox.lifecycle."

static const struct {
    const char *name, *label;
} types[HAPPENING_COUNT] = {
    [HAPPENING_CREATED] = {"created", "create"},
    [HAPPENING_UPDATED] = {"updated", "update"},
    [HAPPENING_PAUSED] = {"paused", "pause"},
    [HAPPENING_RESUMED] = {"resumed", "resume"},
    [HAPPENING_CHECKPOINTED] = {"checkpointed", "checkpoint"},
    [HAPPENING_KILLED] = {"killed", "kill"},
};

int event_type_parse(const char *name, int64_t *kinds, struct error *err)
{
    cleanup_buf struct buf known = {0};
    for (enum happening each = 0; each < HAPPENING_COUNT; each++) {
        if (streq(startswith(name, TYPE_PREFIX), types[each].name)) {
            *kinds |= HAPPENING_BIT(each);
            return 0;
        }
        buf_printf(&known, "%s" TYPE_PREFIX "%s", each > 0 ? ", " : "", types[each].name);
    }
    return error_say(err, EINVAL, "'%.100s' is not one of the event types: %s", name ?: "", buf_string(&known));
}

json_t *event_types_render(int64_t kinds)
{
    json_t *names = json_array();
    for (enum happening each = 0; each < HAPPENING_COUNT; each++)
        if (kinds & HAPPENING_BIT(each))
            json_array_append_new(names, json_sprintf(TYPE_PREFIX "%s", types[each].name));
    return names;
}

/* No build made the template "base", and its id is the nil UUID, as in the list of templates. */
static json_t *render_uuid(const char *id)
{
    return json_string(isempty(id) ? "00000000-0000-0000-0000-000000000000" : id_format_uuid(id, (char[UUID_SIZE]){0}));
}

/* A UUID that is the same for all events of one run. */
static json_t *render_execution_id(const struct lifecycle_event *event)
{
    cleanup_free char *run = xasprintf("%s %" PRId64, event->sandbox, event->started_at);
    char digest[DIGEST_SIZE];
    digest_of(run, strlen(run), digest);
    digest[12] = '4';
    digest[16] = '8';
    return render_uuid(digest);
}

static json_t *render_data(const struct lifecycle_event *event)
{
    json_t *execution = event->ran_for < 0
                            ? NULL
                            : json_pack("{s:o, s:I, s:I, s:I}", "started_at", json_time(event->started_at),
                                        "vcpu_count", (json_int_t)event->cpus, "memory_mb",
                                        (json_int_t)event->memory_mib, "execution_time", (json_int_t)event->ran_for);
    return json_pack("{s:o*, s:o*, s:o*, s:s*}", "sandbox_metadata", render_metadata(event->metadata), "execution",
                     execution, "set_timeout", event->ends_at ? json_time(event->ends_at) : NULL, "kill_reason",
                     isempty(event->reason) ? NULL : event->reason);
}

/* E2B's API and its documentation spell the members one way, and the events in its source the other. Receivers have
 * been written for each, so a webhook gets both. */
static json_t *render_event(const struct lifecycle_event *event, bool both_spellings)
{
    int type = __builtin_ctzll((uint64_t)event->kind) % HAPPENING_COUNT;
    const struct {
        const char *name, *other_name;
        json_t *value;
    } members[] = {
        {"eventCategory", "event_category", json_string("lifecycle")},
        {"eventLabel", "event_label", json_string(types[type].label)},
        {"eventData", "event_data", render_data(event)},
        {"sandboxId", "sandbox_id", json_string(event->sandbox)},
        {"sandboxExecutionId", "sandbox_execution_id", render_execution_id(event)},
        {"sandboxTemplateId", "sandbox_template_id", json_text(event->template_id)},
        {"sandboxBuildId", "sandbox_build_id", render_uuid(event->build)},
        {"sandboxTeamId", "sandbox_team_id", render_uuid(event->tenant)},
    };
    json_t *object = json_pack("{s:s, s:o, s:s+, s:o}", "version", "v2", "id", render_uuid(event->id), "type",
                               TYPE_PREFIX, types[type].name, "timestamp", json_time(id_time(event->id)));
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        if (both_spellings)
            json_object_set(object, members[i].other_name, members[i].value);
        json_object_set_new(object, members[i].name, members[i].value);
    }
    return object;
}

/* A plain hash, not an HMAC: that is what E2B's receivers check. */
static char *sign(const char *secret, const struct buf *body)
{
    cleanup_wiped_text char *text = xasprintf("%s%.*s", secret, (int)body->size, buf_data(body));
    uint8_t sum[SHA256_SIZE];
    sha256(text, strlen(text), sum);
    cleanup_buf struct buf encoded = {0};
    base64_encode(&encoded, sum, sizeof(sum));
    return xstrndup(buf_data(&encoded), strcspn(buf_string(&encoded), "="));
}

char **e2b_compose_webhook(const char *webhook, const char *secret, const struct lifecycle_event *event,
                           struct buf *body)
{
    cleanup_json json_t *payload = render_event(event, true);
    json_write(body, payload);
    cleanup_free char *signature = sign(secret, body);
    const char *const pairs[][2] = {
        {"Content-Type", "application/json"},
        {"e2b-webhook-id", id_format_uuid(webhook, (char[UUID_SIZE]){0})},
        {"e2b-delivery-id", id_format_uuid(id_new((char[ID_SIZE]){0}), (char[UUID_SIZE]){0})},
        {"e2b-signature-version", "v1"},
        {"e2b-signature", signature},
    };
    char **headers = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        strv_push(&headers, xstrdup(pairs[i][0]));
        strv_push(&headers, xstrdup(pairs[i][1]));
    }
    return headers;
}

static int read_query(const struct request *request, struct history_query *query, struct error *err)
{
    static const char *const booleans[] = {"false", "true", "False", "True", NULL};
    int ascending = 0;
    *query = (struct history_query){.limit = 10};
    TEXT_COPY(query->tenant, request->tenant);
    if (query_read_int(request, "offset", 0, INT32_MAX, &query->offset, err) < 0 ||
        query_read_int(request, "limit", 1, 100, &query->limit, err) < 0 ||
        query_read_choice(request, "orderAsc", booleans, &ascending, err) < 0)
        return -EINVAL;
    cleanup_free char *names = query_join(request, "types");
    for (char *rest = names, *name; (name = strsep(&rest, ","));)
        if (event_type_parse(name, &query->kinds, err) < 0)
            return -EINVAL;
    query->kinds = query->kinds ?: HAPPENINGS_ALL;
    query->oldest_first = ascending % 2;
    return 0;
}

static void on_events(void *data, const struct lifecycle_event *events, size_t count, const struct error *error)
{
    if (error) {
        e2b_reply_error(data, error);
        return;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, render_event(&events[i], false));
    call_reply(data, 200, list);
}

int handle_list_events(const struct request *request, struct error *err)
{
    struct history_query query;
    int r = read_query(request, &query, err);
    if (r >= 0)
        history_read(request->e2b->engine, &query, on_events, request->call);
    return r;
}

/* Events outlast their sandbox, so only they can tell whether there was one. */
struct inquiry {
    struct engine *engine;
    struct call *call;
    struct history_query query;
};

static void on_any_event(void *data, const struct lifecycle_event *events, size_t count, const struct error *error)
{
    cleanup_free struct inquiry *inquiry = data;
    const struct history_query *query = &inquiry->query;
    struct error missing;
    sandbox_not_found(query->sandbox, &missing);
    if (error || (count == 0 && !engine_find(inquiry->engine, query->tenant, query->sandbox)))
        e2b_reply_error(inquiry->call, error ?: &missing);
    else
        history_read(inquiry->engine, query, on_events, inquiry->call);
}

int handle_sandbox_events(const struct request *request, struct error *err)
{
    struct history_query query;
    if (read_query(request, &query, err) < 0)
        return -EINVAL;
    cleanup_free char *id = xstrndup(request->id, strcspn(request->id, "-")); /* Old clients append "-<clientID>". */
    if (!hex_valid(id, ID_SIZE - 1))
        return sandbox_not_found(request->id, err);
    TEXT_COPY(query.sandbox, id);
    struct inquiry *inquiry = xzalloc(sizeof(*inquiry));
    *inquiry = (struct inquiry){request->e2b->engine, request->call, query};
    query.kinds = HAPPENINGS_ALL;
    query.offset = 0;
    query.limit = 1;
    history_read(inquiry->engine, &query, on_any_event, inquiry);
    return 0;
}
