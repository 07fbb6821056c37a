/* The nodes as of the latest beat, and what this one says of itself. */
#include "engine/cluster/internal.h"
#include "engine/metrics/report.h"

struct node_record *roll_find(const struct roll *roll, const char *id)
{
    for (size_t i = 0; i < roll->count; i++)
        if (streq(roll->nodes[i].id, id))
            return &roll->nodes[i];
    return NULL;
}

struct roll roll_copy(const struct roll *roll)
{
    size_t size = roll->count * sizeof(*roll->nodes);
    return (struct roll){.nodes = memcpy(xzalloc(size + 1), roll->nodes, size), .count = roll->count};
}

const struct node_record *cluster_self(const struct engine *engine)
{
    return &engine->cluster->self;
}

const struct node_record *cluster_nodes(const struct engine *engine, size_t *ret_count)
{
    *ret_count = engine->cluster->roll.count;
    return engine->cluster->roll.nodes;
}

const struct node_record *cluster_member(const struct engine *engine, const char *id)
{
    const struct node_record *node = roll_find(&engine->cluster->roll, id);
    return node && !node_is_gone(node) ? node : NULL;
}

void cluster_note_silence(struct engine *engine, const char *id)
{
    struct node_record *node = roll_find(&engine->cluster->roll, id);
    if (node && !node_is_gone(node))
        TEXT_COPY(node->state, NODE_SILENT);
}

void cluster_on_change(struct engine *engine, struct task *task)
{
    engine->cluster->on_change = task;
}

int64_t cluster_lease_left(const struct engine *engine)
{
    return lease_left(engine->cluster->lease);
}

bool cluster_is_warden(const struct engine *engine)
{
    const struct cluster *cluster = engine->cluster;
    for (size_t i = 0; cluster && i < cluster->roll.count; i++) {
        const struct node_record *node = &cluster->roll.nodes[i];
        if (node_runs_sandboxes(node) && words_contain(NODE_READY " " NODE_HINDERED " " NODE_DRAINING, node->state))
            return streq(node->id, cluster->self.id);
    }
    return !cluster;
}

static void list_templates(const struct engine *engine, struct node_record *self)
{
    size_t size = 0;
    const struct snapshot *snapshot;
    self->templates[0] = '\0';
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        if (snapshot->local && snapshot->stored.record.kind == SNAPSHOT_TEMPLATE && size + 1 < sizeof(self->templates))
            size += (size_t)snprintf(self->templates + size, TEMPLATE_MARK_SIZE + 1, "%.8s ",
                                     snapshot->stored.record.id + ID_SIZE - TEMPLATE_MARK_SIZE);
}

static void measure(const struct engine *engine, struct node_record *self)
{
    self->cpus = engine->host_cpus;
    self->memory_mib = engine->memory_max >> 20;
    self->overcommit = engine->options.memory_overcommit;
    self->places = MIN(admission_places_left(engine), INT32_MAX);
    self->sandboxes = (int64_t)engine->live_count;
    host_spare_memory(engine, &self->spare_mib, NULL);
    self->spare_mib += warm_memory_mib(engine); /* Those would give way. */
    self->promised_mib = 0;
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        self->promised_mib += isempty(sandbox->record.slot) ? 0 : sandbox->record.makeup.resources.memory_mib;
    list_templates(engine, self);
}

/* Its own entry is never a beat behind. */
static void enter_self(struct cluster *cluster)
{
    struct node_record *entry = roll_find(&cluster->roll, cluster->self.id);
    if (entry)
        *entry = cluster->self;
}

void directory_describe_self(struct cluster *cluster)
{
    const struct engine *engine = cluster->engine;
    bool hindered = engine_hindrance(engine) && cluster_lease_left(engine) > 0;
    TEXT_COPY(cluster->self.state, engine->drain.on ? NODE_DRAINING : hindered ? NODE_HINDERED : NODE_READY);
    if (runs_sandboxes(engine))
        measure(engine, &cluster->self);
    enter_self(cluster);
}

void cluster_report(struct engine *engine)
{
    struct cluster *cluster = engine->cluster;
    if (!cluster || node_is(&cluster->self, NODE_STARTING))
        return;
    directory_describe_self(cluster);
    lease_report(cluster->lease, &cluster->self, false);
}

bool cluster_has_room(const struct engine *engine)
{
    int64_t least = engine->options.defaults.memory_mib / engine->options.memory_overcommit;
    return runs_sandboxes(engine) && !engine_hindrance(engine) && admission_check_places(engine, NULL) >= 0 &&
           engine->cluster->self.spare_mib >= least;
}

void directory_replace(struct cluster *cluster, struct roll roll)
{
    free(cluster->roll.nodes);
    cluster->roll = roll;
    enter_self(cluster);
    size_t gone = 0;
    for (size_t i = 0; i < roll.count; i++)
        gone += node_is_gone(&roll.nodes[i]);
    if (gone != cluster->gone_count)
        cluster->warden_rests_until = 0;
    cluster->gone_count = gone;
    if (gone > 0)
        janitor_wake(cluster->engine->janitor, &warden_chore);
    if (cluster->on_change)
        task_queue(cluster->on_change);
}

/* Catching up here ends the streams of a revoked key, also on a node that gets no requests. */
void directory_tick(struct cluster *cluster, struct roll roll)
{
    struct engine *engine = cluster->engine;
    if (node_is(&cluster->self, NODE_STARTING) || engine->closing) {
        free(roll.nodes);
        return;
    }
    cluster_report(engine);
    directory_replace(cluster, roll);
    if (roll.arrivals)
        transit_expect(cluster);
    cluster_catch_up(engine, NULL, NULL);
}
