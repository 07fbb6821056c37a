#include "engine/store/volumes.h"

#include "engine/store/internal.h"

int store_list_volumes(struct store *store, const char *node, struct volume_record **ret, size_t *ret_count,
                       struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql = table_select(&volume_table, "node = $1 ORDER BY created_at, id", &query);
    *ret = table_load_all(db, &volume_table, db_query(db, sql, "s", node), ret_count);
    return db_commit(db, err);
}

int store_add_volume(struct store *store, const struct volume_record *volume, const struct quota_claim *claim,
                     struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    check_claim(store, db, volume->tenant, "", claim);
    require_tenant(db, volume->tenant);
    table_save(db, &volume_table, volume);
    return db_commit(db, err);
}

int store_delete_volume(struct store *store, const char *id, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_run(db, "DELETE FROM volumes WHERE id = $1", "s", id);
    return db_commit(db, err);
}
