/* Secrets and their audit trails. Each kind of event is bounded by itself, so that a guest cannot push the record of
 * its uses out of a trail with refusals, nor that of changes with either. */
#include "engine/store/internal.h"

#define EVENTS_PER_KIND ((int64_t)1000)
#define DELETED_TRAILS_PER_TENANT ((int64_t)1000)

static void trim_trail(struct db *db, const struct secret_event *latest)
{
    db_run(db,
           "DELETE FROM secret_events WHERE secret = $1 AND kind = $2 AND id <= "
           "(SELECT id FROM secret_events WHERE secret = $1 AND kind = $2 ORDER BY id DESC LIMIT 1 OFFSET $3)",
           "ssi", latest->secret, latest->kind, EVENTS_PER_KIND);
}

static void save_events(struct db *db, const struct secret_event *events, size_t count)
{
    const struct secret_event *end = events + count;
    for (const struct secret_event *event = events; event < end; event++) {
        table_save(db, &secret_event_table, event);
        const struct secret_event *later = event + 1;
        while (later < end && !(streq(later->secret, event->secret) && streq(later->kind, event->kind)))
            later++;
        if (later == end)
            trim_trail(db, event);
    }
}

int store_list_secrets(struct store *store, struct secret_record **ret, size_t *ret_count, struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    *ret = table_load_all(db, &secret_table, db_query(db, table_select(&secret_table, "TRUE", &query), ""), ret_count);
    return db_commit(db, err);
}

int store_put_secret(struct store *store, const struct secret_record *secret, const struct secret_event *event,
                     struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_SECRETS, "");
    require_tenant(db, secret->tenant);
    if (secret->version > 1 && !db_any(db, db_query(db, "SELECT 1 FROM secrets WHERE id = $1", "s", secret->id)))
        db_fail(db, ENOENT, "there is no such secret");
    if (table_save(db, &secret_table, secret) == 0)
        db_fail(db, EAGAIN, "another request has just changed the secret: try again");
    save_events(db, event, 1);
    return db_commit(db, err);
}

int store_delete_secret(struct store *store, const struct secret_event *event, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_SECRETS, "");
    db_run(db, "DELETE FROM secrets WHERE id = $1", "s", event->secret);
    save_events(db, event, 1);
    db_run(db,
           "DELETE FROM secret_events WHERE secret = (SELECT secret FROM secret_events "
           "WHERE tenant = $1 AND kind = 'deleted' ORDER BY id DESC LIMIT 1 OFFSET $2)",
           "si", event->tenant, DELETED_TRAILS_PER_TENANT);
    return db_commit(db, err);
}

int store_add_secret_events(struct store *store, const struct secret_event *events, size_t count, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    save_events(db, events, count);
    return db_commit(db, err);
}

int store_list_secret_events(struct store *store, const char *tenant, const char *id, const char *name,
                             struct secret_event **ret, size_t *ret_count, struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql = table_select(&secret_event_table,
                                   "secret = COALESCE($1, (SELECT secret FROM secret_events WHERE tenant = $2 AND "
                                   "kind = 'deleted' AND name = $3 ORDER BY id DESC LIMIT 1)) AND tenant = $2",
                                   &query);
    struct db_rows *rows = db_query(db, sql, "sss", isempty(id) ? NULL : id, tenant, name);
    *ret = table_load_all(db, &secret_event_table, rows, ret_count);
    return db_commit(db, err);
}
