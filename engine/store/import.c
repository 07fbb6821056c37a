/* Both stores have run the same migrations, so SQLite's own catalogue says what there is to copy. */
#include "engine/store/import.h"

#include "common/buf.h"
#include "engine/store/internal.h"

#define BATCH_BYTES ((size_t)MIB(1))

/* In the order of their making, so each comes after those that it refers to. */
static char **list_tables(struct db *host)
{
    return db_texts(host, db_query(host,
                                   "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'schema_versions' "
                                   "AND name NOT LIKE 'sqlite%' ORDER BY rowid",
                                   ""));
}

/* A failure on either side is that of both. */
static int commit_both(struct db *db, struct db *host, struct error *err)
{
    if (db_commit(host, err) < 0)
        db_fail(db, err->code, err->message);
    return db_commit(db, err);
}

static void require_empty(struct db *db, const char *sql)
{
    if (db_any(db, db_query(db, sql, "")))
        db_fail(db, EEXIST, "the cluster's database is not empty: import into a new one, before any node has used it");
}

int store_begin_import(struct store *store, struct store *host, const char *node, struct error *err)
{
    struct db *from = db_begin(host->database, DB_PLAIN), *db = db_begin(store->database, DB_SYNCED);
    cleanup_strv char **tables = list_tables(from);
    cleanup_buf struct buf wipe = {0};
    buf_puts(&wipe, "TRUNCATE nodes, changes, settings, homes, images, volume_backups");
    for (char **table = tables; *table; table++)
        buf_printf(&wipe, ", %s", *table);
    db_lock(db, IMPORT_SETTING, "", false);
    if (db_any(db, db_query(db, "SELECT 1 FROM settings WHERE name = $1 AND value = $2", "ss", IMPORT_SETTING, node)))
        db_run_script(db, buf_string(&wipe));
    require_empty(db, "SELECT 1 FROM settings UNION ALL SELECT 1 FROM nodes UNION ALL SELECT 1 FROM tenants LIMIT 1");
    db_run(db, "INSERT INTO settings VALUES ($1, $2)", "ss", IMPORT_SETTING, node);
    return commit_both(db, from, err);
}

/* A database knows a statement by the address of its text. */
static const char *keep(char *sql)
{
    static char **kept;
    strv_push(&kept, sql);
    return sql;
}

static void send_batch(struct db *db, const char *insert, struct buf *batch)
{
    if (batch->size == 0)
        return;
    buf_puts(batch, "]");
    db_run(db, insert, "s", buf_string(batch));
    buf_clear(batch);
}

/* Rows travel as JSON, thousands in a round trip. */
static void copy_table(struct db *db, struct db *from, const char *table)
{
    cleanup_strv char **columns = db_texts(from, db_query(from, "SELECT name FROM pragma_table_info($1)", "s", table));
    cleanup_buf struct buf names = {0}, pairs = {0}, batch = {0};
    for (char **column = columns; *column; column++) {
        buf_printf(&names, "%s%s", column > columns ? ", " : "", *column);
        buf_printf(&pairs, "%s'%s', %s", column > columns ? ", " : "", *column, *column);
    }
    const char *select = keep(xasprintf("SELECT json_object(%s) FROM %s", buf_string(&pairs), table));
    const char *insert =
        keep(xasprintf("INSERT INTO %s (%s) SELECT %s FROM json_populate_recordset(NULL::%s, $1::json)", table,
                       buf_string(&names), buf_string(&names), table));
    for (struct db_rows *rows = db_query(from, select, ""); db_next(from, rows);) {
        buf_printf(&batch, "%c%s", batch.size > 0 ? ',' : '[', db_text(rows, 0));
        if (batch.size >= BATCH_BYTES)
            send_batch(db, insert, &batch);
    }
    send_batch(db, insert, &batch);
}

/* Nodes read only the parts that have a change. */
static void announce(const struct store *store, struct db *db)
{
    cleanup_strv char **tenants = db_texts(db, db_query(db, "SELECT id FROM tenants WHERE deleted_at = 0", ""));
    for (enum shared_part part = 0; part < SHARED_PARTS; part++)
        if (part != SHARED_TEMPLATES)
            note_change(store, db, part, "");
    for (char **tenant = tenants; *tenant; tenant++)
        note_change(store, db, SHARED_TEMPLATES, *tenant);
}

int store_import(struct store *store, struct store *host, const struct node_record *node, struct error *err)
{
    struct db *from = db_begin(host->database, DB_PLAIN), *db = db_begin(store->database, DB_SYNCED);
    cleanup_strv char **tables = list_tables(from);
    require_empty(db, "SELECT 1 FROM nodes UNION ALL SELECT 1 FROM tenants LIMIT 1");
    for (char **table = tables; *table; table++)
        copy_table(db, from, *table);
    table_save(db, &node_table, node);
    db_run(db, "UPDATE deliveries SET node = $1", "s", node->id);
    db_run(db, "INSERT INTO homes SELECT tenant, $1 FROM volumes UNION SELECT tenant, $1 FROM builds", "s", node->id);
    /* One host deletes even while its database cannot be written, and sees that at its next start. A node would not. */
    db_run(db,
           "UPDATE sandboxes SET state = 'deleting' WHERE state NOT IN ('creating', 'deleted') AND NOT EXISTS "
           "(SELECT 1 FROM snapshots WHERE id = sandboxes.snapshot)",
           "");
    announce(store, db);
    return commit_both(db, from, err);
}

int store_finish_import(struct store *store, const char *node, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    int ended = db_run(db, "DELETE FROM settings WHERE name = $1 AND value = $2", "ss", IMPORT_SETTING, node);
    int r = db_commit(db, err);
    return r < 0 ? r : ended;
}
