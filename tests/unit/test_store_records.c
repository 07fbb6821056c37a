/* What the store keeps besides sandboxes and snapshots, on both databases. */
#include "engine/store/audit.h"
#include "engine/store/events.h"
#include "engine/store/sessions.h"
#include "engine/store/tenants.h"
#include "engine/store/volumes.h"
#include "engine/store/warm.h"
#include "store_support.h"

static struct error err;

static void require_audit(struct audit_query query, const char *expected)
{
    cleanup_free struct audit_record *records = NULL;
    cleanup_buf struct buf ids = {0};
    size_t count;
    query.limit = 10;
    require_ok(store_list_audit(store, &query, &records, &count, &err), err);
    for (size_t i = 0; i < count; i++)
        buf_puts(&ids, records[i].id);
    require_text(buf_string(&ids), expected);
}

STORE_TEST(records, the_audit_log_is_narrowed_and_pruned_by_tenant_and_kind)
{
    const struct audit_record *records = (const struct audit_record[]){
        {.id = "1", .tenant = "ours", .kind = "use"},
        {.id = "2", .tenant = "theirs", .kind = "use", .target = "t"},
        {.id = "3", .tenant = "ours", .kind = "change", .target = "t"},
        {.id = "4", .tenant = "ours", .kind = "use"},
    };
    open_with_tenants();
    for (int i = 0; i < 2; i++)
        require_ok(store_add_audit(store, records, 4, &err), err);
    for (int up = 0; up < 2; up++) {
        require_audit((struct audit_query){.after = "1", .before = "4", .oldest_first = up}, up ? "23" : "32");
        require_audit((struct audit_query){.tenant = "ours", .oldest_first = up}, up ? "134" : "431");
        require_audit((struct audit_query){.kind = "use", .oldest_first = up}, up ? "124" : "421");
        require_audit((struct audit_query){.tenant = "ours", .kind = "use", .oldest_first = up}, up ? "14" : "41");
        require_audit((struct audit_query){.target = "t", .oldest_first = up}, up ? "23" : "32");
    }
    require_int(store_prune_audit(store, "0", 1, 10, &err), 1);
    require_int(store_prune_audit(store, "3", 1, 10, &err), 1);
    require_audit((struct audit_query){0}, "43");
    require_int(sql("SELECT SUM(records) FROM audit_counts"), 2);
}

STORE_TEST(records, text_that_is_not_utf8_is_stored)
{
    cleanup_free struct audit_record *found = NULL;
    size_t count;
    open_with_tenants();
    require_ok(store_add_audit(store, &(struct audit_record){.id = "1", .detail = "\xff cut \xe2\x82"}, 1, &err), err);
    require_ok(store_list_audit(store, &(struct audit_query){.limit = 1}, &found, &count, &err), err);
    require(count == 1 && strstr(found->detail, " cut "));
    require_audit((struct audit_query){.target = "\xff"}, "");
}

static void happen(const char *id, int64_t kind)
{
    struct operation_record operation = {.event = {.tenant = "ours", .kind = kind}};
    TEXT_COPY(operation.event.sandbox, id);
    put_sandbox(store, sandbox(id, STATE_RUNNING), &operation);
}

/* Their kinds, as the digits of a number. */
static int64_t list_events(const char *id, int64_t kinds, bool oldest_first)
{
    struct history_query query = {.tenant = "ours", .kinds = kinds, .limit = 10, .oldest_first = oldest_first};
    cleanup_free struct lifecycle_event *events = NULL;
    size_t count;
    int64_t digits = 0;
    TEXT_COPY(query.sandbox, id);
    require_ok(store_list_events(store, &query, &events, &count, &err), err);
    for (size_t i = 0; i < count; i++)
        digits = 10 * digits + events[i].kind;
    return digits;
}

