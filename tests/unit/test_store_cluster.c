/* What only a cluster stores: places, objects, usage and changes; and one host's rows on their way in. */
#include <pthread.h>

#include "common/clock.h"
#include "engine/store/audit.h"
#include "engine/store/changes.h"
#include "engine/store/events.h"
#include "engine/store/import.h"
#include "engine/store/objects.h"
#include "engine/store/places.h"
#include "engine/store/usage.h"
#include "engine/store/volumes.h"
#include "store_support.h"

#define RECEIPT "{\"node\":\"here\"}"

static struct error err;
static struct store *here, *there;
static struct node_record here_node;

static void put_snapshot(struct store *into, struct sandbox_record of, const char *id, enum snapshot_kind kind,
                         char *receipt)
{
    struct stored_snapshot snapshot = {.record = {.tenant = "ours",
                                                  .node = "here",
                                                  .kind = kind,
                                                  .has_memory = true,
                                                  .makeup = of.makeup,
                                                  .variables = of.variables,
                                                  .created_at = 5},
                                       .receipt = receipt};
    TEXT_COPY(snapshot.record.id, id);
    TEXT_COPY(snapshot.record.sandbox, of.id);
    put_sandbox(into, of, &(struct operation_record){.snapshot = &snapshot});
}

/* A sandbox "a" with a stored snapshot, a volume, and a webhook that is owed an event. */
static void furnish(struct store *into)
{
    struct webhook_change hook = {WEBHOOK_ADD, {.id = "w", .tenant = "ours", .kinds = 1, .enabled = true}, false};
    struct volume_record volume = {.id = "v", .tenant = "ours", .node = "here"};
    require_ok(store_change_webhook(into, &hook, &(struct webhook_record){0}, &err), err);
    require_ok(store_add_volume(into, &volume, &(struct quota_claim){0}, &err), err);
    put_snapshot(into, sandbox("a", STATE_RUNNING), "latest", SNAPSHOT_CHECKPOINT, (char[]){RECEIPT});
    put_sandbox(into, sandbox("a", STATE_RUNNING), &(struct operation_record){.event = {.tenant = "ours", .kind = 1}});
}

static void open_cluster(void)
{
    use_postgres();
    open_with_tenants();
    here = join_as("here", &here_node);
    there = join_as("there", NULL);
    furnish(here);
}

static void require_place(enum bearing_kind kind, const char *id, const char *new_home, const char *node)
{
    struct bearing bearing = {.kind = kind};
    struct place place;
    TEXT_COPY(bearing.id, id);
    require_ok(store_find_place(there, &bearing, new_home, &place, &err), err);
    require_text(place.node, node);
}

TEST(places, a_thing_is_where_its_sandbox_or_its_tenants_home_is)
{
    open_cluster();
    struct order_record order = {.id = "o", .tenant = "ours", .node = "there", .sandbox = "unmade"};
    require_ok(store_save_order(there, &order, false, &err), err);
    require_place(BEARING_SANDBOX, "a", "", "here");
    require_place(BEARING_SNAPSHOT, "latest", "", "here");
    require_place(BEARING_OPERATION, "o", "", "there");
    require_place(BEARING_SESSION, "absent", "", "");
    require_place(BEARING_HOME, "ours", "", "");
    require_place(BEARING_HOME, "ours", "here", "here");
    require_place(BEARING_VOLUME, "v", "there", "here");
    cleanup_strv char **homes = NULL;
    require_ok(store_list_homes(here, &homes, &err), err);
    require(strv_length(homes) == 1 && streq(homes[0], "ours"));
}

static void take_in(const char *subject, bool is_home, struct cargo *ret)
{
    cleanup_strv char **arrivals = NULL;
    require_ok(store_list_arrivals(there, is_home, &arrivals, &err), err);
    require_text(arrivals[0], subject);
    require_ok(store_load_cargo(there, subject, is_home, ret, &err), err);
    require_ok(store_accept_arrival(there, subject, &err), err);
}

