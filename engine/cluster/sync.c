/* A round asks the store what has changed, which is nearly always nothing, and reads those parts again. All who come
 * while one is under way share the next, so a busy node still has only one question open.
 *
 * The clerk does the reading, since it also writes this node's own changes, and so the loop sees both in their order.
 */
#include "engine/cluster/internal.h"
#include "engine/event/webhook.h"
#include "engine/secret/secrets.h"
#include "engine/store/changes.h"
#include "engine/store/events.h"
#include "engine/store/tenants.h"
#include "engine/store/warm.h"

struct waiter {
    cluster_callback *done;
    void *data;
};

/* One part, as it is now. */
struct reading {
    struct shared_change change;
    struct engine *engine;
    struct round *round;
    void *records;
    size_t count;
    struct roster roster;
    json_t *entries;
    struct error error;
};

struct round {
    struct engine *engine;
    struct buf waiters;
    int64_t version;
    struct shared_change *changes;
    size_t count, pending;
    struct error error;
};

static void read_part(void *data)
{
    struct reading *reading = data;
    struct store *store = reading->engine->store;
    struct error *err = &reading->error;
    struct roll roll = {0};
    switch (reading->change.part) {
    case SHARED_NODES:
        store_list_nodes(store, &roll, err);
        reading->records = roll.nodes;
        reading->count = roll.count;
        break;
    case SHARED_ROSTER:
        store_read_roster(store, &reading->roster, err);
        break;
    case SHARED_TEMPLATES:
        reading->entries = json_object();
        store_list_releases(store, reading->change.tenant, (void *)&reading->records, &reading->count, reading->entries,
                            err);
        break;
    case SHARED_WARM_RULES:
        store_list_warm_rules(store, (void *)&reading->records, &reading->count, err);
        break;
    case SHARED_WEBHOOKS:
        store_list_webhooks(store, (void *)&reading->records, &reading->count, err);
        break;
    default:
        break;
    }
}

static void take_part(struct reading *reading)
{
    struct engine *engine = reading->engine;
    enum shared_part part = reading->error.code == 0 ? reading->change.part : SHARED_PARTS;
    if (part == SHARED_NODES)
        directory_replace(engine->cluster, (struct roll){TAKE(reading->records), reading->count, false});
    else if (part == SHARED_ROSTER)
        keyring_replace(&engine->keyring, reading->roster);
    else if (part == SHARED_TEMPLATES)
        templates_merge(engine, reading->change.tenant, reading->records, reading->count, reading->entries);
    else if (part == SHARED_WARM_RULES)
        warm_merge_rules(engine, reading->records, reading->count);
    else if (part == SHARED_WEBHOOKS)
        webhooks_merge(engine, reading->records, reading->count);
    for (size_t i = 0; reading->change.part == SHARED_TEMPLATES && i < reading->count; i++)
        stored_snapshot_done((struct stored_snapshot *)reading->records + i);
    json_decref(reading->entries);
    free(reading->records);
}

static void begin_round(struct cluster *cluster);

static void on_part_taken(void *data, const struct error *error)
{
    struct round *round = data;
    struct cluster *cluster = round->engine->cluster;
    if (error)
        round->error = *error;
    if (--round->pending > 0)
        return;
    for (size_t i = 0; round->error.code == 0 && i < round->count; i++)
        cluster->version = MAX(cluster->version, round->changes[i].version);
    const struct waiter *waiters = (void *)buf_data(&round->waiters);
    for (size_t i = 0; i < round->waiters.size / sizeof(*waiters); i++)
        waiters[i].done(waiters[i].data, round->error.code != 0 ? &round->error : NULL);
    buf_done(&round->waiters);
    free(round->changes);
    free(TAKE(cluster->round));
    begin_round(cluster);
}

static void on_part_read(void *data)
{
    cleanup_free struct reading *reading = data;
    take_part(reading);
    on_part_taken(reading->round, reading->error.code != 0 ? &reading->error : NULL);
}

static void on_secrets_read(void *data, const struct secret_record *secret, const struct error *error)
{
    on_part_taken(data, error);
}

static void ask(void *data)
{
    struct round *round = data;
    store_list_changes(round->engine->store, round->version, &round->changes, &round->count, &round->error);
}

static void on_answer(void *data)
{
    struct round *round = data;
    struct engine *engine = round->engine;
    round->pending = 1;
    for (size_t i = 0; round->error.code == 0 && i < round->count; i++) {
        const struct shared_change *change = &round->changes[i];
        if (change->part >= (runs_sandboxes(engine) ? SHARED_PARTS : SHARED_WARM_RULES))
            continue;
        round->pending++;
        if (change->part == SHARED_SECRETS) {
            secrets_reload(engine->secrets, on_secrets_read, round);
            continue;
        }
        struct reading *reading = xzalloc(sizeof(*reading));
        *reading = (struct reading){.change = *change, .engine = engine, .round = round};
        workers_run(engine->crews[CREW_CLERK], read_part, on_part_read, reading);
    }
    on_part_taken(round, NULL);
}

static void begin_round(struct cluster *cluster)
{
    if (cluster->round || !cluster->next_round)
        return;
    cluster->round = TAKE(cluster->next_round);
    cluster->round->version = cluster->version;
    workers_run(cluster->engine->crews[CREW_SCOUTS], ask, on_answer, cluster->round);
}

void cluster_catch_up(struct engine *engine, cluster_callback *done, void *data)
{
    struct cluster *cluster = engine->cluster;
    if (!cluster->next_round) {
        cluster->next_round = xzalloc(sizeof(struct round));
        cluster->next_round->engine = engine;
    }
    if (done)
        buf_append(&cluster->next_round->waiters, &(struct waiter){done, data}, sizeof(struct waiter));
    begin_round(cluster);
}

int64_t cluster_version(const struct engine *engine)
{
    return engine->cluster->version;
}

int sync_load_templates(struct engine *engine, struct error *err)
{
    cleanup_free struct shared_change *changes = NULL;
    size_t count = 0;
    int r = store_list_changes(engine->store, 0, &changes, &count, err);
    for (size_t i = 0; r >= 0 && i < count; i++) {
        struct reading reading = {.change = changes[i], .engine = engine};
        if (changes[i].part != SHARED_TEMPLATES)
            continue;
        read_part(&reading);
        take_part(&reading);
        if (reading.error.code != 0)
            r = error_say(err, reading.error.code, "%s", reading.error.message);
    }
    return r;
}
