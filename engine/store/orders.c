#include "common/clock.h"
#include "engine/store/internal.h"

#define HISTORY_MAX "500"

/* Returns whether the key was used before. */
static bool find_earlier(struct db *db, const char *tenant, const struct idempotency *idempotency,
                         struct order_record *ret)
{
    char id[ID_SIZE] = "";
    db_lock(db, tenant, idempotency->key, false);
    struct db_rows *rows = db_query(db, "SELECT order_id, fingerprint FROM order_keys WHERE tenant = $1 AND key = $2",
                                    "ss", tenant, idempotency->key);
    while (db_next(db, rows)) {
        TEXT_COPY(id, db_text(rows, 0));
        if (!streq(db_text(rows, 1), idempotency->fingerprint))
            db_fail(db, EEXIST, "this idempotency key was used for a different request");
    }
    if (isempty(id))
        return false;
    static char *query;
    for (rows = db_query(db, table_select(&order_table, "id = $1", &query), "s", id); db_next(db, rows);)
        table_load(db, &order_table, rows, ret);
    return true;
}

int store_place_order(struct store *store, const struct order_record *order, const struct idempotency *idempotency,
                      const struct error *refusal, struct order_record *ret_earlier, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    bool repeated = find_earlier(db, order->tenant, idempotency, ret_earlier);
    if (!repeated && refusal->code != 0)
        db_fail(db, refusal->code, refusal->message);
    if (!repeated) {
        if (!db_any(db, db_query(db, "SELECT 1 FROM orders WHERE id = $1", "s", order->id)))
            table_save(db, &order_table, order);
        db_run(db,
               "INSERT INTO order_keys (tenant, key, fingerprint, order_id, created_at) VALUES ($1, $2, $3, $4, $5)",
               "ssssi", order->tenant, idempotency->key, idempotency->fingerprint, order->id, clock_wall());
    }
    int r = db_commit(db, err);
    return r < 0 ? r : repeated;
}

int store_save_order(struct store *store, const struct order_record *order, bool synced, struct error *err)
{
    struct db *db = db_begin(store->database, synced ? DB_SYNCED : DB_PLAIN);
    table_save(db, &order_table, order);
    return db_commit(db, err);
}

int store_list_open_orders(struct store *store, const char *node, struct order_record **ret, size_t *ret_count,
                           struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(
        db, table_select(&order_table, "finished_at = 0 AND node = $1 ORDER BY created_at, id", &query), "s", node);
    *ret = table_load_all(db, &order_table, rows, ret_count);
    return db_commit(db, err);
}

static struct order_record order_of_operation(struct db_rows *rows, const char *tenant)
{
    struct order_record order = {
        .created_at = db_int(rows, 3),
        .started_at = db_int(rows, 3),
        .finished_at = db_int(rows, 4),
        .code = isempty(db_text(rows, 5)) ? 0 : EIO,
    };
    TEXT_COPY(order.id, db_text(rows, 0));
    TEXT_COPY(order.tenant, tenant);
    TEXT_COPY(order.sandbox, db_text(rows, 1));
    TEXT_COPY(order.verb, db_text(rows, 2));
    TEXT_COPY(order.failure, db_text(rows, 5));
    return order;
}

int store_list_orders(struct store *store, const char *tenant, const char *id, const char *sandbox,
                      struct order_record **ret, size_t *ret_count, struct error *err)
{
#define WANTED "(id = $1 OR sandbox = $2) AND tenant = $3"
#define LATEST " ORDER BY created_at DESC LIMIT " HISTORY_MAX
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(db, table_select(&order_table, WANTED LATEST, &query), "sss", id, sandbox, tenant);
    *ret = table_load_all(db, &order_table, rows, ret_count);

    rows = db_query(db,
                    "SELECT id, sandbox, kind, created_at, finished_at, failure FROM operations WHERE " WANTED
                    " AND ordered = 0 AND kind NOT IN ('update', 'snapshot')" LATEST,
                    "sss", id, sandbox, tenant);
    for (; db_next(db, rows); ++*ret_count) {
        *ret = xrealloc(*ret, (*ret_count + 1) * sizeof(**ret));
        (*ret)[*ret_count] = order_of_operation(rows, tenant);
    }
    return db_commit(db, err);
}

int store_prune_orders(struct store *store, int64_t before, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db, "DELETE FROM orders WHERE finished_at > 0 AND finished_at < $1", "i", before);
    return db_commit(db, err);
}
