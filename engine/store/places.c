#include "engine/store/places.h"

#include "common/buf.h"
#include "common/clock.h"
#include "engine/store/internal.h"

#define BATCH "64"

/* The sandboxes of the subject $1 on the node $2. It is a home if $3 is 1. */
#define MEMBERS                                                                                                      \
    "SELECT id FROM sandboxes WHERE id = $1 AND node = $2 AND $3 = 0 AND state <> 'deleted' UNION ALL "              \
    "SELECT id FROM sandboxes WHERE tenant = $1 AND node = $2 AND $3 = 1 AND state <> 'deleted' AND volumes IS NOT " \
    "NULL"
/* An order comes before its sandbox, and outlives it. */
#define OPEN_ORDERS "finished_at = 0 AND sandbox IN (SELECT $1 UNION ALL " MEMBERS ") AND node = $2"

static void give(struct db *db, const char *subject, bool is_home, const char *node)
{
    db_run(db, "INSERT INTO arrivals VALUES ($1, $2, $3) ON CONFLICT (subject) DO UPDATE SET node = $3", "sis", subject,
           (int64_t)is_home, node);
}

static void find_subject(struct db *db, const struct bearing *bearing, char ret[static ID_SIZE])
{
    static const char *const queries[BEARING_KINDS] = {
        [BEARING_OPERATION] = ("SELECT sandbox FROM orders WHERE id = $1 "
                               "UNION ALL SELECT sandbox FROM operations WHERE id = $1"),
        [BEARING_SESSION] = "SELECT sandbox FROM sessions WHERE id = $1",
        [BEARING_SNAPSHOT] = "SELECT sandbox FROM snapshots WHERE id = $1",
        [BEARING_VOLUME] = "SELECT tenant FROM volumes WHERE id = $1",
    };
    const char *sql = queries[bearing->kind];
    cleanup_strv char **found = sql ? db_texts(db, db_query(db, sql, "s", bearing->id)) : NULL;
    text_copy(ret, ID_SIZE, found ? found[0] ?: "" : bearing->id);
}

static void find_node(struct db *db, bool is_home, struct place *place)
{
    const char *sql = is_home ? "SELECT node, 0 FROM homes WHERE tenant = $1"
                              : "SELECT node, (state = 'deleted')::INT FROM sandboxes WHERE id = $1 UNION ALL "
                                "SELECT node, 0 FROM orders WHERE sandbox = $1 AND finished_at = 0 ORDER BY 2 LIMIT 1";
    for (struct db_rows *rows = db_query(db, sql, "s", place->subject); db_next(db, rows);) {
        TEXT_COPY(place->node, db_text(rows, 0));
        place->deleted = db_int(rows, 1);
    }
}

int store_find_place(struct store *store, const struct bearing *bearing, const char *new_home, struct place *ret,
                     struct error *err)
{
    bool is_home = bearing_is_for_home(bearing);
    struct db *db = db_begin(store->database, DB_SYNCED);
    *ret = (struct place){0};
    find_subject(db, bearing, ret->subject);
    find_node(db, is_home, ret);
    if (is_home && isempty(ret->node) && !isempty(new_home)) {
        if (db_run(db, "INSERT INTO homes VALUES ($1, $2) ON CONFLICT DO NOTHING", "ss", ret->subject, new_home) > 0)
            give(db, ret->subject, true, new_home);
        find_node(db, true, ret);
    }
    return db_commit(db, err);
}

int store_list_homes(struct store *store, char ***ret_tenants, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    *ret_tenants = db_texts(db, db_query(db, "SELECT tenant FROM homes WHERE node = $1", "s", store->node));
    return db_commit(db, err);
}

/* Of a row of sandboxes: whether it would wake with memory. */
#define REMEMBERS                                                                                                   \
    "(state <> 'stopped' AND EXISTS (SELECT 1 FROM snapshots WHERE id = sandboxes.snapshot AND has_memory = 1 AND " \
    "receipt <> ''))"

