#include "common/clock.h"
#include "engine/cluster/cluster.h"
#include "engine/crash.h"
#include "engine/order/internal.h"

#define ENDED_KEPT 128
#define QUEUE_MAX 256
#define RETRY_INTERVAL SECONDS(1)
#define RESTARTS_MAX 3 /* An order that kills the server must not do so for ever. */

static void order_free(struct order *order)
{
    timer_free(order->retry);
    order_record_done(&order->record);
    free(order);
}

static struct order *order_new(struct engine *engine, const struct order_record *record)
{
    struct order *order = xzalloc(sizeof(*order));
    order->engine = engine;
    order->record = *record;
    TAILQ_INSERT_TAIL(&engine->orders.known, order, link);
    return order;
}

struct order *order_known(const struct engine *engine, const char *id)
{
    struct order *order;
    TAILQ_FOREACH_REVERSE(order, &engine->orders.known, order_list, link)
    if (streq(order->record.id, id))
        break;
    return order;
}

const char *order_id(const struct order *order)
{
    return order->record.id;
}

void order_begin(struct order *order)
{
    order->record.started_at = MAX(clock_wall(), order->record.created_at);
    order_announce(order->engine, &order->record);
}

/* Were the end of one that failed lost in a power cut, the next server could carry it out after all. */
static void store_end(void *data)
{
    struct order *order = data;
    crash_point("order", 1);
    order->error.code = 0;
    store_save_order(order->engine->store, &order->ending, !streq(order->ending.verb, "create"), &order->error);
}

static void retire(struct order *order)
{
    struct order_book *book = &order->engine->orders;
    timer_free(TAKE(order->retry));
    TAILQ_REMOVE(&book->known, order, link);
    TAILQ_INSERT_TAIL(&book->known, order, link);
    if (++book->ended <= ENDED_KEPT)
        return;
    struct order *oldest = TAILQ_FIRST(&book->known);
    while (oldest->record.finished_at == 0 || oldest->retry)
        oldest = TAILQ_NEXT(oldest, link);
    TAILQ_REMOVE(&book->known, oldest, link);
    book->ended--;
    order_free(oldest);
}

static void queue_end(void *data);

static void on_end_stored(void *data)
{
    struct order *order = data;
    if (!order->retry) {
        order_record_done(&order->record);
        order->record = order->ending;
        if (order->record.code != 0)
            audit_failed_order(order->engine, &order->record);
        order_announce(order->engine, &order->record);
    }
    if (order->error.code == 0) {
        retire(order);
        return;
    }
    if (!order->retry) {
        log_warn("sandbox %s: cannot store the end of an order yet: %s", order->record.sandbox, order->error.message);
        order->retry = timer_new(queue_end, order);
    }
    if (!order->engine->closing)
        timer_start(order->retry, RETRY_INTERVAL);
}

static void queue_end(void *data)
{
    struct order *order = data;
    workers_run(order->engine->crews[CREW_CLERK], store_end, on_end_stored, order);
}

void order_end(struct order *order, const struct error *error, json_t *result)
{
    const struct sandbox_record *sandbox = engine_find(order->engine, NULL, order->record.sandbox);
    struct order_record *ending = &order->ending;
    *ending = order->record;
    ending->arguments = NULL;
    ending->finished_at = MAX(clock_wall(), ending->started_at);
    ending->code = error ? error->code : 0;
    TEXT_COPY(ending->failure, error ? error->message : "");
    ending->result = result ?: json_object();
    json_object_set_new(ending->result, "state", json_string(state_name(sandbox ? sandbox->state : STATE_DELETED)));
    queue_end(order);
}

struct placing {
    struct engine *engine;
    struct order_record record, earlier;
    char key[DIGEST_SIZE], fingerprint[DIGEST_SIZE];
    struct error refusal, error;
    int result;
    order_callback *done;
    void *data;
};

static void store_placing(void *data)
{
    struct placing *placing = data;
    placing->result = store_place_order(placing->engine->store, &placing->record,
                                        &(struct idempotency){placing->key, placing->fingerprint}, &placing->refusal,
                                        &placing->earlier, &placing->error);
    crash_point("order", 0);
}

/* A sandbox can be deleted even when the database cannot be written. */
static bool goes_ahead(const struct placing *placing)
{
    return placing->result == 0 || (streq(placing->record.verb, "delete") && placing->refusal.code == 0 &&
                                    (placing->result == -ENOSPC || placing->result == -EIO));
}

static void on_placed(void *data)
{
    cleanup_free struct placing *placing = data;
    struct engine *engine = placing->engine;
    cluster_unpin(engine, placing->record.sandbox);
    struct order *order = order_known(engine, placing->result > 0 ? placing->earlier.id : placing->record.id);
    if (!order && goes_ahead(placing)) {
        order = order_new(engine, &placing->record);
        placing->record.arguments = NULL;
        order_announce(engine, &order->record);
        order_carry_out(order);
    }
    if (placing->result > 0 || goes_ahead(placing))
        placing->done(placing->data, order ? &order->record : &placing->earlier, NULL);
    else
        placing->done(placing->data, NULL, &placing->error);
    order_record_done(&placing->record);
    order_record_done(&placing->earlier);
}

