#include "engine/store/copy.h"

#include "engine/store/internal.h"
#include "engine/store/migrations.h"

int64_t store_own_version(void)
{
    return (int64_t)strv_length((char *const *)migrations);
}

int64_t store_peek_version(const char *path)
{
    return sqlite_peek(path, "SELECT MAX(version) FROM schema_versions");
}

int store_copy(struct store *store, const char *path, struct error *err)
{
    return sqlite_copy(store->database, path, err);
}

int store_replace_contents(struct store *store, const struct store_contents *contents, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    /* The sandboxes that stay keep their rows, on which their operations and idempotency keys hang. */
    db_run(db, "UPDATE sandboxes SET state = 'deleted'", "");
    for (size_t i = 0; i < contents->sandbox_count; i++)
        table_save(db, &sandbox_table, &contents->sandboxes[i]);
    db_run_script(db, "DELETE FROM sandboxes WHERE state = 'deleted';"
                      "DELETE FROM order_keys WHERE order_id IN (SELECT id FROM orders WHERE finished_at = 0);"
                      "DELETE FROM orders WHERE finished_at = 0; DELETE FROM snapshots; DELETE FROM volumes");
    for (size_t i = 0; i < contents->snapshot_count; i++)
        table_save(db, &snapshot_table, &contents->snapshots[i]);
    for (size_t i = 0; i < contents->volume_count; i++)
        table_save(db, &volume_table, &contents->volumes[i]);
    return db_commit(db, err);
}

int store_give_to_node(struct store *store, const char *node, struct error *err)
{
    static const char *const updates[] = {
        "UPDATE sandboxes SET node = $1", "UPDATE snapshots SET node = $1", "UPDATE volumes SET node = $1",
        "UPDATE orders SET node = $1",    "UPDATE builds SET node = $1",
    };
    struct db *db = db_begin(store->database, DB_SYNCED);
    for (size_t i = 0; i < ARRAY_SIZE(updates); i++)
        db_run(db, updates[i], "s", node);
    return db_commit(db, err);
}
