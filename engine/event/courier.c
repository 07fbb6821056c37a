/* A webhook has one round at a time, on a worker: it reads what is due first, posts it, and stores the outcome. So a
 * slow receiver holds one thread, and a healthy one gets its events in order.
 *
 * There are two back-offs. An event that fails waits longer each time, and lets later ones pass. A webhook that keeps
 * failing rests between attempts, so that a long backlog does not hammer a receiver that is down. */
#include "common/clock.h"
#include "engine/event/internal.h"
#include "engine/metrics/metric.h"
#include "engine/secret/custody.h"
#include "engine/secret/wipe.h"
#include "engine/store/events.h"

#define BACKLOG_MAX 10000
#define RETRY_FIRST SECONDS(1)
#define RETRY_MAX SECONDS(3600)
#define RETRY_FOR SECONDS(24 * 3600)
#define REST_FIRST 250
#define REST_MAX SECONDS(30)

struct round {
    struct webhook *webhook; /* NULL once that is gone. Not for the worker, nor is the next. */
    bool called;
    atomic_bool cancelled;

    const struct engine *engine;
    struct webhook_record record;
    char *secret;    /* NULL if it cannot be decrypted. */
    json_t *network; /* The operator's settings as they were at the start. */

    struct backlog backlog;
    bool attempted;
    struct error failure, store_error;
};

static int64_t doubled(int64_t first, int64_t times, int64_t max)
{
    return MIN(first << MIN(times, 20), max);
}

static int attempt(struct round *round, struct error *err)
{
    if (!round->secret)
        return error_say(err, ENOKEY, "the server's key does not decrypt its signing secret: set that again");
    CLEANUP(settings_free) struct settings *settings = NULL;
    int r = settings_parse(round->network, &settings, err);
    if (r < 0)
        return r;
    cleanup_buf struct buf body = {0};
    cleanup_strv char **headers =
        round->engine->options.events.compose(round->record.id, round->secret, &round->backlog.next.event, &body);
    struct post post = {settings, round->record.url, headers, &body, &round->cancelled};
    return post_send(round->engine->webhooks->web, &post, err);
}

static void work(void *data)
{
    struct round *round = data;
    struct store *store = round->engine->store;
    struct backlog *backlog = &round->backlog;
    const struct delivery *next = &backlog->next;
    if (round->cancelled ||
        store_read_backlog(store, round->record.id, BACKLOG_MAX, backlog, &round->store_error) < 0 ||
        backlog->size == 0 || next->due_at > clock_wall())
        return;
    struct error err;
    int r = attempt(round, &err);
    if (r == -ECANCELED)
        return;
    round->attempted = true;
    if (r < 0)
        round->failure = err;

    bool again = r < 0 && clock_wall() < id_time(next->event.id) + RETRY_FOR;
    int64_t due_at = again ? clock_wall() + doubled(RETRY_FIRST, next->attempts, RETRY_MAX) : 0;
    if (store_settle_delivery(store, round->record.id, next->event.id, due_at, &round->store_error) < 0)
        return;
    backlog->size -= !again;
    backlog->dropped += r < 0 && !again;
}

static void note_attempt(struct webhook *webhook, const struct error *failure)
{
    struct webhook_status *status = &webhook->status;
    if (failure->code == 0) {
        status->failures = 0;
        return;
    }
    if (status->failures == 0)
        log_info("webhook %s of tenant '%s' fails: %s", id_format_uuid(status->record.id, (char[UUID_SIZE]){0}),
                 engine_tenant_name(webhook->engine, status->record.tenant), failure->message);
    webhook->rest_until = clock_monotonic() + doubled(REST_FIRST, status->failures++, REST_MAX);
    status->failure = *failure;
    status->failed_at = clock_wall();
}

static void conclude(struct webhook *webhook, const struct round *round)
{
    const struct backlog *backlog = &round->backlog;
    if (round->store_error.code != 0) {
        log_warn("cannot keep track of a webhook's events: %s", round->store_error.message);
        webhook->rest_until = clock_monotonic() + REST_MAX;
    } else if (!round->cancelled) {
        webhook->status.backlog = backlog->size;
        if (round->attempted)
            note_attempt(webhook, &round->failure);
    }
    if (round->called || round->store_error.code != 0 || (round->attempted && backlog->size > 0))
        courier_call(webhook);
    else if (backlog->size > 0)
        timer_start(webhook->timer, MAX(backlog->next.due_at - clock_wall(), 0));
}

static void on_worked(void *data)
{
    cleanup_free struct round *round = data;
    int code = round->failure.code;
    if (round->attempted)
        metric_add(METRIC_WEBHOOK_ATTEMPTS, 1, code == 0 ? "delivered" : code == EPERM ? "blocked" : "failed");
    if (round->store_error.code == 0)
        metric_add(METRIC_WEBHOOK_DROPS, round->backlog.dropped);
    if (round->webhook) {
        round->webhook->round = NULL;
        conclude(round->webhook, round);
    }
    json_decref(round->backlog.next.event.metadata);
    json_decref(round->network);
    wipe_text(round->secret);
}

void courier_begin_round(void *data)
{
    struct webhook *webhook = data;
    const struct engine *engine = webhook->engine;
    const struct webhook_record *record = &webhook->status.record;
    if (engine->closing || !record->enabled)
        return;
    struct round *round = webhook->round = xzalloc(sizeof(*round));
    *round = (struct round){
        .webhook = webhook,
        .engine = engine,
        .record = *record,
        .secret = custody_open(engine->secrets, record->tenant, record->id, record->sealed),
        .network = json_incref(egress_settings(engine->egress)->source),
    };
    workers_run(engine->crews[CREW_COURIERS], work, on_worked, round);
}

void courier_call(struct webhook *webhook)
{
    if (webhook->round)
        webhook->round->called = true;
    else
        timer_start(webhook->timer, clock_left(webhook->rest_until));
}

void courier_interrupt(struct webhook *webhook)
{
    if (webhook->round)
        webhook->round->cancelled = true;
}

void courier_dismiss(struct webhook *webhook)
{
    courier_interrupt(webhook);
    if (webhook->round)
        webhook->round->webhook = NULL;
}
