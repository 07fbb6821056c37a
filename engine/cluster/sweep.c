/* Removes the objects that no receipt names. Each node sweeps what it has uploaded, and the warden what those that are
 * gone have.
 *
 * Uploads go on meanwhile, and have no receipt until their end. So a round removes only what the round before has
 * listed, once every upload that had begun by then has ended; or, for another node, if that has been gone since. */
#include "engine/cluster/internal.h"
#include "engine/store/objects.h"

#define LEASES_BETWEEN 4

atomic_uint *upload_hold(const struct engine *engine)
{
    struct cluster *cluster = engine->cluster;
    for (unsigned phase; cluster; cluster->uploads[phase]--) {
        phase = cluster->upload_phase;
        cluster->uploads[phase]++;
        if (phase == cluster->upload_phase)
            return &cluster->uploads[phase];
    }
    return NULL;
}

void upload_release(atomic_uint *hold)
{
    if (hold)
        --*hold;
}

static int64_t interval_of(const struct engine *engine)
{
    return LEASES_BETWEEN * engine->cluster->self.lease;
}

/* The job is the nodes whose objects to sweep. */
static void *sweep_due(struct engine *engine, int64_t *ret_sleep)
{
    const struct cluster *cluster = engine->cluster;
    if (!cluster || !runs_sandboxes(engine))
        return NULL;
    struct roll *roll = xzalloc(sizeof(*roll));
    *roll = roll_copy(&cluster->roll);
    roll->count = 0;
    for (const struct node_record *node = cluster->roll.nodes; node < cluster->roll.nodes + cluster->roll.count; node++)
        if (streq(node->id, cluster->self.id) ||
            (node_is_gone(node) && node_runs_sandboxes(node) && cluster_is_warden(engine)))
            roll->nodes[roll->count++] = *node;
    return roll;
}

/* Returns how many objects are left. */
static int sweep_node(const struct engine *engine, const struct node_record *node, struct error *err)
{
    json_t *listings = engine->cluster->listings, *earlier = json_object_get(listings, node->id);
    bool stands = json_integer_value(json_object_get(earlier, "term")) == node->term;
    cleanup_strv char **receipts = NULL;
    cleanup_json json_t *leaves = json_array();
    int r = stands ? store_list_uploads(engine->store, node->id, &receipts, err) : 0;
    if (r >= 0 && stands)
        r = archive_remove(engine->archive, node->id, json_object_get(earlier, "leaves"), receipts, err);
    if (r >= 0)
        r = archive_list(engine->archive, node->id, leaves, err);
    if (r < 0)
        return r;
    json_object_set_new(listings, node->id, json_pack("{s:I, s:O}", "term", (json_int_t)node->term, "leaves", leaves));
    return stands ? (int)MIN(json_array_size(leaves), INT32_MAX) : 1;
}

static int sweep_own(const struct engine *engine, const struct node_record *self, struct error *err)
{
    struct cluster *cluster = engine->cluster;
    if (cluster->uploads[!cluster->upload_phase] > 0)
        return 0;
    int r = sweep_node(engine, self, err);
    if (r >= 0)
        cluster->upload_phase = !cluster->upload_phase;
    return r;
}

static int sweep_gone(const struct engine *engine, const struct node_record *node, struct error *err)
{
    int r = sweep_node(engine, node, err);
    if (r == 0)
        r = archive_drop_uploads(engine->archive, node->id, err);
    return r == 0 ? store_forget_node(engine->store, node, err) : r;
}

static int sweep_work(struct engine *engine, void *job, struct error *err)
{
    const struct roll *roll = job;
    int r = 0;
    for (const struct node_record *node = roll->nodes; r >= 0 && node < roll->nodes + roll->count; node++)
        r = node_is_gone(node) ? sweep_gone(engine, node, err) : sweep_own(engine, node, err);

    const char *id;
    json_t *listing;
    void *next;
    json_object_foreach_safe(engine->cluster->listings, next, id, listing)
        if (!roll_find(roll, id))
            json_object_del(engine->cluster->listings, id);
    return r;
}

static int64_t sweep_conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct roll *roll = job;
    free(roll->nodes);
    if (err && err->code != ECANCELED)
        log_warn("cannot remove what is no longer needed from object storage yet: %s", err->message);
    return interval_of(engine);
}

const struct chore sweep_chore = {SECONDS(10), sweep_due, sweep_work, sweep_conclude};
