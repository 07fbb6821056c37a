#include "engine/store/store.h"

#include <inttypes.h>

#include "common/clock.h"
#include "engine/store/internal.h"
#include "engine/store/migrations.h"

/* Each list of scripts has a table that says how many of them have run. */
static void migrate(struct db *db, const char *const *scripts, const char *table, const char *latest)
{
    cleanup_free char *create =
        xasprintf("CREATE TABLE IF NOT EXISTS %s (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)", table);
    db_run_script(db, create);
    int64_t version = db_number(db, db_query(db, latest, "")), known = (int64_t)strv_length((char *const *)scripts);
    if (version > known)
        db_fail(db, ENOTSUP, "the database was written by a newer alcove: upgrade this one");
    for (; version < known; version++) {
        cleanup_free char *note =
            xasprintf("INSERT INTO %s VALUES (%" PRId64 ", %" PRId64 ")", table, version + 1, clock_wall());
        db_run_script(db, scripts[version]);
        db_run_script(db, note);
    }
}

/* Takes the store. */
static int bring_up_to_date(struct store *store, struct store **ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_lock(db, "schema", "", false);
    migrate(db, migrations, "schema_versions", "SELECT MAX(version) FROM schema_versions");
    if (store->shared)
        migrate(db, cluster_migrations, "cluster_versions", "SELECT MAX(version) FROM cluster_versions");
    int r = db_commit(db, err);
    if (r < 0)
        store_close(store);
    else
        *ret = store;
    return r;
}

int store_open(const char *path, struct store **ret, struct error *err)
{
    struct database *database;
    int r = sqlite_open(path, &database, err);
    if (r < 0)
        return r;
    struct store *store = xzalloc(sizeof(*store));
    store->database = database;
    return bring_up_to_date(store, ret, err);
}

int store_check_url(const char *url, struct error *err)
{
    return postgres_check_url(url, err);
}

int store_probe(const char *url, struct error *err)
{
    struct database *database = postgres_open(url, 0);
    int r = db_commit(db_begin(database, DB_URGENT), err);
    database_close(database);
    return r;
}

int store_open_shared(const char *url, size_t connections, struct store **ret, struct error *err)
{
    struct store *store = xzalloc(sizeof(*store));
    *store = (struct store){.database = postgres_open(url, connections), .shared = true, .connections = connections};
    return bring_up_to_date(store, ret, err);
}

void store_close(struct store *store)
{
    if (store)
        database_close(store->database);
    free(store);
}

void stored_snapshot_done(struct stored_snapshot *snapshot)
{
    snapshot_record_done(&snapshot->record);
    free(TAKE(snapshot->manifest));
    free(TAKE(snapshot->receipt));
}

void save_sandbox(struct db *db, const struct sandbox_record *sandbox)
{
    struct sandbox_record saved = *sandbox;
    /* Variables and policies often hold secrets, and nobody needs those of a deleted sandbox. */
    cleanup_json json_t *none = json_object();
    if (saved.state == STATE_DELETED)
        saved.variables = saved.policy = none;
    if (table_save(db, &sandbox_table, &saved) == 0)
        db_fail(db, ESTALE, "another node has taken the sandbox over");
}

static void save_snapshot(const struct store *store, struct db *db, const struct stored_snapshot *snapshot)
{
    if (snapshot->record.kind == SNAPSHOT_TEMPLATE)
        retag_template(store, db, &snapshot->record, snapshot->record.tags, false);
    table_save(db, &snapshot_table, snapshot);
}