/* Those that ran come sooner, but by chance, so that those which no node can take hold up no others. */
int store_list_orphans(struct store *store, const char *node, struct subject **ret, size_t *ret_count,
                       struct error *err)
{
    struct buf subjects = {0};
    struct db *db = db_begin(store->database, DB_PLAIN);
    struct db_rows *rows = db_query(
        db,
        "SELECT * FROM (SELECT homes.tenant, 1, (COUNT(id) > 0)::INT, COALESCE(MAX(" REMEMBERS "::INT), 0), 0, 0, "
        "0 AS late FROM homes LEFT JOIN sandboxes ON sandboxes.tenant = homes.tenant AND sandboxes.node = $1 "
        "AND state <> 'deleted' AND volumes IS NOT NULL WHERE homes.node = $1 GROUP BY homes.tenant "
        "UNION ALL SELECT id, 0, 1, " REMEMBERS "::INT, cpus, memory_mib, (state <> 'running')::INT FROM sandboxes "
        "WHERE node = $1 AND state <> 'deleted' AND volumes IS NULL "
        "UNION ALL SELECT DISTINCT sandbox, 0, 0, 0, 0, 0, 0 FROM orders WHERE node = $1 AND finished_at = 0 AND NOT "
        "EXISTS (SELECT 1 FROM sandboxes WHERE id = orders.sandbox AND state <> 'deleted')"
        ") AS orphans ORDER BY random() * (1 + 15 * late) LIMIT " BATCH,
        "s", node);
    for (*ret_count = 0; db_next(db, rows); ++*ret_count) {
        struct subject subject = {.is_home = db_int(rows, 1),
                                  .has_sandboxes = db_int(rows, 2),
                                  .has_memory = db_int(rows, 3),
                                  .size = {.cpus = db_int(rows, 4), .memory_mib = db_int(rows, 5)}};
        TEXT_COPY(subject.id, db_text(rows, 0));
        buf_append(&subjects, &subject, sizeof(subject));
    }
    *ret = (void *)subjects.memory;
    return db_commit(db, err);
}

/* Keeps it from joining again until the transaction has ended. */
static void require_gone(struct db *db, const char *node)
{
    db_lock(db, "node", node, false);
    if (!db_any(db, db_query(db, "SELECT 1 FROM nodes WHERE id = $1 AND state IN ('lost', 'left')", "s", node)))
        db_fail(db, ESTALE, "the node has come back");
}

/* It may have been chosen before a long upload. Nobody would look for what was given to one that is forgotten. */
static void require_present(struct db *db, const char *node)
{
    db_lock(db, "node", node, true);
    if (!db_any(db, db_query(db, "SELECT 1 FROM nodes WHERE id = $1 AND state NOT IN ('lost', 'left')", "s", node)))
        db_fail(db, ESTALE, "the node that was to take over has gone");
}

static void fall_back(struct db *db, struct sandbox_record *sandbox)
{
    struct fallback found = {0};
    struct db_rows *rows = db_query(db, "SELECT has_memory, created_at FROM snapshots WHERE id = $1 AND receipt <> ''",
                                    "s", record_restart_point(sandbox));
    while (db_next(db, rows))
        found = (struct fallback){true, db_int(rows, 0), db_int(rows, 1)};
    record_fall_back(sandbox, &found, clock_wall());
}

static void move_sandbox(struct db *db, struct sandbox_record *sandbox, const char *to)
{
    if (sandbox->state == STATE_CREATING) { /* Nobody was told of it, unless by an order, which makes it again. */
        db_run(db, "DELETE FROM sandboxes WHERE id = $1", "s", sandbox->id);
        return;
    }
    db_run(db,
           "UPDATE operations SET state = 'failed', failure = 'its node was lost', finished_at = $1 "
           "WHERE sandbox = $2 AND state = 'running'",
           "is", clock_wall(), sandbox->id);
    db_run(db, "DELETE FROM snapshots WHERE sandbox = $1 AND template_id = '' AND receipt IS NULL", "s", sandbox->id);
    if (sandbox->state == STATE_DELETING || record_is_builder(sandbox))
        sandbox->state = STATE_DELETED;
    else if (!isempty(sandbox->slot))
        fall_back(db, sandbox);
    if (sandbox->state != STATE_DELETED) /* Else it does not arrive, and store_wind_up() drops them. */
        db_run(db, "UPDATE snapshots SET node = $1, manifest = NULL WHERE sandbox = $2 AND template_id = ''", "ss", to,
               sandbox->id);
    TEXT_COPY(sandbox->node, to);
    sandbox->epoch++;
    save_sandbox(db, sandbox);
}

static void load_members(struct db *db, const char *subject, const char *node, int64_t is_home, struct cargo *ret)
{
    static char *query;
    const char *sql = table_select(&sandbox_table, "id IN (" MEMBERS ") ORDER BY started_at, id", &query);
    ret->sandboxes =
        table_load_all(db, &sandbox_table, db_query(db, sql, "ssi", subject, node, is_home), &ret->sandbox_count);
}

