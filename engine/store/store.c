#include "engine/store/store.h"

#include "common/clock.h"
#include "engine/store/db.h"
#include "engine/store/migrations.h"

#define SANDBOX_COLUMNS                                                                                         \
    "id, tenant, node, epoch, state, runtime, slot, template_id, template_digest, cpus, memory_mib, disk_mib, " \
    "processes, metadata, variables, internet_allowed, access_token, token_required, started_at, ends_at"

struct store {
    struct db *db;
};

static int migrate(struct db *db, struct error *err)
{
    db_begin(db, true);
    db_run_script(
        db, "CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)");
    int64_t version = 0, known = (int64_t)strv_length((char *const *)migrations);
    for (struct db_rows *rows = db_query(db, "SELECT MAX(version) FROM schema_versions", ""); db_next(db, rows);)
        version = db_int(rows, 0);
    if (version > known)
        db_fail(db, ENOTSUP, "the database was written by a newer alcove: upgrade this one");
    for (; version < known; version++) {
        db_run_script(db, migrations[version]);
        db_run(db, "INSERT INTO schema_versions VALUES ($1, $2)", "ii", version + 1, clock_wall());
    }
    return db_commit(db, err);
}

int store_open(const char *path, struct store **ret, struct error *err)
{
    struct store *store = xzalloc(sizeof(*store));
    int r = db_open(path, &store->db, err);
    if (r >= 0)
        r = migrate(store->db, err);
    if (r < 0)
        store_close(store);
    else
        *ret = store;
    return r;
}

void store_close(struct store *store)
{
    if (store)
        db_close(store->db);
    free(store);
}

static void save_sandbox(struct db *db, const struct sandbox_record *s)
{
    cleanup_buf struct buf metadata = {0}, variables = {0};
    json_write(&metadata, s->metadata);
    /* Variables often hold secrets, and nobody needs those of a deleted sandbox. */
    if (s->state == STATE_DELETED)
        buf_puts(&variables, "{}");
    else
        json_write(&variables, s->variables);

    int changed = db_run(
        db,
        "INSERT INTO sandboxes (" SANDBOX_COLUMNS ", updated_at) "
        "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21) "
        "ON CONFLICT (id) DO UPDATE SET node = $3, epoch = $4, state = $5, slot = $7, variables = $15, "
        "started_at = $19, ends_at = $20, updated_at = $21 WHERE sandboxes.epoch <= $4",
        "sssisssssiiiissisiiii", s->id, s->tenant, s->node, s->epoch, state_name(s->state), s->runtime, s->slot,
        s->template_id, s->template_digest, s->resources.cpus, s->resources.memory_mib, s->resources.disk_mib,
        s->resources.processes, buf_string(&metadata), buf_string(&variables), (int64_t)s->internet_allowed,
        s->access_token, (int64_t)s->token_required, s->started_at, s->ends_at, clock_wall());
    if (changed == 0)
        db_fail(db, ESTALE, "another node has taken the sandbox over");
}

static struct sandbox_record load_sandbox(struct db_rows *rows)
{
    struct sandbox_record s = {0};
    int column = 0;
    TEXT_COPY(s.id, db_text(rows, column++));
    TEXT_COPY(s.tenant, db_text(rows, column++));
    TEXT_COPY(s.node, db_text(rows, column++));
    s.epoch = db_int(rows, column++);
    s.state = state_parse(db_text(rows, column++));
    TEXT_COPY(s.runtime, db_text(rows, column++));
    TEXT_COPY(s.slot, db_text(rows, column++));
    TEXT_COPY(s.template_id, db_text(rows, column++));
    TEXT_COPY(s.template_digest, db_text(rows, column++));
    s.resources.cpus = db_int(rows, column++);
    s.resources.memory_mib = db_int(rows, column++);
    s.resources.disk_mib = db_int(rows, column++);
    s.resources.processes = db_int(rows, column++);
    s.metadata = json_loads(db_text(rows, column++), 0, NULL);
    s.variables = json_loads(db_text(rows, column++), 0, NULL);
    s.internet_allowed = db_int(rows, column++);
    TEXT_COPY(s.access_token, db_text(rows, column++));
    s.token_required = db_int(rows, column++);
    s.started_at = db_int(rows, column++);
    s.ends_at = db_int(rows, column);
    return s;
}

/* Returns whether the key was used before. */
static bool find_earlier(struct db *db, const char *tenant, const struct idempotency *idempotency,
                         struct sandbox_record *ret)
{
    char id[ID_SIZE] = "";
    struct db_rows *rows =
        db_query(db, "SELECT sandbox, fingerprint FROM idempotency_keys WHERE tenant = $1 AND key = $2", "ss", tenant,
                 idempotency->key);
    while (db_next(db, rows)) {
        TEXT_COPY(id, db_text(rows, 0));
        if (!streq(db_text(rows, 1), idempotency->fingerprint))
            db_fail(db, EEXIST, "this idempotency key was used for a different request");
    }
    rows = db_query(db, "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE id = $1", "s", id);
    while (db_next(db, rows)) {
        *ret = load_sandbox(rows);
        if (ret->state == STATE_CREATING)
            db_fail(db, EINPROGRESS, "a request with this idempotency key is still in progress");
    }
    return !isempty(id);
}