static int take_place_in_line(const struct engine *engine, struct order_record *record, struct error *err)
{
    const struct sandbox_record *sandbox = engine_find(engine, record->tenant, record->sandbox);
    if (!sandbox || sandbox->state == STATE_DELETED)
        return error_say(err, ENOENT, "there is no such sandbox");
    size_t count = 0;
    const struct order *last = NULL;
    const struct operation *operation;
    TAILQ_FOREACH(operation, &sandbox_of(sandbox)->operations, link) {
        last = operation->order;
        count += last != NULL;
        if (last)
            record->created_at = MAX(record->created_at, last->record.created_at + 1); /* A new server sorts by it. */
    }
    if (last && streq(last->record.verb, "wake") && streq(record->verb, "wake"))
        TEXT_COPY(record->id, last->record.id);
    else if (count >= QUEUE_MAX && !streq(record->verb, "delete"))
        return error_say(err, EMFILE, "the sandbox has %d operations waiting", QUEUE_MAX);
    return 0;
}

/* The children are named beforehand, so that a second try can tell which of them exist. */
static json_t *complete_arguments(const struct order_request *request)
{
    json_t *arguments = request->arguments ? json_copy(request->arguments) : json_object();
    if (!streq(request->verb, "fork"))
        return arguments;
    json_t *children = json_array();
    for (json_int_t left = json_integer_value(json_object_get(arguments, "count")); left > 0; left--)
        json_array_append_new(children, json_string(id_new((char[ID_SIZE]){0})));
    json_object_set_new(arguments, "children", children);
    return arguments;
}

void order_place(struct engine *engine, const struct order_request *request, order_callback *done, void *data)
{
    struct placing *placing = xzalloc(sizeof(*placing));
    *placing = (struct placing){.engine = engine, .done = done, .data = data};
    TEXT_COPY(placing->key, request->idempotency.key);
    TEXT_COPY(placing->fingerprint, request->idempotency.fingerprint);

    struct order_record *record = &placing->record;
    id_new(record->id);
    TEXT_COPY(record->tenant, request->tenant);
    TEXT_COPY(record->node, engine->datadir.node);
    TEXT_COPY(record->verb, request->verb);
    record->arguments = complete_arguments(request);
    record->created_at = clock_wall();
    if (request->refusal)
        placing->refusal = *request->refusal;
    if (streq(request->verb, "create")) {
        id_new(record->sandbox);
    } else {
        TEXT_COPY(record->sandbox, request->sandbox);
        take_place_in_line(engine, record, &placing->refusal);
    }
    if (words_contain("create fork wake resume restore start", request->verb))
        drain_check(engine, &placing->refusal);
    if (engine->closing)
        error_format(&placing->refusal, ESHUTDOWN, false, "the server is stopping");
    cluster_pin(engine, record->sandbox);
    workers_run(engine->crews[CREW_CLERK], store_placing, on_placed, placing);
}

static bool is_first_in_line(const struct order *order)
{
    const struct order *other;
    TAILQ_FOREACH(other, &order->engine->orders.known, link)
        if (streq(other->record.sandbox, order->record.sandbox))
            break;
    return other == order;
}

static void resume(struct order *order)
{
    if (order->record.restarts <= RESTARTS_MAX) {
        order_carry_out(order);
        return;
    }
    order_begin(order);
    order_end(order, &(struct error){EIO, "the server stopped each time that it tried"}, NULL);
}

int orders_recover(struct engine *engine, struct error *err)
{
    cleanup_free struct order_record *records = NULL;
    size_t count = 0;
    int r = store_list_open_orders(engine->store, engine->datadir.node, &records, &count, err);
    for (size_t i = 0; i < count; i++) {
        struct order *order = order_new(engine, &records[i]);
        order->resumed = true;
        order->record.restarts += is_first_in_line(order);
        if (r >= 0)
            r = store_save_order(engine->store, &order->record, false, err);
    }
    for (struct order *order = TAILQ_FIRST(&engine->orders.known); r >= 0 && order; order = TAILQ_NEXT(order, link))
        resume(order);
    return r;
}

/* An order is for the sandbox as its client knew it, which was running. */
static void wake_before(const struct order *order)
{
    const struct sandbox *sandbox = sandbox_of(engine_find(order->engine, NULL, order->record.sandbox));
    if (sandbox && sandbox->record.time_left > 0 && TAILQ_EMPTY(&sandbox->operations) &&
        !streq(order->record.verb, "delete"))
        engine_wake(&sandbox->record, WAKE_ANY, 0, (struct completion){0});
}

void orders_adopt(struct engine *engine, struct order_record *records, size_t count)
{
    for (struct order_record *record = records; record < records + count; record++) {
        if (order_known(engine, record->id))
            continue;
        struct order *order = order_new(engine, record);
        record->arguments = record->result = NULL;
        order->resumed = true;
        wake_before(order);
        resume(order);
    }
}

bool orders_are_open(const struct engine *engine, const char *sandbox)
{
    const struct order *order;
    TAILQ_FOREACH(order, &engine->orders.known, link)
        if ((order->record.finished_at == 0 || order->retry) && streq(order->record.sandbox, sandbox))
            return true;
    return false;
}

void orders_close(struct engine *engine)
{
    for (struct order *order = TAILQ_FIRST(&engine->orders.known), *next; order; order = next) {
        next = TAILQ_NEXT(order, link);
        if (order->retry)
            store_end(order);
        order_free(order);
    }
    while (!TAILQ_EMPTY(&engine->orders.watches))
        order_watch_cancel(TAILQ_FIRST(&engine->orders.watches));
}
