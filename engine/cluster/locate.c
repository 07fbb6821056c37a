/* Finds the node for a request: from this node's own memory, from what it has learnt lately, or from the store. What it
 * has learnt may be wrong, since the node that gets the request looks again. */
#include "common/clock.h"
#include "common/encoding.h"
#include "engine/cluster/internal.h"
#include "engine/order/internal.h"
#include "engine/store/places.h"
#include "engine/volume/volume.h"

#define WHEREABOUTS_MAX 65536
#define WHEREABOUTS_LAST SECONDS(5)
/* Anyone can ask for ids that nobody has, and leave at once. Requests with a key queue behind no more than this. */
#define KEYLESS_SEARCHES_MAX 32

struct search {
    struct engine *engine;
    struct bearing bearing;
    char new_home[ID_SIZE];
    struct place place;
    struct error error;
    heading_callback *done;
    void *data;
};

void bearing_set_source(const struct engine *engine, struct bearing *bearing, const char *template,
                        const char *snapshot, bool mounts_volumes)
{
    struct snapshot *source = snapshot ? snapshot_find(engine, snapshot) : NULL;
    bool unknown = template && template_resolve(engine, bearing->tenant, template, &source, NULL) < 0;
    if (mounts_volumes || unknown) { /* The home builds a built-in template, and knows why another is missing. */
        bearing->kind = BEARING_HOME;
        TEXT_COPY(bearing->id, bearing->tenant);
    } else if (snapshot && !(source && source->stored.record.kind == SNAPSHOT_TEMPLATE)) {
        bearing->kind = BEARING_SNAPSHOT;
        TEXT_COPY(bearing->id, snapshot);
    } else {
        bearing->kind = BEARING_CREATE;
        TEXT_COPY(bearing->id, source ? source->stored.record.id : "");
    }
}

bool cluster_holds(const struct engine *engine, const char *subject)
{
    return engine_find(engine, NULL, subject) || json_object_get(engine->cluster->homes, subject);
}

static struct heading towards(const struct cluster *cluster, const struct node_record *node)
{
    if (!node)
        return (struct heading){HEADING_NOWHERE, .error = {EAGAIN, "no node of the cluster can take this now"}};
    return (struct heading){streq(node->id, cluster->self.id) ? HEADING_HERE : HEADING_PEER, .peer = node};
}

static struct heading to_any_worker(const struct cluster *cluster)
{
    if (node_runs_sandboxes(&cluster->self))
        return towards(cluster, &cluster->self);
    const struct node_record *chosen = placement_choose(&cluster->roll, &(struct need){0});
    for (const struct node_record *node = cluster->roll.nodes; node < cluster->roll.nodes + cluster->roll.count; node++)
        if (!chosen && node_runs_sandboxes(node) && (node_is(node, NODE_HINDERED) || node_is(node, NODE_DRAINING)))
            chosen = node;
    return towards(cluster, chosen);
}

static struct heading to_named(const struct cluster *cluster, const char *name)
{
    const struct node_record *found = NULL, *gone = NULL;
    size_t count = 0;
    for (const struct node_record *node = cluster->roll.nodes; node < cluster->roll.nodes + cluster->roll.count;
         node++) {
        if (!streq(node->id, name) && !streq(node->name, name))
            continue;
        if (node_is_gone(node)) {
            gone = node;
        } else {
            found = node;
            count++;
        }
    }
    struct heading heading = towards(cluster, count == 1 ? found : NULL);
    if (isempty(name))
        error_format(&heading.error, EINVAL, false,
                     "in a cluster, name the node: with --node, or in the header " NODE_HEADER);
    else if (count == 0 && gone)
        error_format(&heading.error, ENOENT, false, "the node '%.100s' %s", name,
                     node_is(gone, NODE_LOST) ? "is lost" : "has left the cluster");
    else if (count != 1)
        error_format(&heading.error, count > 1 ? EINVAL : ENOENT, false,
                     count > 1 ? "several nodes are named '%.100s': give the id of one, from 'alcove node list --json'"
                               : "the cluster has no node named '%.100s'",
                     name);
    return heading;
}