/* Returns whether the key was used before. */
static bool find_earlier(struct db *db, const char *tenant, const struct idempotency *idempotency,
                         struct sandbox_record *ret)
{
    char id[ID_SIZE] = "";
    db_lock(db, tenant, idempotency->key, false);
    struct db_rows *rows =
        db_query(db, "SELECT sandbox, fingerprint FROM idempotency_keys WHERE tenant = $1 AND key = $2", "ss", tenant,
                 idempotency->key);
    while (db_next(db, rows)) {
        TEXT_COPY(id, db_text(rows, 0));
        if (!streq(db_text(rows, 1), idempotency->fingerprint))
            db_fail(db, EEXIST, "this idempotency key was used for a different request");
    }
    static char *query;
    rows = db_query(db, table_select(&sandbox_table, "id = $1", &query), "s", id);
    while (db_next(db, rows)) {
        table_load(db, &sandbox_table, rows, ret);
        if (ret->state == STATE_CREATING)
            db_fail(db, EINPROGRESS, "a request with this idempotency key is still in progress");
    }
    return !isempty(id);
}

int store_begin_operation(struct store *store, const struct operation_record *operation,
                          const struct sandbox_record *sandbox, const struct idempotency *idempotency,
                          struct sandbox_record *ret_earlier, struct error *err)
{
    /* Its end writes the sandbox again, but neither of these. */
    struct db *db = db_begin(store->database, idempotency->key || operation->claim.limited ? DB_PLAIN : DB_INTERIM);
    bool repeated = idempotency->key && find_earlier(db, sandbox->tenant, idempotency, ret_earlier);
    if (!repeated)
        check_claim(store, db, sandbox->tenant, sandbox->id, &operation->claim);
    if (sandbox->state == STATE_CREATING)
        require_tenant(db, sandbox->tenant);
    if (!repeated) {
        save_sandbox(db, sandbox);
        db_run(db,
               "INSERT INTO operations (id, tenant, sandbox, kind, state, created_at, ordered) "
               "VALUES ($1, $2, $3, $4, 'running', $5, $6)",
               "ssssii", operation->id, sandbox->tenant, sandbox->id, operation->kind, clock_wall(),
               (int64_t)(operation->order != NULL));
    }
    static const struct holdings nothing = {.of[QUOTA_CPUS] = -1};
    const int64_t *wants = operation->refused ? nothing.of : operation->claim.wants.of;
    if (!repeated && store->shared && (operation->claim.limited || operation->refused))
        db_run(db, "UPDATE operations SET cpus = $1, memory_mib = $2, snapshots = $3 WHERE id = $4", "iiis",
               wants[QUOTA_CPUS], wants[QUOTA_MEMORY_MIB], wants[QUOTA_SNAPSHOTS], operation->id);
    if (!repeated && idempotency->key)
        db_run(
            db,
            "INSERT INTO idempotency_keys (tenant, key, fingerprint, sandbox, created_at) VALUES ($1, $2, $3, $4, $5)",
            "ssssi", sandbox->tenant, idempotency->key, idempotency->fingerprint, sandbox->id, clock_wall());
    int r = db_commit(db, err);
    return r < 0 ? r : repeated;
}

int store_finish_operation(struct store *store, const struct operation_record *operation,
                           const struct sandbox_record *sandbox, const char *failure, bool release_key,
                           struct error *err)
{
    struct db *db = db_begin(store->database, operation->synced && !failure ? DB_SYNCED : DB_PLAIN);
    save_sandbox(db, sandbox);
    if (operation->snapshot && !failure)
        save_snapshot(store, db, operation->snapshot);
    if (operation->event.kind != 0 && !failure)
        add_event(store, db, &operation->event);
    db_run(db, "UPDATE operations SET state = $1, failure = $2, finished_at = $3 WHERE id = $4", "ssis",
           failure ? "failed" : "succeeded", failure, clock_wall(), operation->id);
    if (operation->order && !failure)
        db_run(db, "UPDATE orders SET last_part = $1 WHERE id = $2", "ss", operation->kind, operation->order);
    if (release_key)
        db_run(db, "DELETE FROM idempotency_keys WHERE sandbox = $1", "s", sandbox->id);
    return db_commit(db, err);
}

