/* A webhook's signing secret goes in, and never comes out. */
#include "e2b-compat/events.h"
#include "engine/event/webhook.h"

static json_t *render_webhook(const struct webhook_status *webhook)
{
    const struct webhook_record *record = &webhook->record;
    json_t *failure = webhook->failures == 0
                          ? NULL
                          : json_pack("{s:o, s:o, s:I}", "message", json_text(webhook->failure.message), "timestamp",
                                      json_time(webhook->failed_at), "count", (json_int_t)webhook->failures);
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:b, s:o, s:o, s:I, s:o*}", "id", id_format_uuid(record->id, (char[UUID_SIZE]){0}),
        "teamId", id_format_uuid(record->tenant, (char[UUID_SIZE]){0}), "name", json_text(record->name), "url",
        json_text(record->url), "enabled", record->enabled, "events", event_types_render(record->kinds), "createdAt",
        json_time(record->created_at), "pendingEvents", (json_int_t)webhook->backlog, "failure", failure);
}

static int find(const struct request *request, const struct webhook_status **ret, struct error *err)
{
    char id[ID_SIZE];
    *ret = id_parse_uuid(request->id, id) ? webhook_find(request->e2b->engine, request->tenant, id) : NULL;
    return *ret ? 0 : error_say(err, ENOENT, "there is no webhook \"%.100s\"", request->id);
}

static int read_text(const json_t *body, const char *key, char *ret, size_t size, struct error *err)
{
    const char *text;
    int r = json_read_string(body, key, &text, err);
    if (r <= 0)
        return r;
    if (isempty(text) || strlen(text) >= size)
        return error_say(err, EINVAL, "'%s' must have 1 to %zu bytes", key, size - 1);
    text_copy(ret, size, text);
    return 1;
}

static int read_kinds(const json_t *body, int64_t *ret, struct error *err)
{
    json_t *names, *name;
    int r = json_read_string_array(body, "events", &names, err);
    if (r <= 0)
        return r;
    size_t i;
    json_array_foreach(names, i, name)
        if (event_type_parse(json_string_value(name), ret, err) < 0)
            return -EINVAL;
    return *ret != 0 ? 1 : error_say(err, EINVAL, "'events' must name at least one event type");
}

static void on_changed(void *data, const struct error *error, const struct webhook_status *webhook)
{
    cleanup_free struct waiting *waiting = data;
    if (error)
        e2b_reply_error(waiting->call, error);
    else
        call_reply(waiting->call, waiting->status, webhook ? render_webhook(webhook) : NULL);
}

/* With what the body gives. */
static int apply(const struct request *request, struct webhook_change *change, int status, struct error *err)
{
    struct webhook_record *record = &change->record;
    const json_t *body = request->body;
    const char *secret = NULL;
    int enabled = json_read_bool(body, "enabled", &record->enabled, err);
    if (enabled < 0 || read_text(body, "name", record->name, sizeof(record->name), err) < 0 ||
        read_text(body, "url", record->url, sizeof(record->url), err) < 0 ||
        read_kinds(body, &record->kinds, err) < 0 || json_read_string(body, "signatureSecret", &secret, err) < 0)
        return -EINVAL;
    if (change->verb == WEBHOOK_ADD && (isempty(record->name) || isempty(record->url) || !record->kinds || !secret))
        return error_say(err, EINVAL, "a webhook needs 'name', 'url', 'events' and 'signatureSecret'");
    change->sets_enabled = enabled > 0;
    TEXT_COPY(record->tenant, request->tenant);

    struct waiting *waiting = waiting_new(request, status);
    int r = webhook_change(request->e2b->engine, change, secret, (struct webhook_completion){on_changed, waiting}, err);
    if (r < 0)
        free(waiting);
    return r;
}

static int apply_to_existing(const struct request *request, struct webhook_change *change, struct error *err)
{
    const struct webhook_status *webhook;
    if (find(request, &webhook, err) < 0)
        return -ENOENT;
    TEXT_COPY(change->record.id, webhook->record.id);
    return apply(request, change, 200, err);
}

int handle_create_webhook(const struct request *request, struct error *err)
{
    return apply(request, &(struct webhook_change){.verb = WEBHOOK_ADD, .record.enabled = true}, 201, err);
}

int handle_update_webhook(const struct request *request, struct error *err)
{
    return apply_to_existing(request, &(struct webhook_change){.verb = WEBHOOK_UPDATE}, err);
}

int handle_delete_webhook(const struct request *request, struct error *err)
{
    return apply_to_existing(request, &(struct webhook_change){.verb = WEBHOOK_REMOVE}, err);
}

int handle_get_webhook(const struct request *request, struct error *err)
{
    const struct webhook_status *webhook;
    int r = find(request, &webhook, err);
    if (r >= 0)
        call_reply(request->call, 200, render_webhook(webhook));
    return r;
}

int handle_list_webhooks(const struct request *request, struct error *err)
{
    json_t *list = json_array();
    for (const struct webhook_status *webhook = NULL;
         (webhook = webhook_next(request->e2b->engine, request->tenant, webhook));)
        json_array_append_new(list, render_webhook(webhook));
    call_reply(request->call, 200, list);
    return 0;
}
