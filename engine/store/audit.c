/* Every query follows an index in the order of ids, so none takes longer as the log grows. For the same reason, how
 * many records there are of each tenant and kind is kept in a table of its own. */
#include "engine/store/audit.h"

#include "engine/store/internal.h"

static void tally(struct db *db, const char *tenant, const char *kind, int64_t more)
{
    db_run(db,
           "INSERT INTO audit_counts (tenant, kind, records) VALUES ($1, $2, $3) "
           "ON CONFLICT (tenant, kind) DO UPDATE SET records = audit_counts.records + $3",
           "ssi", tenant, kind, more);
}

int store_add_audit(struct store *store, const struct audit_record *records, size_t count, struct error *err)
{
    cleanup_json json_t *added = json_object();
    struct db *db = db_begin(store->database, DB_LOOSE);
    for (const struct audit_record *record = records; record < records + count; record++) {
        cleanup_free char *group = xasprintf("%s %s", record->tenant, record->kind);
        json_int_t so_far = json_integer_value(json_object_get(added, group));
        json_object_set_new(added, group, json_integer(so_far + table_save(db, &audit_table, record)));
    }
    db_lock(db, "audit", "", false);
    const char *group;
    json_t *more;
    json_object_foreach(added, group, more) {
        cleanup_free char *tenant = xstrndup(group, strcspn(group, " "));
        tally(db, tenant, group + strlen(tenant) + 1, json_integer_value(more));
    }
    return db_commit(db, err);
}

/* The first condition picks the index. Every argument appears in each, so that one list of them serves all. */
#define NARROWED(first)                                                                                         \
    "($1 = '' OR tenant = $1) AND ($2 = '' OR kind = $2) AND ($3 = '' OR target = $3) AND id > $4 AND id < $5 " \
    "AND " first " ORDER BY id"
#define BOTH_WAYS(first)                                              \
    {                                                                 \
        NARROWED(first) " DESC LIMIT $6", NARROWED(first) " LIMIT $6" \
    }

int store_list_audit(struct store *store, const struct audit_query *query, struct audit_record **ret, size_t *ret_count,
                     struct error *err)
{
    static const char *const conditions[][2] = {
        BOTH_WAYS("TRUE"),        BOTH_WAYS("tenant = $1"),
        BOTH_WAYS("kind = $2"),   BOTH_WAYS("tenant = $1 AND kind = $2"),
        BOTH_WAYS("target = $3"),
    };
    static char *queries[ARRAY_SIZE(conditions)][2];
    size_t which = !isempty(query->target) ? 4 : !isempty(query->tenant) + 2U * !isempty(query->kind);
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql =
        table_select(&audit_table, conditions[which][query->oldest_first], &queries[which][query->oldest_first]);
    struct db_rows *rows = db_query(db, sql, "sssssi", query->tenant, query->kind, query->target, query->after,
                                    isempty(query->before) ? "g" : query->before, query->limit);
    *ret = table_load_all(db, &audit_table, rows, ret_count);
    return db_commit(db, err);
}

static int64_t drop_oldest(struct db *db, const char *tenant, const char *kind, const char *before, int64_t limit)
{
    int64_t dropped = db_run(db,
                             "DELETE FROM audit_records WHERE id IN (SELECT id FROM audit_records "
                             "WHERE tenant = $1 AND kind = $2 AND id < $3 ORDER BY id LIMIT $4)",
                             "sssi", tenant, kind, before, limit);
    if (dropped > 0)
        tally(db, tenant, kind, -dropped);
    return dropped;
}

int store_prune_audit(struct store *store, const char *before, int64_t keep, int64_t limit, struct error *err)
{
    struct group {
        char tenant[ID_SIZE], kind[8];
        int64_t records;
    } group;
    cleanup_buf struct buf groups = {0};
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_lock(db, "audit", "", false);
    struct db_rows *rows = db_query(db, "SELECT tenant, kind, records FROM audit_counts WHERE records > 0", "");
    while (db_next(db, rows)) {
        group = (struct group){.records = db_int(rows, 2)};
        TEXT_COPY(group.tenant, db_text(rows, 0));
        TEXT_COPY(group.kind, db_text(rows, 1));
        buf_append(&groups, &group, sizeof(group));
    }
    int64_t dropped = 0;
    for (; groups.size > 0 && dropped < limit; buf_consume(&groups, sizeof(group))) {
        memcpy(&group, buf_data(&groups), sizeof(group));
        if (group.records > keep)
            dropped += drop_oldest(db, group.tenant, group.kind, "g", MIN(group.records - keep, limit - dropped));
        dropped += drop_oldest(db, group.tenant, group.kind, before, limit - dropped);
    }
    int r = db_commit(db, err);
    return r < 0 ? r : (int)dropped;
}
