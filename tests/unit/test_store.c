#include <sqlite3.h>

#include "engine/store/migrations.h"
#include "engine/store/store.h"
#include "engine/store/tenants.h"
#include "store_support.h"

static struct error err;
static struct sandbox_record earlier; /* What the last replayed key made. */

static void require_same_makeup(const struct makeup *a, const struct makeup *b)
{
    require_text(a->runtime, b->runtime);
    require_text(a->template_digest, b->template_digest);
    require_text(a->envd_digest, b->envd_digest);
    require(memcmp(&a->resources, &b->resources, sizeof(a->resources)) == 0);
}

static struct operation_record operation; /* The last to begin. */

static int begin(struct sandbox_record record, const char *key, const char *fingerprint)
{
    struct operation_record next = {.kind = "test"};
    id_new(next.id);
    record_done(&earlier);
    int r = store_begin_operation(store, &next, &record, &(struct idempotency){key, fingerprint}, &earlier, &err);
    if (r == 0)
        operation = next;
    return r;
}

static int finish(struct sandbox_record record, bool release_key)
{
    return store_finish_operation(store, &operation, &record, NULL, release_key, &err);
}

static void save(struct sandbox_record record, const char *key)
{
    require_int(begin(record, key, "request"), 0);
    require_ok(finish(record, false), err);
}

static void require_recovered(const char *node, const char *expected)
{
    cleanup_free struct sandbox_record *records = NULL;
    cleanup_buf struct buf text = {0};
    size_t count = 0;
    require_ok(store_recover(store, node, &records, &count, &err), err);
    for (size_t i = 0; i < count; i++) {
        buf_printf(&text, "%s%s:%s", i > 0 ? " " : "", records[i].id, state_name(records[i].state));
        record_done(&records[i]);
    }
    require_text(buf_string(&text), expected);
}

STORE_TEST(store, each_migration_runs_once)
{
    sql("CREATE TABLE schema_versions (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)");
    for (int i = 0; i < 2; i++) {
        require_ok(open_store(&err), err);
        require_int(sql("SELECT COUNT(*) FROM schema_versions"), strv_length((char *const *)migrations));
    }
}