int store_recover(struct store *store, const char *node, struct sandbox_record **ret, size_t *ret_count,
                  struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db,
           "UPDATE operations SET state = 'failed', failure = 'the server stopped', finished_at = $1 "
           "WHERE state = 'running' AND sandbox IN (SELECT id FROM sandboxes WHERE node = $2)",
           "is", clock_wall(), node);

    static char *query;
    const char *condition =
        "node = $1 AND state <> 'deleted' AND NOT (state = 'creating' AND id IN "
        "(SELECT sandbox FROM orders WHERE finished_at = 0 AND verb = 'create')) ORDER BY started_at, id";
    struct db_rows *rows = db_query(db, table_select(&sandbox_table, condition, &query), "s", node);
    *ret = table_load_all(db, &sandbox_table, rows, ret_count);
    return db_commit(db, err);
}

int store_list_snapshots(struct store *store, const char *node, struct stored_snapshot **ret, size_t *ret_count,
                         struct error *err)
{
    static char *query;
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows =
        db_query(db, table_select(&snapshot_table, "node = $1 ORDER BY created_at, id", &query), "s", node);
    *ret = table_load_all(db, &snapshot_table, rows, ret_count);
    return db_commit(db, err);
}

int store_list_receipts(struct store *store, const char *node, char ***ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    *ret =
        db_texts(db, db_query(db, "SELECT receipt FROM snapshots WHERE node = $1 AND receipt IS NOT NULL", "s", node));
    return db_commit(db, err);
}

int store_set_copies(struct store *store, const char *snapshot, const char *manifest, const char *receipt,
                     struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    db_run(db, "UPDATE snapshots SET manifest = $1, receipt = $2, updated_at = $3 WHERE id = $4 AND $5 IN ('', node)",
           "ssiss", manifest, receipt, clock_wall(), snapshot, store->node);
    return db_commit(db, err);
}

int store_delete_snapshots(struct store *store, char *const *ids, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    for (; *ids; ids++)
        if (db_run(db, "DELETE FROM snapshots WHERE id = $1 AND ($2 = '' OR (node = $2 AND kind <> 'template'))", "ss",
                   *ids, store->node) > 0)
            db_run(db, "DELETE FROM warm_rules WHERE snapshot = $1", "s", *ids);
    return db_commit(db, err);
}

int store_disown_snapshot(struct store *store, const char *id, struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    cleanup_strv char **tenants =
        db_texts(db, db_query(db, "SELECT tenant FROM snapshots WHERE id = $1 AND kind = 'template'", "s", id));
    if (tenants[0])
        note_change(store, db, SHARED_TEMPLATES, tenants[0]);
    db_run(db, "UPDATE snapshots SET kind = 'passing' WHERE id = $1", "s", id);
    return db_commit(db, err);
}

int store_delete_template(struct store *store, const char *tenant, const char *template_id, const char *name,
                          struct error *err)
{
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_TEMPLATES, tenant);
    db_run(db, "DELETE FROM template_entries WHERE tenant = $1 AND name = $2", "ss", tenant, name);
    db_run(db, "UPDATE snapshots SET kind = 'passing' WHERE template_id = $1 AND tenant = $2", "ss", template_id,
           tenant);
    return db_commit(db, err);
}

int store_find_runtime(struct store *store, const char *node, char **ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(db,
                                    "SELECT runtime FROM sandboxes WHERE node = $1 AND state <> 'deleted' "
                                    "UNION SELECT runtime FROM snapshots WHERE node = $1 AND kind = 'template' LIMIT 1",
                                    "s", node);
    while (db_next(db, rows))
        *ret = xstrdup(db_text(rows, 0));
    return db_commit(db, err);
}

int store_prune(struct store *store, int64_t before, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db, "DELETE FROM sandboxes WHERE state = 'deleted' AND updated_at < $1", "i", before);
    db_run(db, "DELETE FROM operations WHERE finished_at < $1", "i", before);
    db_run(db, "DELETE FROM idempotency_keys WHERE created_at < $1", "i", before);
    db_run(db, "DELETE FROM order_keys WHERE created_at < $1", "i", before);
    return db_commit(db, err);
}