TEST(places, all_that_a_lost_node_had_moves_and_then_it_is_forgotten)
{
    open_cluster();
    require_place(BEARING_HOME, "ours", "here", "here");
    put_snapshot(here, sandbox("a", STATE_RUNNING), "unstored", SNAPSHOT_AUTOMATIC, NULL);
    put_sandbox(here, sandbox("unmade", STATE_CREATING), NULL);
    require_int(store_move(there, &(struct subject){.id = "a"}, "here", "there", &err), -ESTALE);
    require_int(store_dismiss_node(there, &here_node, NODE_LOST, &err), 1);
    require_ok(store_forget_node(there, &here_node, &err), err);

    cleanup_free struct subject *orphans = NULL;
    size_t count;
    require_ok(store_list_orphans(there, "here", &orphans, &count, &err), err);
    require_int(count, 3);
    for (size_t i = 0; i < count; i++)
        require_ok(store_move(there, &orphans[i], "here", "there", &err), err);
    require_ok(store_accept_arrival(there, "unmade", &err), err);
    struct cargo cargo = {0};
    take_in("a", false, &cargo);
    require(cargo.sandbox_count == 1 && cargo.snapshot_count == 1);
    require(cargo.sandboxes->state == STATE_SUSPENDED && cargo.sandboxes->epoch == 2);
    require_int(cargo.sandboxes->recovered_from, 5);
    cargo_done(&cargo);
    take_in("ours", true, &cargo);
    require_int(cargo.volume_count, 1);
    cargo_done(&cargo);
    require_place(BEARING_SANDBOX, "unmade", "", "");

    require_ok(store_wind_up(there, "here", "there", &err), err);
    require_int(sql("SELECT node = 'there' FROM deliveries"), 1);
    require_ok(store_forget_node(there, &here_node, &err), err);
    struct roll roll;
    require_ok(store_list_nodes(there, &roll, &err), err);
    require(roll.count == 1 && streq(roll.nodes->id, "there"));
    free(roll.nodes);
}

static struct subject orphan(const char *id)
{
    cleanup_free struct subject *orphans = NULL;
    size_t count, i = 0;
    require_ok(store_list_orphans(there, "here", &orphans, &count, &err), err);
    while (i < count && !streq(orphans[i].id, id))
        i++;
    require(i < count);
    return orphans[i];
}

TEST(places, an_orphan_needs_the_same_cpus_only_to_wake_with_memory)
{
    open_cluster();
    require_place(BEARING_HOME, "ours", "here", "here");
    require(orphan("a").has_sandboxes && orphan("a").has_memory && orphan("a").size.memory_mib == 1024);
    require(!orphan("ours").has_sandboxes && !orphan("ours").has_memory);
    sql("UPDATE sandboxes SET state = 'stopped'");
    require(!orphan("a").has_memory);
    sql("UPDATE sandboxes SET state = 'running', volumes = '[]'");
    require(orphan("ours").has_sandboxes && orphan("ours").has_memory);
    sql("UPDATE snapshots SET has_memory = 0");
    require(orphan("ours").has_sandboxes && !orphan("ours").has_memory);
}

TEST(places, nothing_is_given_to_a_node_that_has_gone)
{
    open_cluster();
    sql("UPDATE nodes SET state = 'left' WHERE id = 'there'");
    require_int(store_move(here, &(struct subject){.id = "a"}, "here", "there", &err), -ESTALE);
    require_int(store_move(here, &(struct subject){.id = "a"}, "here", "forgotten", &err), -ESTALE);
    require_place(BEARING_SANDBOX, "a", "", "here");
}

TEST(places, a_deletion_that_a_loss_cuts_short_leaves_no_snapshot)
{
    open_cluster();
    put_sandbox(here, sandbox("a", STATE_DELETING), NULL);
    require_int(store_dismiss_node(there, &here_node, NODE_LOST, &err), 1);
    require_ok(store_move(there, &(struct subject){.id = "a"}, "here", "there", &err), err);
    require_ok(store_wind_up(there, "here", "there", &err), err);
    require_int(sql("SELECT COUNT(*) FROM snapshots"), 0);
}

