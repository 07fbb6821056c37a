#include "engine/store/events.h"

#include <inttypes.h>

#include "common/clock.h"
#include "engine/store/internal.h"

#define OWE                                                            \
    "INSERT INTO deliveries (webhook, event, attempts, due_at, node) " \
    "SELECT id, $1, 0, $2, $3 FROM webhooks WHERE tenant = $4 AND enabled = 1 AND (kinds & $5) <> 0"

/* The 12 bits after a UUIDv7's version count the events of one millisecond. */
void add_event(struct store *store, struct db *db, const struct lifecycle_event *event)
{
    struct lifecycle_event added = *event;
    uint64_t last = store->event_serial, serial;
    do
        serial = MAX(last + 1, (uint64_t)clock_wall() << 12);
    while (!atomic_compare_exchange_weak(&store->event_serial, &last, serial));
    snprintf(added.id, sizeof(added.id), "%012" PRIx64 "7%03" PRIx64 "%.16s", (serial >> 12) & 0xffffffffffff,
             serial & 0xfff, id_new((char[ID_SIZE]){0}) + 16);
    table_save(db, &lifecycle_table, &added);
    /* The lock skips a webhook that is being removed, whose foreign key would fail the operation. */
    db_run(db, store->shared ? OWE " FOR KEY SHARE" : OWE, "sissi", added.id, id_time(added.id), store->node,
           added.tenant, added.kind);
}

/* The page is found in an index alone. Every argument appears in each, so that one list of them serves all. */
#define PAGE(whose, order)                                                                                       \
    "id IN (SELECT id FROM lifecycle_events WHERE " whose " AND (kind & $3) <> 0 ORDER BY id" order " LIMIT $4 " \
    "OFFSET $5) ORDER BY id" order
#define OF_TENANT "tenant = $1 AND $2 = ''"
#define OF_SANDBOX "tenant = $1 AND sandbox = $2"

int store_list_events(struct store *store, const struct history_query *query, struct lifecycle_event **ret,
                      size_t *ret_count, struct error *err)
{
    static const char *const conditions[] = {PAGE(OF_TENANT, " DESC"), PAGE(OF_TENANT, ""), PAGE(OF_SANDBOX, " DESC"),
                                             PAGE(OF_SANDBOX, "")};
    static char *queries[ARRAY_SIZE(conditions)];
    size_t which = 2U * !isempty(query->sandbox) + query->oldest_first;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(db, table_select(&lifecycle_table, conditions[which], &queries[which]), "ssiii",
                                    query->tenant, query->sandbox, query->kinds, query->limit, query->offset);
    *ret = table_load_all(db, &lifecycle_table, rows, ret_count);
    return db_commit(db, err);
}

int store_prune_events(struct store *store, const char *before, int64_t keep, int64_t limit, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    int64_t dropped =
        db_run(db, "DELETE FROM lifecycle_events WHERE id IN (SELECT id FROM lifecycle_events WHERE id < $1 LIMIT $2)",
               "si", before, limit);
    cleanup_strv char **tenants = db_texts(db, db_query(db, "SELECT id FROM tenants", ""));
    for (char **tenant = tenants; *tenant && dropped < limit; tenant++)
        dropped += db_run(db,
                          "DELETE FROM lifecycle_events WHERE id IN (SELECT id FROM lifecycle_events "
                          "WHERE tenant = $1 ORDER BY id DESC LIMIT $2 OFFSET $3)",
                          "sii", *tenant, limit - dropped, keep);
    int r = db_commit(db, err);
    return r < 0 ? r : (int)dropped;
}

int store_list_webhooks(struct store *store, struct webhook_record **ret, size_t *ret_count, struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(db, table_select(&webhook_table, "TRUE ORDER BY created_at, id", &query), "");
    *ret = table_load_all(db, &webhook_table, rows, ret_count);
    return db_commit(db, err);
}

static void check_room(struct db *db, const char *tenant)
{
    struct error why;
    error_format(&why, EDQUOT, false, "a tenant can have %d webhooks", WEBHOOKS_MAX);
    require_tenant(db, tenant);
    if (db_number(db, db_query(db, "SELECT COUNT(*) FROM webhooks WHERE tenant = $1", "s", tenant)) >= WEBHOOKS_MAX)
        db_fail(db, why.code, why.message);
}

