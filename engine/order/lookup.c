#include "common/clock.h"
#include "engine/order/internal.h"

/* Gives an operation that is part of no order a result. Returns false if it changes no state, and so is not shown. */
static bool dress_as_order(struct order_record *record)
{
    static const struct {
        const char *kinds;
        enum sandbox_state state;
    } ends[] = {
        {"create resume restore start", STATE_RUNNING},
        {"pause", STATE_PAUSED},
        {"suspend", STATE_SUSPENDED},
        {"stop", STATE_STOPPED},
        {"delete", STATE_DELETED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
        if (!words_contain(ends[i].kinds, record->verb))
            continue;
        if (record->finished_at != 0 && record->code == 0)
            record->result = json_pack("{s:s}", "state", state_name(ends[i].state));
        return true;
    }
    return false;
}

void order_announce(struct engine *engine, const struct order_record *record)
{
    for (struct order_watch *watch = TAILQ_FIRST(&engine->orders.watches), *next; watch; watch = next) {
        next = TAILQ_NEXT(watch, link);
        if (streq(watch->sandbox, record->sandbox))
            watch->on_change(watch->data, record);
    }
}

void orders_note_operation(const struct operation *operation, bool ended)
{
    if (operation->order || TAILQ_EMPTY(&operation->engine->orders.watches))
        return;
    struct order_record record = {
        .created_at = operation->began_at,
        .started_at = operation->began_at,
        .finished_at = ended ? clock_wall() : 0,
        .code = ended && operation->error.code != 0 ? EIO : 0,
    };
    TEXT_COPY(record.id, operation->stored.id);
    TEXT_COPY(record.sandbox, operation->record.id);
    TEXT_COPY(record.verb, operation->type->name);
    TEXT_COPY(record.failure, record.code != 0 ? operation->error.message : "");
    if (dress_as_order(&record))
        order_announce(operation->engine, &record);
    order_record_done(&record);
}

void order_watch(struct engine *engine, struct order_watch *watch)
{
    watch->engine = engine;
    TAILQ_INSERT_HEAD(&engine->orders.watches, watch, link);
}

void order_watch_cancel(struct order_watch *watch)
{
    if (watch->engine)
        TAILQ_REMOVE(&watch->engine->orders.watches, watch, link);
    watch->engine = NULL;
}

const char *order_under_way(const struct sandbox_record *sandbox)
{
    const struct operation *first = TAILQ_FIRST(&sandbox_of(sandbox)->operations);
    return first && first->order && first->order->record.started_at != 0 ? first->order->record.verb : NULL;
}

struct search {
    struct engine *engine;
    char tenant[ID_SIZE], id[ID_SIZE], sandbox[ID_SIZE];
    struct order_record *found;
    size_t count;
    struct error error;
    order_callback *on_one;
    order_list_callback *on_list;
    void *data;
};

static void search_work(void *data)
{
    struct search *search = data;
    store_list_orders(search->engine->store, search->tenant, search->id, search->sandbox, &search->found,
                      &search->count, &search->error);
}

static int by_age(const void *a, const void *b)
{
    const struct order_record *x = a, *y = b;
    return x->created_at != y->created_at ? (x->created_at < y->created_at ? -1 : 1) : strcmp(x->id, y->id);
}

static void on_searched(void *data)
{
    cleanup_free struct search *search = data;
    size_t kept = 0;
    for (size_t i = 0; i < search->count; i++) {
        struct order_record *record = &search->found[i];
        const struct order *order = order_known(search->engine, record->id);
        if (order && record->finished_at == 0)
            record->started_at = order->record.started_at; /* That alone is not stored. */
        if (!isempty(record->node) || dress_as_order(record))
            search->found[kept++] = *record;
    }
    if (kept > 1)
        qsort(search->found, kept, sizeof(*search->found), by_age);

    const struct error *error = search->error.code != 0 ? &search->error : NULL;
    if (search->on_list)
        search->on_list(search->data, search->found, kept, error);
    else if (error || kept == 0)
        search->on_one(search->data, NULL, error ?: &(struct error){ENOENT, "there is no such operation"});
    else
        search->on_one(search->data, search->found, NULL);
    for (size_t i = 0; i < kept; i++)
        order_record_done(&search->found[i]);
    free(search->found);
}

static void search_for(struct search wanted, const char *tenant, const char *id, const char *sandbox)
{
    struct search *search = xzalloc(sizeof(*search));
    *search = wanted;
    TEXT_COPY(search->tenant, tenant);
    TEXT_COPY(search->id, id);
    TEXT_COPY(search->sandbox, sandbox);
    workers_run(search->engine->crews[CREW_CLERK], search_work, on_searched, search);
}

void order_find(struct engine *engine, const char *tenant, const char *id, order_callback *done, void *data)
{
    const struct order *order = order_known(engine, id);
    if (order && streq(order->record.tenant, tenant))
        done(data, &order->record, NULL);
    else
        search_for((struct search){.engine = engine, .on_one = done, .data = data}, tenant, id, "");
}

void order_history(struct engine *engine, const char *tenant, const char *sandbox, order_list_callback *done,
                   void *data)
{
    search_for((struct search){.engine = engine, .on_list = done, .data = data}, tenant, "", sandbox);
}
