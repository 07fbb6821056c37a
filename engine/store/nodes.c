#include "engine/store/nodes.h"

#include "engine/store/internal.h"

int store_join(struct store *store, struct node_record *node, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_lock(db, "node", node->id, false);
    note_change(store, db, SHARED_NODES, "");
    /* The version of that change: higher than any term before, even if the node's row has been dropped since. */
    node->term = db_number(db, db_query(db, "SELECT MAX(version) FROM changes", ""));
    table_save(db, &node_table, node);
    db_run(db, "DELETE FROM writers WHERE node = $1", "s", node->id);
    db_run(db, "INSERT INTO writers (node, term, lane) SELECT $1, $2, generate_series(0, $3)", "sii", node->id,
           node->term, (int64_t)store->connections);
    db_run(db, "DELETE FROM arrivals WHERE node = $1", "s", node->id); /* It is about to load all that it has. */
    int r = db_commit(db, err);
    if (r < 0)
        return r;
    TEXT_COPY(store->node, node->id);
    postgres_enlist(store->database, node->id, node->term);
    return 0;
}

bool store_is_dismissed(struct store *store)
{
    return postgres_is_dismissed(store->database);
}

void store_give_up(struct store *store)
{
    postgres_give_up(store->database);
}

void store_local_address(struct store *store, char *text, size_t size)
{
    postgres_local_address(store->database, text, size);
}

static void load_roll(struct db *db, struct roll *ret)
{
    static char *query;
    struct db_rows *rows = db_query(db, table_select(&node_table, "TRUE ORDER BY id", &query), "");
    ret->nodes = table_load_all(db, &node_table, rows, &ret->count);
}

int store_beat(struct store *store, const struct node_record *node, bool news, struct roll *ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_URGENT);
    if (news)
        note_change(store, db, SHARED_NODES, "");
    table_save(db, &node_table, node);
    load_roll(db, ret);
    ret->arrivals = db_any(db, db_query(db, "SELECT 1 FROM arrivals WHERE node = $1 LIMIT 1", "s", node->id));
    return db_commit(db, err);
}

/* Whatever is then taken from the node is written durably, and so makes this durable too. */
int store_dismiss_node(struct store *store, const struct node_record *node, const char *state, struct error *err)
{
    struct db *db = db_begin(store->database, DB_URGENT);
    note_change(store, db, SHARED_NODES, "");
    bool own = streq(node->id, store->node);
    bool done = db_run(db, "UPDATE nodes SET state = $1 WHERE id = $2 AND term = $3 AND (beat = $4 OR $5 = 1)", "ssiii",
                       state, node->id, node->term, node->beat, (int64_t)own) > 0;
    if (done) /* A node that leaves needs its first lane to commit this. */
        db_run(db, "DELETE FROM writers WHERE node = $1 AND lane >= $2", "si", node->id, (int64_t)own);
    int r = db_commit(db, err);
    return r < 0 ? r : done;
}

int store_list_nodes(struct store *store, struct roll *ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    load_roll(db, ret);
    return db_commit(db, err);
}

int store_forget_node(struct store *store, const struct node_record *node, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_lock(db, "node", node->id, false);
    if (db_run(db,
               "DELETE FROM nodes WHERE id = $1 AND term = $2 AND state IN ('lost', 'left') AND NOT EXISTS ("
               "SELECT 1 FROM sandboxes WHERE node = $1 AND state <> 'deleted' UNION ALL "
               "SELECT 1 FROM snapshots WHERE node = $1 UNION ALL SELECT 1 FROM homes WHERE node = $1 UNION ALL "
               "SELECT 1 FROM orders WHERE node = $1 AND finished_at = 0 UNION ALL "
               "SELECT 1 FROM deliveries WHERE node = $1)",
               "si", node->id, node->term) > 0) {
        db_run(db, "DELETE FROM writers WHERE node = $1", "s", node->id);
        db_run(db, "DELETE FROM arrivals WHERE node = $1", "s", node->id);
    }
    return db_commit(db, err);
}

int store_share_setting(struct store *store, const char *name, const char *value, bool replace, char **ret,
                        struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    if (value)
        db_run(db, "INSERT INTO settings VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2 WHERE $3 = 1",
               "ssi", name, value, (int64_t)replace);
    cleanup_strv char **values = db_texts(db, db_query(db, "SELECT value FROM settings WHERE name = $1", "s", name));
    int r = db_commit(db, err);
    if (r >= 0)
        *ret = xstrdup(values[0]);
    return r;
}