STORE_TEST(records, events_are_listed_in_order_and_pruned)
{
    open_with_tenants();
    happen("a", 1);
    happen("b", 2);
    happen("a", 4);
    require_int(list_events("", HAPPENINGS_ALL, false), 421);
    require_int(list_events("", 3, true), 12);
    require_int(list_events("a", HAPPENINGS_ALL, false), 41);
    require_int(list_events("a", HAPPENINGS_ALL, true), 14);
    require_int(store_prune_events(store, "0", 2, 10, &err), 1);
    require_int(list_events("", HAPPENINGS_ALL, true), 24);
    require_int(store_prune_events(store, "g", 2, 10, &err), 2);
}

STORE_TEST(records, a_webhook_is_owed_the_events_that_it_asks_for)
{
    struct webhook_change change = {WEBHOOK_ADD, {.id = "w", .tenant = "ours", .kinds = 7, .enabled = true}, false};
    struct webhook_record hook;
    struct backlog backlog;
    open_with_tenants();
    require_ok(store_change_webhook(store, &change, &hook, &err), err);
    for (int64_t kind = 1; kind <= 8; kind *= 2)
        happen("a", kind);
    require_ok(store_read_backlog(store, "w", 2, &backlog, &err), err);
    require(backlog.size == 2 && backlog.dropped == 1 && backlog.next.event.kind == 2);
    require_ok(store_settle_delivery(store, "w", backlog.next.event.id, INT64_MAX, &err), err);
    require_ok(store_read_backlog(store, "w", 2, &backlog, &err), err);
    require_int(backlog.next.event.kind, 4);
    require_ok(store_settle_delivery(store, "w", backlog.next.event.id, 0, &err), err);

    change = (struct webhook_change){WEBHOOK_UPDATE, {.id = "w", .name = "new"}, false};
    require_ok(store_change_webhook(store, &change, &hook, &err), err);
    require_ok(store_read_backlog(store, "w", 2, &backlog, &err), err);
    require(backlog.size == 1 && backlog.next.attempts == 1 && backlog.next.due_at == 1);
    cleanup_free struct webhook_record *all = NULL;
    size_t count;
    require_ok(store_list_webhooks(store, &all, &count, &err), err);
    require(count == 1 && streq(all->name, "new") && all->kinds == 7);
    change.verb = WEBHOOK_REMOVE;
    require_ok(store_change_webhook(store, &change, &hook, &err), err);
    require_int(store_change_webhook(store, &change, &hook, &err), -ENOENT);
}

static int put_session(const char *id, const char *key, const char *fingerprint)
{
    struct session_record session = {.tenant = "ours",
                                     .sandbox = "a",
                                     .kind = "exec",
                                     .state = SESSION_PENDING,
                                     .target = json_object(),
                                     .command = json_object(),
                                     .expires_at = INT64_MAX};
    TEXT_COPY(session.id, id);
    TEXT_COPY(session.key, key);
    TEXT_COPY(session.fingerprint, fingerprint);
    int r = store_put_session(store, &session, NULL, &err);
    session_record_done(&session);
    return r;
}

static void require_sessions(const char *kind, const char *expected)
{
    cleanup_free struct session_record *all = NULL;
    cleanup_buf struct buf text = {0};
    size_t count;
    require_ok(store_list_sessions(store, "ours", "a", kind, INT64_MAX, 10, &all, &count, &err), err);
    for (size_t i = 0; i < count; i++) {
        buf_printf(&text, "%s:%s ", all[i].id, all[i].state);
        session_record_done(&all[i]);
    }
    require_text(buf_string(&text), expected);
}