int store_move(struct store *store, const struct subject *subject, const char *from, const char *to, struct error *err)
{
    const char *id = subject->id;
    int64_t is_home = subject->is_home;
    __attribute__((cleanup(cargo_done))) struct cargo cargo = {0};
    struct db *db = db_begin(store->database, DB_SYNCED);
    if (!streq(from, store->node))
        require_gone(db, from);
    require_present(db, to);
    int moved = db_run(db, "UPDATE orders SET node = $4 WHERE " OPEN_ORDERS, "ssis", id, from, is_home, to);
    load_members(db, id, from, is_home, &cargo);
    for (size_t i = 0; i < cargo.sandbox_count; i++, moved++)
        move_sandbox(db, &cargo.sandboxes[i], to);
    if (is_home) {
        moved += db_run(db, "UPDATE homes SET node = $1 WHERE tenant = $2 AND node = $3", "sss", to, id, from);
        db_run(db, "UPDATE volumes SET node = $1 WHERE tenant = $2 AND node = $3", "sss", to, id, from);
        db_run(db, "UPDATE builds SET node = $1 WHERE tenant = $2 AND node = $3", "sss", to, id, from);
    }
    if (moved > 0)
        give(db, id, is_home, to);
    return db_commit(db, err);
}

int store_wind_up(struct store *store, const char *node, const char *heir, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    require_gone(db, node);
    db_run(db,
           "DELETE FROM snapshots WHERE node = $1 AND kind <> 'template' AND (template_id <> '' OR NOT EXISTS "
           "(SELECT 1 FROM sandboxes WHERE id = snapshots.sandbox AND state <> 'deleted'))",
           "s", node);
    if (db_run(db, "UPDATE deliveries SET node = $1 WHERE node = $2", "ss", heir, node) > 0)
        note_change(store, db, SHARED_WEBHOOKS, "");
    return db_commit(db, err);
}

void cargo_done(struct cargo *cargo)
{
    for (size_t i = 0; i < cargo->sandbox_count; i++)
        record_done(&cargo->sandboxes[i]);
    for (size_t i = 0; i < cargo->snapshot_count; i++)
        stored_snapshot_done(&cargo->snapshots[i]);
    for (size_t i = 0; i < cargo->order_count; i++)
        order_record_done(&cargo->orders[i]);
    for (size_t i = 0; i < cargo->build_count; i++)
        build_record_done(&cargo->builds[i]);
    free(cargo->sandboxes);
    free(cargo->snapshots);
    free(cargo->orders);
    free(cargo->volumes);
    free(cargo->builds);
    *cargo = (struct cargo){0};
}

/* In random order, so that a volume that cannot be fetched holds up no other home. */
int store_list_arrivals(struct store *store, bool homes, char ***ret, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    *ret = db_texts(
        db, db_query(db, "SELECT subject FROM arrivals WHERE node = $1 AND is_home = $2 ORDER BY random() LIMIT " BATCH,
                     "si", store->node, (int64_t)homes));
    return db_commit(db, err);
}

int store_load_cargo(struct store *store, const char *subject, bool is_home, struct cargo *ret, struct error *err)
{
    static char *snapshots, *orders, *volumes, *builds;
    const char *node = store->node, *of_home = "tenant = $1 AND node = $2 ORDER BY created_at, id";
    struct db *db = db_begin(store->database, DB_PLAIN);
    load_members(db, subject, node, is_home, ret);
    const char *sql =
        table_select(&snapshot_table,
                     "sandbox IN (" MEMBERS ") AND node = $2 AND template_id = '' ORDER BY created_at, id", &snapshots);
    struct db_rows *rows = db_query(db, sql, "ssi", subject, node, (int64_t)is_home);
    ret->snapshots = table_load_all(db, &snapshot_table, rows, &ret->snapshot_count);
    sql = table_select(&order_table, OPEN_ORDERS " ORDER BY created_at, id", &orders);
    rows = db_query(db, sql, "ssi", subject, node, (int64_t)is_home);
    ret->orders = table_load_all(db, &order_table, rows, &ret->order_count);
    if (is_home) {
        rows = db_query(db, table_select(&volume_table, of_home, &volumes), "ss", subject, node);
        ret->volumes = table_load_all(db, &volume_table, rows, &ret->volume_count);
        rows = db_query(db, table_select(&build_table, of_home, &builds), "ss", subject, node);
        ret->builds = table_load_all(db, &build_table, rows, &ret->build_count);
    }
    return db_commit(db, err);
}

int store_accept_arrival(struct store *store, const char *subject, struct error *err)
{
    struct db *db = db_begin(store->database, DB_PLAIN);
    db_run(db, "DELETE FROM arrivals WHERE subject = $1 AND node = $2", "ss", subject, store->node);
    return db_commit(db, err);
}
