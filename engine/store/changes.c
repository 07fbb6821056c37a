#include "common/buf.h"
#include "engine/store/internal.h"

/* A crash of the database can lose a beat's change after nodes have seen it. Were its version given out again, they
 * would miss that change, so versions keep up with the clock. */
void note_change(const struct store *store, struct db *db, enum shared_part part, const char *tenant)
{
    if (!store->shared)
        return;
    db_lock(db, "changes", "", false);
    db_run(db,
           "INSERT INTO changes VALUES ($1, $2, (SELECT GREATEST(MAX(version) + 1, " DATABASE_TIME ") FROM changes)) "
           "ON CONFLICT (part, tenant) DO UPDATE SET version = excluded.version",
           "is", (int64_t)part, tenant);
}

int store_list_changes(struct store *store, int64_t after, struct shared_change **ret, size_t *ret_count,
                       struct error *err)
{
    struct buf changes = {0};
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows =
        db_query(db, "SELECT part, tenant, version FROM changes WHERE version > $1 ORDER BY part", "i", after);
    for (*ret_count = 0; db_next(db, rows); ++*ret_count) {
        struct shared_change change = {.part = (enum shared_part)db_int(rows, 0), .version = db_int(rows, 2)};
        TEXT_COPY(change.tenant, db_text(rows, 1));
        buf_append(&changes, &change, sizeof(change));
    }
    *ret = (void *)changes.memory;
    return db_commit(db, err);
}

int store_list_releases(struct store *store, const char *tenant, struct stored_snapshot **ret, size_t *ret_count,
                        json_t *entries, struct error *err)
{
    static char *query;
    const char *condition =
        "tenant = $1 AND (kind = 'template' OR (node = $2 AND template_id <> '')) ORDER BY created_at, id";
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(db, table_select(&snapshot_table, condition, &query), "ss", tenant, store->node);
    *ret = table_load_all(db, &snapshot_table, rows, ret_count);
    load_entries(db,
                 db_query(db, "SELECT tenant, name, description, created_at FROM template_entries WHERE tenant = $1",
                          "s", tenant),
                 entries);
    return db_commit(db, err);
}