static void load_changed(struct db *db, const struct webhook_change *change, struct webhook_record *ret)
{
    static char *query;
    const struct webhook_record *new = &change->record;
    *ret = (struct webhook_record){0};
    for (struct db_rows *rows = db_query(db, table_select(&webhook_table, "id = $1", &query), "s", new->id);
         db_next(db, rows);)
        table_load(db, &webhook_table, rows, ret);
    if (isempty(ret->id))
        db_fail(db, ENOENT, "the webhook has been deleted");
    if (!isempty(new->name))
        TEXT_COPY(ret->name, new->name);
    if (!isempty(new->url))
        TEXT_COPY(ret->url, new->url);
    if (!isempty(new->sealed))
        TEXT_COPY(ret->sealed, new->sealed);
    ret->kinds = new->kinds ?: ret->kinds;
    ret->enabled = change->sets_enabled ? new->enabled : ret->enabled;
}

int store_change_webhook(struct store *store, const struct webhook_change *change, struct webhook_record *ret,
                         struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_WEBHOOKS, "");
    *ret = change->record;
    if (store->shared) /* No delivery may be added from here on. */
        db_run(db, "SELECT 1 FROM webhooks WHERE id = $1 FOR UPDATE", "s", ret->id);
    if (change->verb == WEBHOOK_ADD)
        check_room(db, ret->tenant);
    else
        load_changed(db, change, ret);

    if (change->verb == WEBHOOK_REMOVE || !ret->enabled)
        db_run(db, "DELETE FROM deliveries WHERE webhook = $1", "s", ret->id);
    else
        db_run(db, "UPDATE deliveries SET due_at = 1 WHERE webhook = $1", "s", ret->id);
    if (change->verb == WEBHOOK_REMOVE)
        db_run(db, "DELETE FROM webhooks WHERE id = $1", "s", ret->id);
    else
        table_save(db, &webhook_table, ret);
    return db_commit(db, err);
}

static int forget_delivery(struct db *db, const char *webhook, const char *event)
{
    return db_run(db, "DELETE FROM deliveries WHERE webhook = $1 AND event = $2", "ss", webhook, event);
}

/* Returns false if the event has been pruned. */
static bool load_next(struct db *db, const char *webhook, const char *node, struct delivery *ret)
{
    static char *query;
    struct db_rows *rows = db_query(db,
                                    "SELECT event, attempts, due_at FROM deliveries WHERE webhook = $1 AND node = $2 "
                                    "ORDER BY due_at, event LIMIT 1",
                                    "ss", webhook, node);
    while (db_next(db, rows)) {
        *ret = (struct delivery){.attempts = db_int(rows, 1), .due_at = db_int(rows, 2)};
        TEXT_COPY(ret->event.id, db_text(rows, 0));
    }
    rows = db_query(db, table_select(&lifecycle_table, "id = $1", &query), "s", ret->event.id);
    while (db_next(db, rows))
        table_load(db, &lifecycle_table, rows, &ret->event);
    return ret->event.kind != 0;
}

int store_read_backlog(struct store *store, const char *webhook, int64_t max, struct backlog *ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    int64_t owed = db_number(db, db_query(db, "SELECT COUNT(*) FROM deliveries WHERE webhook = $1 AND node = $2", "ss",
                                          webhook, store->node));
    *ret = (struct backlog){.size = owed};
    if (owed > max)
        ret->size -= db_run(db,
                            "DELETE FROM deliveries WHERE webhook = $1 AND event IN "
                            "(SELECT event FROM deliveries WHERE webhook = $1 AND node = $2 ORDER BY event LIMIT $3)",
                            "ssi", webhook, store->node, owed - max);
    for (; ret->size > 0 && !load_next(db, webhook, store->node, &ret->next); ret->size--)
        forget_delivery(db, webhook, ret->next.event.id);
    ret->dropped = owed - ret->size;
    return db_commit(db, err);
}

int store_settle_delivery(struct store *store, const char *webhook, const char *event, int64_t due_at,
                          struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    if (due_at == 0)
        forget_delivery(db, webhook, event);
    else
        db_run(db, "UPDATE deliveries SET attempts = attempts + 1, due_at = $1 WHERE webhook = $2 AND event = $3",
               "iss", due_at, webhook, event);
    return db_commit(db, err);
}
