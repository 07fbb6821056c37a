/* One node gives out what those that are gone have left. Should two think it their turn, the store lets one win. */
#include "common/clock.h"
#include "engine/cluster/internal.h"
#include "engine/store/places.h"

#define REST SECONDS(3)

struct round {
    struct roll roll;
    size_t moved;
};

static void *warden_due(struct engine *engine, int64_t *ret_sleep)
{
    const struct cluster *cluster = engine->cluster;
    if (!cluster || cluster->gone_count == 0 || !cluster_is_warden(engine) ||
        clock_left(cluster->warden_rests_until) > 0)
        return NULL;
    struct round *round = xzalloc(sizeof(*round));
    round->roll = roll_copy(&cluster->roll);
    return round;
}

static int rehome(const struct engine *engine, struct round *round, const struct node_record *gone, struct error *err)
{
    cleanup_free struct subject *orphans = NULL;
    size_t count = 0;
    int r = store_list_orphans(engine->store, gone->id, &orphans, &count, err);
    for (size_t i = 0; r >= 0 && i < count; i++) {
        struct node_record *heir = placement_find_heir(&round->roll, gone, &orphans[i]);
        if (!heir)
            continue;
        placement_charge(heir, &orphans[i].size);
        r = store_move(engine->store, &orphans[i], gone->id, heir->id, err);
        round->moved += r >= 0;
    }
    return r < 0 ? r : store_wind_up(engine->store, gone->id, engine->datadir.node, err);
}

static int warden_work(struct engine *engine, void *job, struct error *err)
{
    struct round *round = job;
    for (const struct node_record *node = round->roll.nodes; node < round->roll.nodes + round->roll.count; node++) {
        if (!node_is_gone(node))
            continue;
        int r =
            node_runs_sandboxes(node) ? rehome(engine, round, node, err) : store_forget_node(engine->store, node, err);
        if (r < 0 && r != -ESTALE)
            return r;
    }
    return 0;
}

static int64_t warden_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct round *round = job;
    free(round->roll.nodes);
    if (err)
        log_warn("cannot give out the sandboxes of a node that is gone yet: %s", err->message);
    int64_t rest = round->moved > 0 ? 0 : REST;
    engine->cluster->warden_rests_until = clock_monotonic() + rest;
    if (round->moved > 0)
        transit_expect(engine->cluster);
    return rest;
}

const struct chore warden_chore = {REST, warden_due, warden_work, warden_conclude};
