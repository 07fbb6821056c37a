#include "common/clock.h"
#include "engine/store/internal.h"

/* The rest of the row is for the node that keeps the snapshot. */
static void save_tags(struct db *db, const struct snapshot_record *snapshot)
{
    cleanup_free char *tags = json_dumps(snapshot->tags, JSON_COMPACT);
    db_run(db, "UPDATE snapshots SET kind = $1, tags = $2, updated_at = $3 WHERE id = $4", "ssis",
           snapshot_kind_name(snapshot->kind), tags, clock_wall(), snapshot->id);
}

void retag_template(const struct store *store, struct db *db, const struct snapshot_record *snapshot, json_t *tags,
                    bool gains)
{
    static char *query;
    note_change(store, db, SHARED_TEMPLATES, snapshot->tenant);
    const char *condition = "(template_id = $1 AND tenant = $2 AND kind = 'template') OR id = $3";
    struct db_rows *rows = db_query(db, table_select(&snapshot_table, condition, &query), "sss", snapshot->template_id,
                                    snapshot->tenant, snapshot->id);
    size_t count;
    cleanup_free struct stored_snapshot *all = table_load_all(db, &snapshot_table, rows, &count);
    bool found = false;
    for (size_t i = 0; i < count; i++) {
        bool chosen = gains && streq(all[i].record.id, snapshot->id);
        if (snapshot_record_retag(&all[i].record, tags, chosen))
            save_tags(db, &all[i].record);
        found |= chosen;
        stored_snapshot_done(&all[i]);
    }
    if (gains && !found)
        db_fail(db, ENOENT, "the template has been deleted");
}

int store_retag(struct store *store, const struct snapshot_record *snapshot, json_t *tags, bool gains,
                const struct build_record *build, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    retag_template(store, db, snapshot, tags, gains);
    if (build)
        table_save(db, &build_table, build);
    return db_commit(db, err);
}

int store_save_build(struct store *store, const struct build_record *build, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    table_save(db, &build_table, build);
    return db_commit(db, err);
}

int store_delete_build(struct store *store, const char *id, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db, "DELETE FROM builds WHERE id = $1", "s", id);
    return db_commit(db, err);
}

int store_list_builds(struct store *store, const char *node, struct build_record **ret, size_t *ret_count,
                      struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows =
        db_query(db, table_select(&build_table, "node = $1 ORDER BY created_at, id", &query), "s", node);
    *ret = table_load_all(db, &build_table, rows, ret_count);
    return db_commit(db, err);
}

int store_add_template_entry(struct store *store, const char *tenant, const char *name, const char *description,
                             int64_t time, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_TEMPLATES, tenant);
    db_run(db, "INSERT INTO template_entries (tenant, name, description, created_at) VALUES ($1, $2, $3, $4)", "sssi",
           tenant, name, description, time);
    return db_commit(db, err);
}

void load_entries(struct db *db, struct db_rows *rows, json_t *entries)
{
    while (db_next(db, rows)) {
        cleanup_json json_t *entry = json_pack("{s:{s:{s:s?, s:I}}}", db_text(rows, 0), db_text(rows, 1), "description",
                                               db_text(rows, 2), "created_at", (json_int_t)db_int(rows, 3));
        json_object_update_recursive(entries, entry);
    }
}

int store_list_template_entries(struct store *store, json_t *entries, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    load_entries(db, db_query(db, "SELECT tenant, name, description, created_at FROM template_entries", ""), entries);
    return db_commit(db, err);
}