static struct heading to_room(struct cluster *cluster, const struct bearing *bearing)
{
    const struct engine *engine = cluster->engine;
    const struct snapshot *source = snapshot_find(engine, bearing->id);
    const struct snapshot_record *release = source ? &source->stored.record : NULL;
    struct need need = {.size = bearing->size, .release = bearing->id, .full = bearing->full};
    if (need.size.memory_mib <= 0 || need.size.memory_mib > INT32_MAX) /* The node will refuse that. */
        need.size.memory_mib = (release ? release->makeup.resources : engine->options.defaults).memory_mib;
    if (release) {
        need.like = roll_find(&cluster->roll, release->node);
        need.anchored = release->has_memory;
    }
    struct node_record *node = placement_choose(&cluster->roll, &need);
    if (node)
        placement_charge(node, &need.size);
    struct heading heading = towards(cluster, node);
    if (!node && placement_choose(&cluster->roll, &(struct need){0}))
        error_format(&heading.error, EAGAIN, false,
                     "no ready node has the runtime and the CPUs that this template needs");
    return heading;
}

static struct heading to_own(struct cluster *cluster, const char *subject, bool wakes)
{
    if (cluster_lease_left(cluster->engine) == 0)
        return (struct heading){HEADING_NOWHERE, .error = {EAGAIN, "the node that has this cannot reach the database"}};
    if (json_object_get(cluster->leaving, subject))
        return (struct heading){HEADING_SOON, .error = {EAGAIN, "this is moving to another node"}};
    struct heading heading = {.way = transit_delays(cluster, subject, wakes) ? HEADING_SOON_HERE : HEADING_HERE};
    TEXT_COPY(heading.subject, subject);
    return heading;
}

static void remember(struct cluster *cluster, const struct place *place)
{
    if (json_object_size(cluster->whereabouts) >= WHEREABOUTS_MAX)
        json_object_clear(cluster->whereabouts);
    json_object_set_new(cluster->whereabouts, place->subject,
                        json_pack("[s, I]", place->node, (json_int_t)clock_monotonic()));
}

static const struct node_record *recall(const struct cluster *cluster, const char *subject, int64_t since)
{
    const json_t *known = json_object_get(cluster->whereabouts, subject);
    return known && json_integer_value(json_array_get(known, 1)) >= since
               ? cluster_member(cluster->engine, json_string_value(json_array_get(known, 0)))
               : NULL;
}

static struct heading to_place(struct cluster *cluster, const struct search *search)
{
    const struct place *place = &search->place;
    const struct node_record *node = cluster_member(cluster->engine, place->node);
    bool own = streq(place->node, cluster->self.id);
    if (search->error.code != 0) { /* Streams and commands need no database. */
        node = recall(cluster, search->bearing.id, 0);
        return node ? towards(cluster, node) : (struct heading){HEADING_NOWHERE, .error = DATABASE_UNREACHABLE};
    }
    if (cluster_holds(cluster->engine, place->subject))
        return to_own(cluster, place->subject, search->bearing.wakes);
    if (node && !own) {
        remember(cluster, place);
        return towards(cluster, node);
    }
    if (isempty(place->node) || place->deleted)
        return to_any_worker(cluster);
    if (own && !bearing_is_for_home(&search->bearing) && orders_are_open(cluster->engine, place->subject))
        return towards(cluster, node); /* Its create waits for a template. */
    if (own)
        transit_expect(cluster);
    return (struct heading){HEADING_SOON, .error = {EAGAIN, "this is waiting for a node to take it over"}};
}

static void search_work(void *data)
{
    struct search *search = data;
    store_find_place(search->engine->store, &search->bearing, search->new_home, &search->place, &search->error);
}

