#include "engine/store/warm.h"

#include "engine/store/internal.h"

int store_list_warm_rules(struct store *store, struct warm_rule **ret, size_t *ret_count, struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    const char *sql = table_select(&warm_rule_table, "TRUE ORDER BY created_at, id", &query);
    *ret = table_load_all(db, &warm_rule_table, db_query(db, sql, ""), ret_count);
    return db_commit(db, err);
}

int store_put_warm_rule(struct store *store, const struct warm_rule *rule, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_WARM_RULES, "");
    table_save(db, &warm_rule_table, rule);
    return db_commit(db, err);
}
