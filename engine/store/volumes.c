#include "engine/store/volumes.h"

#include "engine/store/internal.h"

int store_list_volumes(struct store *store, const char *node, struct volume_record **ret, size_t *ret_count,
                       struct error *err)
{
    static char *query;
    struct db *db = store->db;
    db_begin(db, false);
    const char *sql = table_select(&volume_table, "node = $1 ORDER BY created_at, id", &query);
    *ret = table_load_all(db, &volume_table, db_query(db, sql, "s", node), ret_count);
    return db_commit(db, err);
}

int store_add_volume(struct store *store, const struct volume_record *volume, struct error *err)
{
    db_begin(store->db, true);
    require_tenant(store->db, volume->tenant);
    table_save(store->db, &volume_table, volume);
    return db_commit(store->db, err);
}

int store_delete_volume(struct store *store, const char *id, struct error *err)
{
    db_begin(store->db, true);
    db_run(store->db, "DELETE FROM volumes WHERE id = $1", "s", id);
    return db_commit(store->db, err);
}