static void on_searched(void *data)
{
    cleanup_free struct search *search = data;
    struct cluster *cluster = search->engine->cluster;
    cluster->keyless_searches -= isempty(search->bearing.tenant);
    struct heading heading = to_place(cluster, search);
    search->done(search->data, &heading);
}

/* Returns false if only the store can tell. */
static bool is_known(struct cluster *cluster, const struct bearing *bearing, bool fresh, struct heading *ret)
{
    const struct order *order = bearing->kind == BEARING_OPERATION ? order_known(cluster->engine, bearing->id) : NULL;
    const struct volume_record *volume =
        bearing->kind == BEARING_VOLUME ? volume_find(cluster->engine, NULL, bearing->id) : NULL;
    bool names_subject = bearing->kind == BEARING_SANDBOX || bearing->kind == BEARING_HOME;
    const struct node_record *node =
        names_subject && !fresh ? recall(cluster, bearing->id, clock_monotonic() - WHEREABOUTS_LAST) : NULL;
    if (bearing->kind == BEARING_ANY || order)
        *ret = towards(cluster, &cluster->self);
    else if (bearing->kind == BEARING_NODE)
        *ret = to_named(cluster, bearing->id);
    else if (bearing->kind == BEARING_CREATE)
        *ret = to_room(cluster, bearing);
    else if (bearing->kind == BEARING_WORKER || !hex_valid(bearing->id, ID_SIZE - 1))
        *ret = to_any_worker(cluster);
    else if (names_subject && cluster_holds(cluster->engine, bearing->id))
        *ret = to_own(cluster, bearing->id, bearing->wakes);
    else if (volume)
        *ret = to_own(cluster, volume->tenant, false);
    else if (node && !node_is(node, NODE_DRAINING))
        *ret = towards(cluster, node);
    else
        return false;
    return true;
}

static struct heading without_search(const struct cluster *cluster, const char *subject, bool fresh)
{
    const struct node_record *node = fresh ? NULL : recall(cluster, subject, 0);
    return node ? towards(cluster, node)
                : (struct heading){HEADING_SOON, .error = {EAGAIN, "the server is overloaded"}};
}

void cluster_locate(struct engine *engine, const struct bearing *bearing, bool fresh, heading_callback *done,
                    void *data)
{
    struct heading heading;
    if (is_known(engine->cluster, bearing, fresh, &heading)) {
        done(data, &heading);
        return;
    }
    bool keyless = isempty(bearing->tenant);
    if (keyless && engine->cluster->keyless_searches == KEYLESS_SEARCHES_MAX) {
        heading = without_search(engine->cluster, bearing->id, fresh);
        done(data, &heading);
        return;
    }
    engine->cluster->keyless_searches += keyless;
    struct search *search = xzalloc(sizeof(*search));
    *search = (struct search){.engine = engine, .bearing = *bearing, .done = done, .data = data};
    const struct node_record *home = placement_choose(&engine->cluster->roll, &(struct need){0});
    if (bearing->kind == BEARING_HOME && streq(bearing->id, bearing->tenant) && home)
        TEXT_COPY(search->new_home, home->id);
    workers_run(engine->crews[CREW_SCOUTS], search_work, on_searched, search);
}

static void count_pin(struct engine *engine, const char *subject, int more)
{
    json_t *pins = engine->cluster && !isempty(subject) ? engine->cluster->pins : NULL;
    json_int_t count = json_integer_value(json_object_get(pins, subject)) + more;
    if (pins && count > 0)
        json_object_set_new(pins, subject, json_integer(count));
    else if (pins)
        json_object_del(pins, subject);
}

void cluster_pin(struct engine *engine, const char *subject)
{
    count_pin(engine, subject, 1);
}

void cluster_unpin(struct engine *engine, const char *subject)
{
    count_pin(engine, subject, -1);
}