STORE_TEST(records, a_session_goes_through_its_states)
{
    open_with_tenants();
    for (const char *const *id = (const char *[]){"w", "x", "y", "z", NULL}; *id; id++)
        require_int(put_session(*id, *id, "request"), 0);
    require_int(put_session("again", "x", "request"), 1);
    require_int(put_session("again", "x", "another"), -EEXIST);
    char first[SLOT_SIZE] = "first", second[SLOT_SIZE] = "second";
    require_int(store_claim_session(store, "x", first, &err), 1);
    require_int(store_claim_session(store, "x", second, &err), 0);
    require_text(second, "first");
    require_ok(store_count_attachment(store, "x", &err), err);
    require_ok(store_close_session(store, "x", &(struct error){0}, &err), err);
    require_ok(store_close_session(store, "y", &(struct error){ENOENT, "no such program"}, &err), err);

    struct session_record session = {.id = "z", .kind = "exec", .tenant = "theirs"};
    require_int(store_find_session(store, &session, &err), -ENOENT);
    require_int(store_revoke_session(store, &session, &err), -ENOENT);
    require_sessions(NULL, "z:pending y:failed x:closed w:pending ");
    TEXT_COPY(session.tenant, "ours");
    require_ok(store_revoke_session(store, &session, &err), err);
    session_record_done(&session);
    put_sandbox(store, sandbox("a", STATE_DELETED), NULL);
    sql("UPDATE sessions SET expires_at = 1 WHERE id = 'y'");
    require_ok(store_prune_sessions(store, &err), err);
    require_sessions("exec", "z:revoked x:closed w:closed ");
}

STORE_TEST(records, a_secret_takes_only_its_next_version_and_its_trail_outlives_it)
{
    cleanup_json json_t *none = json_array();
    struct secret_record secret = {.id = "s", .tenant = "ours", .version = 1, .scope.hosts = none, .labels = none};
    struct secret_event event = {.id = "1", .tenant = "ours", .secret = "s", .name = "name", .kind = "deleted"};
    open_with_tenants();
    require_ok(store_put_secret(store, &secret, &event, &err), err);
    secret.version = 3;
    require_int(store_put_secret(store, &secret, &event, &err), -EAGAIN);
    secret.version = 2;
    require_ok(store_put_secret(store, &secret, &event, &err), err);
    require_ok(store_delete_secret(store, &event, &err), err);
    require_int(store_put_secret(store, &secret, &event, &err), -ENOENT);
    cleanup_free struct secret_event *trail = NULL;
    size_t count;
    require_ok(store_list_secret_events(store, "ours", "", "name", &trail, &count, &err), err);
    require_int(count, 1);
}

STORE_TEST(records, an_order_is_placed_once_and_pruned_only_when_finished)
{
    struct order_record order = {.id = "o", .tenant = "ours", .node = "here", .sandbox = "a", .verb = "pause"}, earlier;
    struct idempotency key = {"key", "request"};
    struct error none = {0}, busy = {EBUSY, "busy"};
    cleanup_free struct order_record *open = NULL, *all = NULL;
    size_t count;
    open_with_tenants();
    require_int(store_place_order(store, &order, &key, &busy, &earlier, &err), -EBUSY);
    require_int(store_place_order(store, &order, &key, &none, &earlier, &err), 0);
    require_int(store_place_order(store, &order, &key, &busy, &earlier, &err), 1);
    put_sandbox(store, sandbox("a", STATE_RUNNING), &(struct operation_record){.order = "o"});
    put_sandbox(store, sandbox("a", STATE_RUNNING), NULL);
    require_ok(store_prune_orders(store, INT64_MAX, &err), err);
    require_ok(store_list_open_orders(store, "here", &open, &count, &err), err);
    require(count == 1 && streq(open->last_part, "test"));
    require_ok(store_list_orders(store, "ours", "", "a", &all, &count, &err), err);
    require_int(count, 2);
    order.finished_at = 1;
    require_ok(store_save_order(store, &order, true, &err), err);
    require_ok(store_prune_orders(store, 2, &err), err);
    require_int(sql("SELECT COUNT(*) FROM orders"), 0);
}

static int change_roster(struct roster_change change)
{
    struct roster roster = {0};
    int r = store_change_roster(store, &change, &roster, &err);
    free(roster.tenants);
    free(roster.keys);
    return r < 0 ? r : (int)(10 * roster.tenant_count + roster.key_count);
}