TEST(store, sandboxes_of_the_first_schema_keep_their_internet_switch)
{
    sqlite3 *db;
    require_int(sqlite3_open(scratch_path("store.db"), &db), SQLITE_OK);
    require_int(sqlite3_exec(db, migrations[0], NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
    sql("CREATE TABLE schema_versions AS SELECT 1 AS version, 0 AS applied_at");
    sql("INSERT INTO tenants (id, name, created_at) VALUES ('ours', 'ours', 0)");
    sql("INSERT INTO sandboxes SELECT column1, 'ours', 'here', 1, 'suspended', 'base', 'base', 'container', 'digest', "
        "'envd', "
        "2, 1024, 10240, 4096, '{}', '{}', column2, 0, 1, 0, 300000, 0, 'token', 1, '', 'boot', 'latest', 0, column2, "
        "0, 0, 0 "
        "FROM (VALUES ('closed', 0), ('open', 1))");

    require_ok(open_store(&err), err);
    cleanup_free struct sandbox_record *loaded = NULL;
    size_t count;
    require_ok(store_recover(store, "here", &loaded, &count, &err), err);
    require_int(count, 2);
    for (size_t i = 0; i < count; i++) {
        require_int(json_is_true(json_object_get(loaded[i].policy, "offline")), streq(loaded[i].id, "closed"));
        require(streq(loaded[i].snapshot, "latest") && isempty(loaded[i].ingress.traffic_token));
        record_done(&loaded[i]);
    }
}

STORE_TEST(store, a_migration_that_fails_changes_nothing)
{
    sql("CREATE TABLE operations (in_the_way TEXT)");
    require(open_store(&err) < 0);
    require_int(sql(on_postgres ? "SELECT COUNT(*) FROM pg_tables WHERE schemaname = current_schema()"
                                : "SELECT COUNT(*) FROM sqlite_master"),
                1);
}

STORE_TEST(store, a_newer_schema_is_refused)
{
    require_ok(open_store(&err), err);
    sql("INSERT INTO schema_versions SELECT MAX(version) + 1, 0 FROM schema_versions");
    require_error(open_store(&err), err, ENOTSUP, "the database was written by a newer alcove: upgrade this one");
    require(!store);
}

STORE_TEST(store, every_field_survives_a_restart)
{
    open_with_tenants();
    struct sandbox_record saved = sandbox("a", STATE_RUNNING);
    save(saved, NULL);
    require_ok(open_store(&err), err);
    cleanup_free struct sandbox_record *loaded = NULL;
    size_t count = 0;
    require_ok(store_recover(store, "here", &loaded, &count, &err), err);
    require_int(count, 1);
    require(streq(loaded->id, "a") && streq(loaded->tenant, "ours") && streq(loaded->node, "here"));
    require(loaded->epoch == 1 && loaded->state == STATE_RUNNING);
    require(streq(loaded->slot, "slot") && streq(loaded->host_boot, "boot") && streq(loaded->snapshot, "latest"));
    require(streq(loaded->template_id, "base") && streq(loaded->template_name, "name"));
    require_same_makeup(&loaded->makeup, &saved.makeup);
    require(loaded->lifecycle.auto_pause && !loaded->lifecycle.auto_pause_memory && loaded->lifecycle.auto_resume);
    require(loaded->lifecycle.lifetime == 300000 && loaded->lifecycle.retention == 3600000);
    require(loaded->memory_lost && loaded->rested_at == saved.rested_at);
    require(json_equal(loaded->metadata, saved.metadata) && json_equal(loaded->variables, saved.variables));
    require(json_equal(loaded->policy, saved.policy) &&
            json_equal(loaded->ingress.https_ports, saved.ingress.https_ports));
    require(streq(loaded->ingress.traffic_token, "traffic") && streq(loaded->ingress.host_mask, "localhost:${PORT}"));
    require(loaded->ingress.hides_loopback && loaded->token_required && streq(loaded->access_token, "token"));
    require(loaded->started_at == saved.started_at && loaded->ends_at == saved.ends_at);
    record_done(loaded);
}

STORE_TEST(store, a_deleted_sandbox_keeps_no_variables)
{
    open_with_tenants();
    save(sandbox("a", STATE_RUNNING), NULL);
    save(sandbox("a", STATE_DELETED), NULL);
    require_int(sql("SELECT variables = '{}' FROM sandboxes"), 1);
}

STORE_TEST(store, an_idempotency_key_makes_one_sandbox)
{
    open_with_tenants();
    require_int(begin(sandbox("a", STATE_CREATING), "key", "request"), 0);
    require_int(begin(sandbox("b", STATE_CREATING), "key", "request"), -EINPROGRESS);
    require_ok(finish(sandbox("a", STATE_RUNNING), false), err);
    require_int(begin(sandbox("b", STATE_CREATING), "key", "another request"), -EEXIST);
    require_int(begin(sandbox("b", STATE_CREATING), "key", "request"), 1);
    require_text(earlier.id, "a");
    require_recovered("here", "a:running");
    require_int(sql("SELECT COUNT(*) FROM operations"), 1);
}

STORE_TEST(store, an_idempotency_key_is_its_tenants_until_released)
{
    open_with_tenants();
    struct sandbox_record theirs = sandbox("a", STATE_CREATING);
    TEXT_COPY(theirs.tenant, "theirs");
    require_int(begin(theirs, "key", "request"), 0);
    require_int(begin(sandbox("b", STATE_CREATING), "key", "request"), 0);
    require_ok(finish(sandbox("b", STATE_DELETED), true), err);
    require_int(begin(sandbox("c", STATE_CREATING), "key", "another request"), 0);
    require_int(begin(theirs, "key", "request"), -EINPROGRESS);
}

STORE_TEST(store, a_node_with_an_older_epoch_can_write_nothing)
{
    open_with_tenants();
    struct sandbox_record moved = sandbox("a", STATE_RUNNING);
    save(moved, NULL);
    TEXT_COPY(moved.node, "there");
    moved.epoch = 2;
    require_int(begin(moved, NULL, NULL), 0);
    require_int(finish(sandbox("a", STATE_DELETED), false), -ESTALE);
    require_error(begin(sandbox("a", STATE_DELETING), NULL, NULL), err, ESTALE,
                  "another node has taken the sandbox over");
    require_int(sql("SELECT COUNT(*) FROM operations WHERE state = 'running'"), 1);
    require_recovered("here", "");
    require_recovered("there", "a:running");
}

STORE_TEST(store, recovery_fails_the_open_operations_of_its_own_node)
{
    open_with_tenants();
    struct sandbox_record oldest = sandbox("z", STATE_RUNNING), elsewhere = sandbox("e", STATE_CREATING);
    oldest.started_at--;
    TEXT_COPY(elsewhere.node, "there");
    save(sandbox("d", STATE_DELETED), NULL);
    require_int(begin(sandbox("a", STATE_CREATING), NULL, NULL), 0);
    require_int(begin(elsewhere, NULL, NULL), 0);
    save(oldest, NULL);
    require_recovered("here", "z:running a:creating");
    require_int(sql("SELECT COUNT(*) = 1 AND MIN(sandbox) = 'a' FROM operations WHERE state = 'failed'"), 1);
    require_int(sql("SELECT COUNT(*) = 1 AND MIN(sandbox) = 'e' FROM operations WHERE state = 'running'"), 1);
}

STORE_TEST(store, recovery_refuses_a_record_that_it_cannot_read)
{
    open_with_tenants();
    save(sandbox("a", STATE_RUNNING), NULL);
    sql("UPDATE sandboxes SET metadata = '{'");
    cleanup_free struct sandbox_record *records = NULL;
    size_t count = 0;
    require_error(store_recover(store, "here", &records, &count, &err), err, EINVAL,
                  "the database holds a row that cannot be read");
    for (size_t i = 0; i < count; i++)
        record_done(&records[i]);
}

STORE_TEST(store, pruning_drops_only_what_is_over_and_old)
{
    open_with_tenants();
    int64_t start = clock_wall();
    save(sandbox("a", STATE_RUNNING), "first");
    save(sandbox("d", STATE_DELETED), "second");
    require_int(begin(sandbox("a", STATE_RUNNING), NULL, NULL), 0);
    const char *counts = "SELECT 100 * (SELECT COUNT(*) FROM sandboxes) + 10 * (SELECT COUNT(*) FROM operations) + "
                         "(SELECT COUNT(*) FROM idempotency_keys)";
    require_ok(store_prune(store, start, &err), err);
    require_int(sql(counts), 232);
    require_ok(store_prune(store, clock_wall() + 1, &err), err);
    require_int(sql(counts), 110);
    require_recovered("here", "a:running");
}

STORE_TEST(store, a_new_key_replaces_that_of_the_same_name)
{
    require_ok(open_store(&err), err);
    require_ok(store_put_key(store, "tenant", &(struct key_record){.name = "main", .digest = "old"}, &err), err);
    require_ok(store_put_key(store, "tenant", &(struct key_record){.name = "main", .digest = "new"}, &err), err);
    require_int(sql("SELECT COUNT(*) FROM api_keys"), 1);
    require_int(sql("SELECT COUNT(*) FROM api_keys WHERE digest = 'new'"), 1);
    require_int(sql("SELECT COUNT(*) FROM tenants"), 1);
}

/* A snapshot of the template "t", whose tenant is that of the sandbox. */
static void save_snapshot(struct sandbox_record of, const char *id, const char *tag, const char *failure)
{
    static int64_t time;
    struct stored_snapshot snapshot = {
        .record = {.node = "here",
                   .kind = SNAPSHOT_TEMPLATE,
                   .has_memory = true,
                   .makeup = of.makeup,
                   .variables = of.variables,
                   .template_id = "t",
                   .name = "name",
                   .created_at = ++time},
        .manifest = (char[]){"manifest"},
    };
    TEXT_COPY(snapshot.record.id, id);
    TEXT_COPY(snapshot.record.tenant, of.tenant);
    TEXT_COPY(snapshot.record.sandbox, of.id);
    cleanup_json json_t *tags = snapshot.record.tags = json_pack("{s:{}}", tag);
    require(tags);
    require_int(begin(of, NULL, NULL), 0);
    struct operation_record made = operation;
    made.snapshot = &snapshot;
    require_ok(store_finish_operation(store, &made, &of, failure, false, &err), err);
}

static void require_snapshots(const char *node, const char *expected)
{
    cleanup_free struct stored_snapshot *all = NULL;
    cleanup_buf struct buf text = {0};
    size_t count = 0;
    require_ok(store_list_snapshots(store, node, &all, &count, &err), err);
    for (size_t i = 0; i < count; i++) {
        struct snapshot_record *record = &all[i].record;
        struct sandbox_record of = sandbox("a", STATE_RUNNING);
        require_same_makeup(&record->makeup, &of.makeup);
        require(record->has_memory && json_equal(record->variables, of.variables) && streq(record->name, "name"));
        buf_printf(&text, "%s:%s:%s:%s ", record->id,
                   record->kind == SNAPSHOT_TEMPLATE ? json_object_iter_key(json_object_iter(record->tags)) : "-",
                   all[i].manifest ? all[i].manifest : "-", all[i].receipt ? all[i].receipt : "-");
        snapshot_record_done(record);
        free(all[i].manifest);
        free(all[i].receipt);
    }
    require_text(buf_string(&text), expected);
}

STORE_TEST(store, a_snapshot_is_stored_only_with_success_and_outlives_its_sandbox)
{
    open_with_tenants();
    save_snapshot(sandbox("a", STATE_RUNNING), "z", "v1", NULL);
    save_snapshot(sandbox("a", STATE_RUNNING), "y", "v1", "it failed");
    save_snapshot(sandbox("a", STATE_RUNNING), "x", "v2", NULL);
    save(sandbox("a", STATE_DELETED), NULL);
    require_ok(store_prune(store, clock_wall() + 1, &err), err);
    require_ok(open_store(&err), err);
    require_snapshots("here", "z:v1:manifest:- x:v2:manifest:- ");
    require_snapshots("there", "");
}

STORE_TEST(store, a_snapshots_row_says_where_its_copies_are)
{
    open_with_tenants();
    save_snapshot(sandbox("a", STATE_RUNNING), "x", "v1", NULL);
    save_snapshot(sandbox("a", STATE_RUNNING), "y", "v2", NULL);
    require_ok(store_set_copies(store, "y", NULL, "{}", &err), err);
    require_snapshots("here", "x:v1:manifest:- y:v2:-:{} ");
    cleanup_strv char **receipts = NULL;
    require_ok(store_list_receipts(store, "here", &receipts, &err), err);
    require_text(receipts[0], "{}");
    require_text(receipts[1], NULL);
    require_ok(store_delete_snapshots(store, (char *[]){(char[]){"y"}, (char[]){"absent"}, NULL}, &err), err);
    require_snapshots("here", "x:v1:manifest:- ");
}

STORE_TEST(store, a_template_is_replaced_and_deleted_only_within_its_tenant)
{
    open_with_tenants();
    struct sandbox_record theirs = sandbox("b", STATE_RUNNING);
    TEXT_COPY(theirs.tenant, "theirs");
    save_snapshot(theirs, "w", "v1", NULL);
    save_snapshot(sandbox("a", STATE_RUNNING), "x", "v1", NULL);
    save_snapshot(sandbox("a", STATE_RUNNING), "y", "v2", NULL);
    save_snapshot(sandbox("a", STATE_RUNNING), "z", "v1", NULL);
    require_snapshots("here", "w:v1:manifest:- x:-:manifest:- y:v2:manifest:- z:v1:manifest:- ");
    require_ok(store_delete_template(store, "ours", "t", "name", &err), err);
    require_snapshots("here", "w:v1:manifest:- x:-:manifest:- y:-:manifest:- z:-:manifest:- ");
}

static void add_secret_event(int number, const char *kind)
{
    struct secret_event event = {.tenant = "ours", .secret = "secret", .at = number, .count = 1};
    snprintf(event.id, sizeof(event.id), "%032d", number);
    TEXT_COPY(event.kind, kind);
    require_ok(store_add_secret_events(store, &event, 1, &err), err);
}

STORE_TEST(store, a_trail_keeps_the_latest_events_of_each_kind)
{
    open_with_tenants();
    add_secret_event(0, "used");
    for (int number = 1; number <= 1001; number++)
        add_secret_event(number, "refused");
    require_int(sql("SELECT COUNT(*) FROM secret_events WHERE kind = 'refused'"), 1000);
    require_int(sql("SELECT MIN(happened_at) FROM secret_events WHERE kind = 'refused'"), 2);
    require_int(sql("SELECT COUNT(*) FROM secret_events WHERE kind = 'used'"), 1);
    store_close(TAKE(store));
}
