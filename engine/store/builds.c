#include "engine/store/internal.h"

void retag_template(struct db *db, const struct snapshot_record *snapshot, json_t *tags, bool gains)
{
    static char *query;
    const char *condition = "(template_id = $1 AND tenant = $2 AND kind = 'template') OR id = $3";
    struct db_rows *rows = db_query(db, table_select(&snapshot_table, condition, &query), "sss", snapshot->template_id,
                                    snapshot->tenant, snapshot->id);
    size_t count;
    cleanup_free struct stored_snapshot *all = table_load_all(db, &snapshot_table, rows, &count);
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        bool chosen = gains && streq(all[i].record.id, snapshot->id);
        if (snapshot_record_retag(&all[i].record, tags, chosen))
            table_save(db, &snapshot_table, &all[i]);
        found |= chosen;
        snapshot_record_done(&all[i].record);
        free(all[i].manifest);
        free(all[i].receipt);
    }
    if (gains && !found)
        db_fail(db, ENOENT, "the template has been deleted");
}

int store_retag(struct store *store, const struct snapshot_record *snapshot, json_t *tags, bool gains,
                const struct build_record *build, struct error *err)
{
    db_begin(store->db, true);
    retag_template(store->db, snapshot, tags, gains);
    if (build)
        table_save(store->db, &build_table, build);
    return db_commit(store->db, err);
}

int store_save_build(struct store *store, const struct build_record *build, struct error *err)
{
    db_begin(store->db, false);
    table_save(store->db, &build_table, build);
    return db_commit(store->db, err);
}

int store_delete_build(struct store *store, const char *id, struct error *err)
{
    db_begin(store->db, false);
    db_run(store->db, "DELETE FROM builds WHERE id = $1", "s", id);
    return db_commit(store->db, err);
}

int store_list_builds(struct store *store, const char *node, struct build_record **ret, size_t *ret_count,
                      struct error *err)
{
    static char *query;
    struct db *db = store->db;
    db_begin(db, false);
    struct db_rows *rows =
        db_query(db, table_select(&build_table, "node = $1 ORDER BY created_at, id", &query), "s", node);
    *ret = table_load_all(db, &build_table, rows, ret_count);
    return db_commit(db, err);
}

int store_add_template_entry(struct store *store, const char *tenant, const char *name, const char *description,
                             int64_t time, struct error *err)
{
    db_begin(store->db, true);
    db_run(store->db, "INSERT INTO template_entries (tenant, name, description, created_at) VALUES ($1, $2, $3, $4)",
           "sssi", tenant, name, description, time);
    return db_commit(store->db, err);
}

int store_list_template_entries(struct store *store, json_t *entries, struct error *err)
{
    struct db *db = store->db;
    db_begin(db, false);
    struct db_rows *rows = db_query(db, "SELECT tenant, name, description, created_at FROM template_entries", "");
    while (db_next(db, rows)) {
        cleanup_json json_t *entry = json_pack("{s:{s:{s:s?, s:I}}}", db_text(rows, 0), db_text(rows, 1), "description",
                                               db_text(rows, 2), "created_at", (json_int_t)db_int(rows, 3));
        json_object_update_recursive(entries, entry);
    }
    return db_commit(db, err);
}
