/* Rows that are pruned later still refer to a deleted tenant, so its own stays, under a name that nobody can take. */
#include "engine/store/tenants.h"

#include "common/clock.h"
#include "engine/store/internal.h"

static int commit_with_roster(struct db *db, struct roster *ret, struct error *err)
{
    static char *tenants, *keys;
    struct roster roster;
    struct db_rows *rows = db_query(db, table_select(&tenant_table, "deleted_at = 0 ORDER BY id", &tenants), "");
    roster.tenants = table_load_all(db, &tenant_table, rows, &roster.tenant_count);
    rows = db_query(db, table_select(&key_table, "TRUE ORDER BY id", &keys), "");
    roster.keys = table_load_all(db, &key_table, rows, &roster.key_count);
    int r = db_commit(db, err);
    if (r < 0) {
        free(roster.tenants);
        free(roster.keys);
        return r;
    }
    *ret = roster;
    return 0;
}

int store_read_roster(struct store *store, struct roster *ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    return commit_with_roster(db, ret, err);
}

void require_tenant(struct db *db, const char *id)
{
    db_lock(db, "tenant", id, true);
    if (!db_any(db, db_query(db, "SELECT 1 FROM tenants WHERE id = $1 AND deleted_at = 0", "s", id)))
        db_fail(db, ENOENT, "the tenant has been deleted");
}

static void delete_tenant(struct db *db, const char *id)
{
    static const struct {
        const char *what, *query;
    } kinds[] = {
        {"sandboxes", "SELECT 1 FROM sandboxes WHERE tenant = $1 AND state <> 'deleted' LIMIT 1"},
        {"builds under way", "SELECT 1 FROM builds WHERE tenant = $1 AND started_at > 0 AND finished_at = 0 LIMIT 1"},
        {"templates or snapshots", "SELECT 1 FROM snapshots WHERE tenant = $1 AND kind = 'template' LIMIT 1"},
        {"volumes", "SELECT 1 FROM volumes WHERE tenant = $1 LIMIT 1"},
        {"secrets", "SELECT 1 FROM secrets WHERE tenant = $1 LIMIT 1"},
        {"webhooks", "SELECT 1 FROM webhooks WHERE tenant = $1 LIMIT 1"},
        {"warm pools", "SELECT 1 FROM warm_rules WHERE tenant = $1 AND enabled = 1 LIMIT 1"},
    };
    cleanup_buf struct buf owned = {0};
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (db_any(db, db_query(db, kinds[i].query, "s", id)))
            buf_printf(&owned, "%s%s", owned.size > 0 ? ", " : "the tenant still has ", kinds[i].what);
    if (owned.size > 0)
        db_fail(db, EBUSY, buf_string(&owned));
    db_run(db, "DELETE FROM api_keys WHERE tenant = $1", "s", id);
    db_run(db, "UPDATE tenants SET name = '~' || id, deleted_at = $1 WHERE id = $2", "is", clock_wall(), id);
}

static void add_key(struct db *db, const struct key_record *key)
{
    require_tenant(db, key->tenant);
    if (db_any(db,
               db_query(db, "SELECT 1 FROM api_keys WHERE tenant = $1 AND name = $2", "ss", key->tenant, key->name)))
        db_fail(db, EBUSY, "the tenant has a key of that name already");
    table_save(db, &key_table, key);
}

static int rotate_key(struct db *db, const struct key_record *key)
{
    return db_run(db,
                  "UPDATE api_keys SET old_digest = digest, old_expires_at = $1, digest = $2, hint = $3, "
                  "rotated_at = $4, updated_at = $4, expires_at = $5 WHERE id = $6",
                  "issiis", key->old_expires_at, key->digest, key->hint, key->rotated_at, key->expires_at, key->id);
}

int store_change_roster(struct store *store, const struct roster_change *change, struct roster *ret, struct error *err)
{
    int keys = 1;
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_ROSTER, "");
    if (change->verb == ROSTER_DELETE_TENANT)
        db_lock(db, "tenant", change->tenant.id, false);
    switch (change->verb) {
    case ROSTER_ADD_TENANT:
        if (db_any(db, db_query(db, "SELECT 1 FROM tenants WHERE name = $1", "s", change->tenant.name)))
            db_fail(db, EBUSY, "there is a tenant of that name already");
        table_save(db, &tenant_table, &change->tenant);
        break;
    case ROSTER_SET_QUOTAS:
        require_tenant(db, change->tenant.id);
        table_save(db, &tenant_table, &change->tenant);
        break;
    case ROSTER_DELETE_TENANT:
        require_tenant(db, change->tenant.id);
        delete_tenant(db, change->tenant.id);
        break;
    case ROSTER_ADD_KEY:
        add_key(db, &change->key);
        break;
    case ROSTER_ROTATE_KEY:
        keys = rotate_key(db, &change->key);
        break;
    case ROSTER_DELETE_KEY:
        keys = db_run(db, "DELETE FROM api_keys WHERE id = $1", "s", change->key.id);
        break;
    }
    if (keys == 0)
        db_fail(db, ENOENT, "the key has been revoked");
    return commit_with_roster(db, ret, err);
}

int store_put_key(struct store *store, const char *tenant_name, const struct key_record *key, struct error *err)
{
    char id[ID_SIZE];
    struct db *db = db_begin(store->database, DB_SYNCED);
    note_change(store, db, SHARED_ROSTER, "");
    db_run(db, "INSERT INTO tenants (id, name, created_at) VALUES ($1, $2, $3) ON CONFLICT (name) DO NOTHING", "ssi",
           id_new(id), tenant_name, clock_wall());
    db_run(db,
           "INSERT INTO api_keys (id, tenant, name, digest, hint, scopes, created_at) "
           "VALUES ($1, (SELECT id FROM tenants WHERE name = $2), $3, $4, $5, $6, $7) "
           "ON CONFLICT (tenant, name) DO UPDATE SET id = $1, digest = $4, hint = $5, scopes = $6, created_at = $7",
           "sssssii", id_new(id), tenant_name, key->name, key->digest, key->hint, key->scopes, clock_wall());
    return db_commit(db, err);
}

int store_find_tenant(struct store *store, const char *name, char ret_id[static ID_SIZE], struct error *err)
{
    bool found = false;
    struct db *db = db_begin(store->database, DB_PLAIN);
    for (struct db_rows *rows = db_query(db, "SELECT id FROM tenants WHERE name = $1", "s", name); db_next(db, rows);) {
        text_copy(ret_id, ID_SIZE, db_text(rows, 0));
        found = true;
    }
    int r = db_commit(db, err);
    return r < 0 || found ? r : error_say(err, ENOENT, "there is no tenant named '%.100s'", name);
}