static void *add_an_event(void *unused)
{
    put_sandbox(here, sandbox("a", STATE_PAUSED), &(struct operation_record){.event = {.tenant = "ours", .kind = 1}});
    return NULL;
}

TEST(events, an_operation_does_not_fail_over_a_webhook_that_is_being_removed)
{
    open_cluster();
    pthread_t thread;
    sql("BEGIN; DELETE FROM deliveries; DELETE FROM webhooks");
    require_int(pthread_create(&thread, NULL, add_an_event, NULL), 0);
    while (!sql("SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"))
        clock_sleep(10);
    sql("COMMIT");
    pthread_join(thread, NULL);
    require_int(sql("SELECT state = 'paused' FROM sandboxes"), 1);
}

TEST(changes, a_version_that_a_crash_has_lost_is_not_given_out_again)
{
    open_cluster();
    int64_t seen = sql("SELECT MAX(version) FROM changes");
    sql("DELETE FROM changes WHERE version = (SELECT MAX(version) FROM changes)");
    require_ok(store_add_template_entry(here, "ours", "name", "", 1, &err), err);
    require(sql("SELECT MAX(version) FROM changes") > seen);
}

TEST(objects, only_what_is_needed_stays_and_only_its_node_backs_a_volume_up)
{
    open_cluster();
    cleanup_free char *needed = NULL, *unneeded = NULL;
    require_ok(store_add_image(here, "digest", RECEIPT, &err), err);
    require_ok(store_add_image(here, "unneeded", RECEIPT, &err), err);
    require_ok(store_prune_images(here, INT64_MAX, &err), err);
    require_ok(store_find_image(there, "digest", &needed, &err), err);
    require_ok(store_find_image(there, "unneeded", &unneeded, &err), err);
    require(streq(needed, RECEIPT) && !unneeded);

    struct volume_backup backup;
    require_ok(store_put_backup(here, "v", &(struct volume_backup){needed, "own", 1}, &err), err);
    require_ok(store_put_backup(there, "v", &(struct volume_backup){needed, "stale", 2}, &err), err);
    require_ok(store_find_backup(there, "v", &backup, &err), err);
    require_text(backup.stamp, "own");
    free(backup.receipt);
    cleanup_strv char **uploads = NULL;
    require_ok(store_list_uploads(there, "here", &uploads, &err), err);
    require_int(strv_length(uploads), 3);
}

TEST(usage, counts_what_all_nodes_have)
{
    open_cluster();
    struct sandbox_record resting = sandbox("b", STATE_SUSPENDED);
    TEXT_COPY(resting.node, "there");
    put_sandbox(there, resting, NULL);
    cleanup_json json_t *usage = json_object(), *expected = json_pack("{s:[iiiii]}", "ours", 1, 2, 1024, 20487, 1);
    require_ok(store_count_usage(here, "theirs", 7, usage, &err), err);
    require_int(json_object_size(usage), 0);
    require_ok(store_count_usage(here, "", 7, usage, &err), err);
    require(json_equal(usage, expected));
    struct cargo all = {0};
    require_ok(store_list_sandboxes(here, "ours", &all.sandboxes, &all.sandbox_count, &err), err);
    require_int(all.sandbox_count, 2);
    cargo_done(&all);

    require_int(store_spend(here, "ours", 1, &err), 1);
    sql("UPDATE rates SET spent_until = spent_until + 3600000000");
    require_int(store_spend(there, "ours", 1, &err), 0);
    sql("UPDATE rates SET spent_until = 0");
    require_int(store_spend(there, "ours", 1, &err), 1);
}

