#include "common/clock.h"
#include "engine/event/internal.h"
#include "engine/secret/custody.h"
#include "engine/store/events.h"

const struct webhook_status *webhook_next(const struct engine *engine, const char *tenant,
                                          const struct webhook_status *previous)
{
    const struct webhook *webhook =
        previous ? TAILQ_NEXT((const struct webhook *)previous, link) : TAILQ_FIRST(&engine->webhooks->all);
    while (webhook && tenant && !streq(webhook->status.record.tenant, tenant))
        webhook = TAILQ_NEXT(webhook, link);
    return webhook ? &webhook->status : NULL;
}

const struct webhook_status *webhook_find(const struct engine *engine, const char *tenant, const char *id)
{
    const struct webhook_status *webhook = NULL;
    while ((webhook = webhook_next(engine, tenant, webhook)) && !streq(webhook->record.id, id))
        continue;
    return webhook;
}

static struct webhook *webhook_new(struct engine *engine)
{
    struct webhook *webhook = xzalloc(sizeof(*webhook));
    webhook->engine = engine;
    webhook->timer = timer_new(courier_begin_round, webhook);
    TAILQ_INSERT_TAIL(&engine->webhooks->all, webhook, link);
    return webhook;
}

static void webhook_free(struct webhook *webhook)
{
    courier_dismiss(webhook);
    TAILQ_REMOVE(&webhook->engine->webhooks->all, webhook, link);
    timer_free(webhook->timer);
    free(webhook);
}

static void take_record(struct webhook *webhook, const struct webhook_record *record)
{
    courier_interrupt(webhook);
    webhook->status =
        (struct webhook_status){.record = *record, .backlog = record->enabled ? webhook->status.backlog : 0};
    webhook->rest_until = 0;
    courier_call(webhook);
}

struct job {
    struct engine *engine;
    struct webhook_change change;
    struct webhook_record result;
    struct error error;
    struct webhook_completion completion;
};

static void store_change(void *data)
{
    struct job *job = data;
    store_change_webhook(job->engine->store, &job->change, &job->result, &job->error);
}

static void on_stored(void *data)
{
    cleanup_free struct job *job = data;
    if (job->error.code != 0) {
        job->completion.run(job->completion.data, &job->error, NULL);
        return;
    }
    struct webhook *webhook =
        (struct webhook *)webhook_find(job->engine, job->result.tenant, job->result.id) ?: webhook_new(job->engine);
    if (job->change.verb == WEBHOOK_REMOVE)
        webhook_free(TAKE(webhook));
    else
        take_record(webhook, &job->result);
    job->completion.run(job->completion.data, NULL, webhook ? &webhook->status : NULL);
}

static void on_sealed(void *data, const char *sealed, const struct error *error)
{
    struct job *job = data;
    if (error) {
        job->error = *error;
        on_stored(job);
        return;
    }
    TEXT_COPY(job->change.record.sealed, sealed);
    workers_run(job->engine->crews[CREW_CLERK], store_change, on_stored, job);
}

int webhook_change(struct engine *engine, const struct webhook_change *change, const char *secret,
                   struct webhook_completion completion, struct error *err)
{
    const char *url = change->record.url;
    if (!isempty(url) && post_check_url(egress_settings(engine->egress), url, err) < 0) {
        struct error why = *err;
        return error_say(err, EINVAL, "the URL cannot be used: %s", why.message);
    }
    if (secret && (isempty(secret) || strlen(secret) > WEBHOOK_SECRET_MAX))
        return error_say(err, EINVAL, "the signing secret must have 1 to %d bytes", WEBHOOK_SECRET_MAX);

    struct job *job = xzalloc(sizeof(*job));
    *job = (struct job){.engine = engine, .change = *change, .completion = completion};
    struct webhook_record *record = &job->change.record;
    if (change->verb == WEBHOOK_ADD) {
        id_new(record->id);
        record->created_at = clock_wall();
    }
    if (secret)
        custody_seal(engine->secrets, record->tenant, record->id, secret, on_sealed, job);
    else
        on_sealed(job, "", NULL);
    return 0;
}

int webhooks_open(struct engine *engine, struct error *err)
{
    engine->webhooks = xzalloc(sizeof(*engine->webhooks));
    TAILQ_INIT(&engine->webhooks->all);
    cleanup_free struct webhook_record *records = NULL;
    size_t count = 0;
    int r = web_open(&engine->webhooks->web, err);
    if (r >= 0)
        r = store_list_webhooks(engine->store, &records, &count, err);
    for (size_t i = 0; r >= 0 && i < count; i++)
        take_record(webhook_new(engine), &records[i]);
    return r;
}

void webhooks_merge(struct engine *engine, const struct webhook_record *records, size_t count)
{
    cleanup_json json_t *unseen = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(unseen, records[i].id, json_integer((json_int_t)i));
    for (struct webhook *webhook = TAILQ_FIRST(&engine->webhooks->all), *next; webhook; webhook = next) {
        next = TAILQ_NEXT(webhook, link);
        const struct webhook_record *known = &webhook->status.record, *now;
        const json_t *position = json_object_get(unseen, known->id);
        if (!position) {
            webhook_free(webhook);
            continue;
        }
        now = &records[json_integer_value(position)];
        json_object_del(unseen, known->id);
        if (streq(known->name, now->name) && streq(known->url, now->url) && streq(known->sealed, now->sealed) &&
            known->kinds == now->kinds && known->enabled == now->enabled)
            courier_call(webhook); /* It may have inherited what another node owed. */
        else
            take_record(webhook, now);
    }
    for (size_t i = 0; i < count; i++)
        if (json_object_get(unseen, records[i].id))
            take_record(webhook_new(engine), &records[i]);
}

void webhooks_stir(struct engine *engine, const char *tenant, int64_t kind)
{
    struct webhook *webhook;
    TAILQ_FOREACH(webhook, &engine->webhooks->all, link) {
        const struct webhook_record *record = &webhook->status.record;
        if (!record->enabled || !(record->kinds & kind) || !streq(record->tenant, tenant))
            continue;
        webhook->status.backlog++;
        courier_call(webhook);
    }
}

void webhooks_stop(struct engine *engine)
{
    for (struct webhook *webhook = engine->webhooks ? TAILQ_FIRST(&engine->webhooks->all) : NULL; webhook;
         webhook = TAILQ_NEXT(webhook, link))
        courier_interrupt(webhook);
}

void webhooks_close(struct engine *engine)
{
    if (!engine->webhooks)
        return;
    for (struct webhook *webhook = TAILQ_FIRST(&engine->webhooks->all), *next; webhook; webhook = next) {
        next = TAILQ_NEXT(webhook, link);
        webhook_free(webhook);
    }
    web_close(engine->webhooks->web);
    free(TAKE(engine->webhooks));
}
