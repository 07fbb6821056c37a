/* As in tenant/quota.c, usage is counted afresh from what exists, with what operations under way have claimed. */
#include "engine/store/usage.h"

#include "engine/store/internal.h"

#define MICROSECONDS 1000000

/* $1 is a sandbox to leave out, and $2 the size of a volume. An operation with -1 CPUs has been refused. */
#define USAGE(whose)                                                                                           \
    "SELECT tenant, SUM(runs), SUM(runs * cpus), SUM(runs * memory_mib), SUM(disk_mib), SUM(snapshots) FROM (" \
    "SELECT s.tenant, (s.state IN ('creating', 'running') OR COALESCE(o.cpus, 0) > 0)::INT AS runs, "          \
    "GREATEST(s.cpus, o.cpus) AS cpus, GREATEST(s.memory_mib, o.memory_mib) AS memory_mib, s.disk_mib, "       \
    "COALESCE(o.snapshots, 0) AS snapshots FROM sandboxes s "                                                  \
    "LEFT JOIN operations o ON o.tenant = s.tenant AND o.sandbox = s.id AND o.state = 'running' "              \
    "WHERE s.state <> 'deleted' AND s.state <> 'deleting' AND s.id <> $1 "                                     \
    "AND NOT (s.state = 'creating' AND COALESCE(o.cpus, 0) < 0) "                                              \
    "UNION ALL SELECT tenant, 0, 0, 0, $2, 0 FROM volumes "                                                    \
    "UNION ALL SELECT tenant, 0, 0, 0, 0, 1 FROM builds WHERE finished_at = 0 "                                \
    "UNION ALL SELECT tenant, 0, 0, 0, 0, 1 FROM snapshots WHERE kind = 'template' "                           \
    "UNION ALL SELECT c.tenant, 0, 0, 0, 0, 1 FROM snapshots c JOIN sandboxes s ON s.id = c.sandbox "          \
    "WHERE c.kind = 'checkpoint' AND s.state <> 'deleted') AS held WHERE " whose " GROUP BY tenant"

void check_claim(const struct store *store, struct db *db, const char *tenant, const char *sandbox,
                 const struct quota_claim *claim)
{
    if (!store->shared || !claim->limited)
        return;
    struct holdings others = {0};
    struct error why;
    db_lock(db, "quota", tenant, false);
    for (struct db_rows *rows = db_query(db, USAGE("tenant = $3"), "sis", sandbox, claim->volume_mib, tenant);
         db_next(db, rows);)
        for (int quota = 0; quota < QUOTA_REQUESTS; quota++)
            others.of[quota] = db_int(rows, 1 + quota);
    if (claim_check(claim, &others, &why) < 0)
        db_fail(db, why.code, why.message);
}

int store_count_usage(struct store *store, const char *tenant, int64_t volume_mib, json_t *usage, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = isempty(tenant) ? db_query(db, USAGE("TRUE"), "si", "", volume_mib)
                                           : db_query(db, USAGE("tenant = $3"), "sis", "", volume_mib, tenant);
    while (db_next(db, rows)) {
        json_t *held = json_array();
        for (int quota = 0; quota < QUOTA_REQUESTS; quota++)
            json_array_append_new(held, json_integer(db_int(rows, 1 + quota)));
        json_object_set_new(usage, db_text(rows, 0), held);
    }
    return db_commit(db, err);
}

int store_spend(struct store *store, const char *tenant, int64_t rate, struct error *err)
{
    struct db *db = db_begin(store->database, DB_LOOSE);
    bool spent = db_run(db,
                        "INSERT INTO rates VALUES ($1, " DATABASE_TIME " + $2) ON CONFLICT (tenant) DO UPDATE "
                        "SET spent_until = GREATEST(rates.spent_until, " DATABASE_TIME ") + $2 "
                        "WHERE rates.spent_until + $2 <= " DATABASE_TIME " + $3",
                        "sii", tenant, MICROSECONDS / rate, (int64_t)MICROSECONDS) > 0;
    int r = db_commit(db, err);
    return r < 0 ? r : spent;
}

int store_list_sandboxes(struct store *store, const char *tenant, struct sandbox_record **ret, size_t *ret_count,
                         struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql = table_select(&sandbox_table, "tenant = $1 AND state <> 'deleted'", &query);
    *ret = table_load_all(db, &sandbox_table, db_query(db, sql, "s", tenant), ret_count);
    return db_commit(db, err);
}