TEST(changes, a_node_learns_of_anothers_templates_and_settings)
{
    open_cluster();
    int64_t version = sql("SELECT MAX(version) FROM changes");
    put_snapshot(here, sandbox("a", STATE_RUNNING), "release", SNAPSHOT_TEMPLATE, NULL);
    cleanup_free struct shared_change *changes = NULL;
    size_t count;
    require_ok(store_list_changes(there, version, &changes, &count, &err), err);
    require(count == 1 && changes->part == SHARED_TEMPLATES && streq(changes->tenant, "ours"));
    cleanup_json json_t *entries = json_object();
    struct cargo releases = {0};
    require_ok(store_list_releases(there, "ours", &releases.snapshots, &releases.snapshot_count, entries, &err), err);
    require(releases.snapshot_count == 1 && streq(releases.snapshots->record.id, "release"));
    cargo_done(&releases);

    cleanup_free char *first = NULL, *kept = NULL, *replaced = NULL;
    require_ok(store_share_setting(here, "name", "first", false, &first, &err), err);
    require_ok(store_share_setting(there, "name", "second", false, &kept, &err), err);
    require_ok(store_share_setting(there, "name", "third", true, &replaced, &err), err);
    require(streq(first, "first") && streq(kept, "first") && streq(replaced, "third"));
}

TEST(import, every_row_arrives_and_an_attempt_can_be_repeated)
{
    open_with_tenants();
    furnish(store);
    put_sandbox(store, sandbox("gone", STATE_SUSPENDED), NULL);
    sql("UPDATE sandboxes SET snapshot = 'absent' WHERE id = 'gone'");
    require_ok(store_add_audit(store, &(struct audit_record){.id = "1", .detail = "\"cut\\ \xe2\x82"}, 1, &err), err);
    sql("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) "
        "INSERT INTO template_entries SELECT 'ours', i, hex(zeroblob(500)), 9007199254740993 FROM n");
    static struct store *host;
    host = TAKE(store);
    use_postgres();
    require_ok(open_store(&err), err);
    for (int i = 0; i < 2; i++) {
        require_ok(store_begin_import(store, host, "here", &err), err);
        require_ok(store_import(store, host, &(struct node_record){.id = "here", .state = NODE_LEFT}, &err), err);
    }
    require_int(store_begin_import(store, host, "there", &err), -EEXIST);
    require_int(store_finish_import(store, "there", &err), 0);
    require_int(store_finish_import(store, "here", &err), 1);
    require_int(store_begin_import(store, host, "here", &err), -EEXIST);
    store_close(TAKE(host));

    require_int(sql("SELECT COUNT(*) FROM template_entries WHERE created_at = 9007199254740993"), 3000);
    require_int(sql("SELECT starts_with(detail, '\"cut\\ ') FROM audit_records"), 1);
    require_int(sql("SELECT metadata::json ->> 'it''s' = '\"quoted\"' AND volumes IS NULL FROM sandboxes"), 1);
    require_int(sql("SELECT string_agg(state, ' ' ORDER BY id) = 'running deleting' FROM sandboxes"), 1);
    require_int(sql("SELECT node = 'here' FROM deliveries"), 1);
    require_int(sql("SELECT tenant = 'ours' AND node = 'here' FROM homes"), 1);
    require_int(sql("SELECT COUNT(*) FROM changes WHERE tenant <> ''"), 2);
}

TEST(connection, a_probe_tells_whether_the_database_answers_and_never_quotes_the_url)
{
    open_cluster();
    char address[64];
    store_local_address(here, address, sizeof(address));
    require(!isempty(address));
    require_ok(store_probe(getenv("ALCOVE_TEST_POSTGRES"), &err), err);
    cleanup_free char *absent = xasprintf("host=%s", scratch_path("no-socket"));
    require_int(store_probe(absent, &err), -EAGAIN);
    require_int(store_check_url("postgresql://user:hidden%zz@host", &err), -EINVAL);
    require(!strstr(err.message, "hidden"));
}