STORE_TEST(records, a_tenant_goes_only_when_it_owns_nothing)
{
    struct tenant_record tenant = {.id = "t", .name = "new"};
    struct key_record key = {.id = "k", .tenant = "t", .digest = "old"};
    require_ok(open_store(&err), err);
    require_int(change_roster((struct roster_change){ROSTER_ADD_TENANT, .tenant = tenant}), 10);
    require_int(change_roster((struct roster_change){ROSTER_ADD_TENANT, .tenant = tenant}), -EBUSY);
    require_int(change_roster((struct roster_change){ROSTER_ADD_KEY, .key = key}), 11);
    tenant.quotas[QUOTA_CPUS] = 7;
    TEXT_COPY(key.digest, "new");
    require_int(change_roster((struct roster_change){ROSTER_SET_QUOTAS, .tenant = tenant}), 11);
    require_int(change_roster((struct roster_change){ROSTER_ROTATE_KEY, .key = key}), 11);
    struct roster roster;
    require_ok(store_read_roster(store, &roster, &err), err);
    require(roster.tenants->quotas[QUOTA_CPUS] == 7 && streq(roster.keys->old_digest, "old"));
    free(roster.tenants);
    free(roster.keys);
    require_int(change_roster((struct roster_change){ROSTER_DELETE_KEY, .key = key}), 10);

    struct volume_record volume = {.id = "v", .tenant = "t", .node = "here"};
    cleanup_free struct volume_record *volumes = NULL;
    size_t count;
    require_ok(store_add_volume(store, &volume, &(struct quota_claim){0}, &err), err);
    require_ok(store_list_volumes(store, "here", &volumes, &count, &err), err);
    require_int(count, 1);
    struct roster_change removal = {ROSTER_DELETE_TENANT, .tenant = tenant};
    require_error(change_roster(removal), err, EBUSY, "the tenant still has volumes");
    require_ok(store_delete_volume(store, "v", &err), err);
    require_int(change_roster(removal), 0);
    require_int(store_add_volume(store, &volume, &(struct quota_claim){0}, &err), -ENOENT);
}

STORE_TEST(records, a_build_is_stored_with_its_tags_and_a_pinned_pool_goes_with_its_release)
{
    cleanup_json json_t *tags = json_pack("{s:{}}", "v1"), *entries = json_object();
    struct stored_snapshot layer = {.record = {.id = "s",
                                               .tenant = "ours",
                                               .node = "here",
                                               .kind = SNAPSHOT_LAYER,
                                               .makeup.runtime = "its",
                                               .variables = tags,
                                               .template_id = "t"}};
    struct build_record build = {.id = "b", .tenant = "ours", .node = "here", .tags = tags};
    cleanup_free struct build_record *builds = NULL;
    cleanup_free struct warm_rule *rules = NULL;
    cleanup_free char *runtime = NULL;
    size_t count;
    open_with_tenants();
    require_ok(store_save_build(store, &build, &err), err);
    require_int(store_retag(store, &layer.record, tags, true, &build, &err), -ENOENT);
    put_sandbox(store, sandbox("a", STATE_DELETED), &(struct operation_record){.snapshot = &layer});
    build.finished_at = 5;
    require_ok(store_retag(store, &layer.record, tags, true, &build, &err), err);
    require_ok(store_find_runtime(store, "here", &runtime, &err), err);
    require_text(runtime, "its");
    require_ok(store_list_builds(store, "here", &builds, &count, &err), err);
    require(count == 1 && builds->finished_at == 5);
    build_record_done(builds);
    require_ok(store_add_template_entry(store, "ours", "name", NULL, 1, &err), err);
    require_ok(store_list_template_entries(store, entries, &err), err);
    require(json_object_get(json_object_get(entries, "ours"), "name"));

    require_ok(store_put_warm_rule(store, &(struct warm_rule){.id = "r", .tenant = "ours", .snapshot = "s"}, &err),
               err);
    require_ok(store_list_warm_rules(store, &rules, &count, &err), err);
    require_int(count, 1);
    require_ok(store_disown_snapshot(store, "s", &err), err);
    require_int(sql("SELECT kind = 'passing' FROM snapshots"), 1);
    require_ok(store_delete_snapshots(store, (char *[]){layer.record.id, NULL}, &err), err);
    require_ok(store_delete_build(store, "b", &err), err);
    require_int(sql("SELECT (SELECT COUNT(*) FROM warm_rules) + (SELECT COUNT(*) FROM builds)"), 0);
}