int store_begin_operation(struct store *store, const struct operation_record *operation,
                          const struct sandbox_record *sandbox, const struct idempotency *idempotency,
                          struct sandbox_record *ret_earlier, struct error *err)
{
    struct db *db = store->db;
    db_begin(db, false);
    bool repeated = idempotency->key && find_earlier(db, sandbox->tenant, idempotency, ret_earlier);
    if (!repeated) {
        save_sandbox(db, sandbox);
        db_run(db,
               "INSERT INTO operations (id, tenant, sandbox, kind, state, created_at) VALUES ($1, $2, $3, $4, "
               "'running', $5)",
               "ssssi", operation->id, sandbox->tenant, sandbox->id, operation->kind, clock_wall());
    }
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
    struct db *db = store->db;
    db_begin(db, false);
    save_sandbox(db, sandbox);
    db_run(db, "UPDATE operations SET state = $1, failure = $2, finished_at = $3 WHERE id = $4", "ssis",
           failure ? "failed" : "succeeded", failure, clock_wall(), operation->id);
    if (release_key)
        db_run(db, "DELETE FROM idempotency_keys WHERE sandbox = $1", "s", sandbox->id);
    return db_commit(db, err);
}

int store_recover(struct store *store, const char *node, struct sandbox_record **ret, size_t *ret_count,
                  struct error *err)
{
    struct db *db = store->db;
    db_begin(db, false);
    db_run(db,
           "UPDATE operations SET state = 'failed', failure = 'the server stopped', finished_at = $1 "
           "WHERE state = 'running' AND sandbox IN (SELECT id FROM sandboxes WHERE node = $2)",
           "is", clock_wall(), node);

    struct sandbox_record *records = NULL;
    size_t count = 0;
    struct db_rows *rows = db_query(
        db, "SELECT " SANDBOX_COLUMNS " FROM sandboxes WHERE node = $1 AND state <> 'deleted' ORDER BY started_at, id",
        "s", node);
    for (; db_next(db, rows); count++) {
        records = xrealloc(records, (count + 1) * sizeof(*records));
        records[count] = load_sandbox(rows);
        if (records[count].state == STATE_INVALID || !records[count].metadata || !records[count].variables)
            db_fail(db, EINVAL, "the database holds a sandbox that cannot be read");
    }
    int r = db_commit(db, err);
    if (r < 0) {
        while (count > 0)
            record_done(&records[--count]);
        free(records);
        return r;
    }
    *ret = records;
    *ret_count = count;
    return 0;
}

int store_prune(struct store *store, int64_t before, struct error *err)
{
    struct db *db = store->db;
    db_begin(db, false);
    db_run(db, "DELETE FROM sandboxes WHERE state = 'deleted' AND updated_at < $1", "i", before);
    db_run(db, "DELETE FROM operations WHERE finished_at < $1", "i", before);
    db_run(db, "DELETE FROM idempotency_keys WHERE created_at < $1", "i", before);
    return db_commit(db, err);
}

int store_put_key(struct store *store, const char *tenant_name, const char *key_name, const char *digest,
                  struct error *err)
{
    struct db *db = store->db;
    char id[ID_SIZE];
    db_begin(db, true);
    db_run(db, "INSERT INTO tenants (id, name, created_at) VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING", "ssi",
           id_new(id), tenant_name, clock_wall());
    db_run(db,
           "INSERT INTO api_keys (id, tenant, name, digest, created_at) "
           "VALUES ($1, (SELECT id FROM tenants WHERE name = $2), $3, $4, $5) "
           "ON CONFLICT (tenant, name) DO UPDATE SET id = $1, digest = $4, created_at = $5",
           "ssssi", id_new(id), tenant_name, key_name, digest, clock_wall());
    return db_commit(db, err);
}

int store_list_keys(struct store *store, struct key_record **ret, size_t *ret_count, struct error *err)
{
    struct db *db = store->db;
    cleanup_free struct key_record *keys = NULL;
    size_t count = 0;
    db_begin(db, false);
    for (struct db_rows *rows = db_query(db, "SELECT tenant, digest FROM api_keys", ""); db_next(db, rows); count++) {
        keys = xrealloc(keys, (count + 1) * sizeof(*keys));
        TEXT_COPY(keys[count].tenant, db_text(rows, 0));
        TEXT_COPY(keys[count].digest, db_text(rows, 1));
    }
    int r = db_commit(db, err);
    if (r >= 0) {
        *ret = TAKE(keys);
        *ret_count = count;
    }
    return r;
}
