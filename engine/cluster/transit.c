/* A sandbox at rest is only rows and objects, so to move it is one transaction, which the other node finds among its
 * arrivals. Everything leaves a node that is draining, and a sandbox leaves one that has no room to wake it.
 *
 * Nothing leaves while it has an operation or a request, and it gets neither while it is leaving. Sandboxes and homes
 * have a chore each, since volumes take long. A chore sends or receives, never both at once, so what it has read of
 * an arrival is still true when that reaches the loop. */
#include "common/clock.h"
#include "engine/cluster/internal.h"
#include "engine/operation.h"
#include "engine/ports.h"
#include "engine/store/places.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

#define BATCH 64
#define CALM_PATIENCE SECONDS(2)
#define REVIEW_INTERVAL 50
#define RETRY_INTERVAL SECONDS(1)

struct transit {
    bool homes, receiving;
    size_t count, done;
    struct load {
        struct subject subject;
        char to[ID_SIZE]; /* Empty for a home that has nowhere to go, and is only backed up. */
        char **volumes;
        struct cargo cargo;
    } loads[BATCH];
};

static struct node_record *find_heir(const struct cluster *cluster, const struct resources *size)
{
    struct need need = {.size = *size, .like = &cluster->self, .anchored = true, .except = cluster->self.id};
    return placement_choose(&cluster->roll, &need);
}

static bool has_heir(const struct cluster *cluster)
{
    return find_heir(cluster, &(struct resources){0});
}

static bool is_stuck(const struct sandbox *sandbox)
{
    return json_object_get(sandbox->engine->drain.failures, sandbox->record.id);
}

static bool is_at_rest(const struct sandbox *sandbox)
{
    const struct sandbox_record *record = &sandbox->record;
    return isempty(record->slot) && TAILQ_EMPTY(&sandbox->operations) && state_is_resting(record->state);
}

static bool is_free_to_go(const struct sandbox *sandbox)
{
    const struct engine *engine = sandbox->engine;
    const char *id = sandbox->record.id;
    if (!is_at_rest(sandbox) || json_object_get(engine->cluster->pins, id) || orders_are_open(engine, id))
        return false;
    const struct snapshot *snapshot = snapshot_find(engine, sandbox->record.snapshot);
    return !snapshot || snapshot->archived;
}

static bool home_can_move(const struct cluster *cluster, const char *home)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &cluster->engine->live, link)
        if (sandbox_lives_in(sandbox, home) && is_stuck(sandbox))
            return false;
    return has_heir(cluster);
}

static bool home_is_calm(const struct cluster *cluster, const char *home)
{
    const struct engine *engine = cluster->engine;
    cleanup_strv char **in_use = NULL;
    calls_list_volumes(&in_use);
    bool calm = !json_object_get(cluster->pins, home) && !builder_is_busy_for(engine, home);
    for (const struct volume_record *volume = NULL; (volume = volume_next_of_all(engine, volume));)
        calm &= !streq(volume->tenant, home) || (!strv_contains(in_use, volume->id) && !volume_is_changing(volume));
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        calm = calm && (!sandbox_lives_in(sandbox, home) || is_free_to_go(sandbox) || is_stuck(sandbox));
    return calm;
}

static bool home_is_due(const struct cluster *cluster, const char *home)
{
    return cluster->engine->drain.on &&
           (json_is_false(json_object_get(cluster->homes, home)) || home_can_move(cluster, home));
}

static bool will_move(const struct sandbox *sandbox)
{
    const struct cluster *cluster = sandbox->engine->cluster;
    const struct sandbox_record *record = &sandbox->record;
    if (!sandbox->engine->drain.on || record_is_builder(record) || record->state == STATE_DELETED || is_stuck(sandbox))
        return false;
    return record->volumes ? home_can_move(cluster, record->tenant) : has_heir(cluster);
}

bool transit_make_way(struct sandbox *sandbox)
{
    struct cluster *cluster = sandbox->engine->cluster;
    const struct resources *size = &sandbox->record.makeup.resources;
    if (!cluster || !is_at_rest(sandbox) || sandbox->record.volumes)
        return false;
    const struct node_record *heir = find_heir(cluster, size);
    if (!heir || !placement_fits(heir, size))
        return false;
    directory_describe_self(cluster);
    if (node_is(&cluster->self, NODE_READY) && placement_fits(&cluster->self, size))
        return false;
    sandbox->crowded_out = true;
    janitor_wake(sandbox->engine->janitor, &sandbox_transit_chore);
    return true;
}

bool transit_delays(struct cluster *cluster, const char *subject, bool wakes)
{
    struct engine *engine = cluster->engine;
    struct sandbox *sandbox = sandbox_of(engine_find(engine, NULL, subject));
    if (!sandbox) {
        json_object_set(cluster->homes, subject, json_false()); /* This request may change a volume. */
        return engine->drain.on && home_can_move(cluster, subject);
    }
    const struct sandbox_record *record = &sandbox->record;
    if (engine->drain.on)
        return will_move(sandbox) && (sandbox->calm_since != 0 || state_is_resting(record->state));
    if (record->time_left > 0 && record->state != STATE_DELETED && !is_stuck(sandbox))
        return true;
    return (wakes || engine_wakes_for(record, USE_ACCESS)) && transit_make_way(sandbox);
}

bool transit_awaits_calm(struct sandbox *sandbox)
{
    const struct cluster *cluster = sandbox->engine->cluster;
    if (!cluster || sandbox->record.state != STATE_RUNNING || !will_move(sandbox))
        return false;
    sandbox->calm_since = sandbox->calm_since ?: clock_monotonic();
    return clock_monotonic() < sandbox->calm_since + CALM_PATIENCE &&
           (json_object_get(cluster->pins, sandbox->record.id) || engine_stream_count(&sandbox->record, false) > 0 ||
            engine_stream_count(&sandbox->record, true) > 0);
}

void transit_reset(struct engine *engine)
{
    if (!engine->cluster)
        return;
    const char *home;
    json_t *saved;
    json_object_foreach(engine->cluster->homes, home, saved)
        json_object_set(engine->cluster->homes, home, json_false());
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        sandbox->calm_since = 0;
    cluster_report(engine);
}

size_t transit_pending(struct engine *engine)
{
    const struct cluster *cluster = engine->cluster;
    if (!cluster || !engine->drain.on)
        return 0;
    size_t count = 0;
    const char *home;
    json_t *saved;
    json_object_foreach(cluster->homes, home, saved)
        count += home_is_due(cluster, home);
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        count += !sandbox->record.volumes && isempty(sandbox->record.slot) && will_move(sandbox);
    janitor_wake(engine->janitor, &sandbox_transit_chore);
    janitor_wake(engine->janitor, &home_transit_chore);
    return count;
}

void transit_expect(struct cluster *cluster)
{
    cluster->arrivals[false] = cluster->arrivals[true] = true;
    janitor_wake(cluster->engine->janitor, &sandbox_transit_chore);
    janitor_wake(cluster->engine->janitor, &home_transit_chore);
}

static struct load *add_load(struct cluster *cluster, struct transit *transit, const char *id, const char *to)
{
    struct load *load = &transit->loads[transit->count++];
    load->subject.is_home = transit->homes;
    TEXT_COPY(load->subject.id, id);
    TEXT_COPY(load->to, to);
    json_object_set(cluster->leaving, id, json_true());
    return load;
}

static void choose_sandboxes(struct cluster *cluster, struct transit *transit)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &cluster->engine->live, link) {
        const struct sandbox_record *record = &sandbox->record;
        bool wanted = !record->volumes && (sandbox->crowded_out || will_move(sandbox));
        struct node_record *heir = wanted && transit->count < BATCH && is_free_to_go(sandbox)
                                       ? find_heir(cluster, &record->makeup.resources)
                                       : NULL;
        sandbox->crowded_out = false;
        if (!heir)
            continue;
        placement_charge(heir, &record->makeup.resources);
        add_load(cluster, transit, record->id, heir->id);
        sandbox->leaving = true;
    }
}

static void choose_home(struct cluster *cluster, struct transit *transit)
{
    struct engine *engine = cluster->engine;
    const char *home;
    json_t *saved;
    json_object_foreach(cluster->homes, home, saved)
        if (home_is_due(cluster, home) && home_is_calm(cluster, home))
            break;
    if (!home)
        return;
    const struct node_record *heir = home_can_move(cluster, home) ? find_heir(cluster, &(struct resources){0}) : NULL;
    struct load *load = add_load(cluster, transit, home, heir ? heir->id : "");
    for (const struct volume_record *volume = NULL; (volume = volume_next(engine, home, volume));)
        strv_push(&load->volumes, xstrdup(volume->id));
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link) {
        if (!heir || !sandbox_lives_in(sandbox, home))
            continue;
        sandbox->leaving = true;
        json_object_set(cluster->leaving, sandbox->record.id, json_true());
    }
}

/* One that comes back would find its own snapshots' files being removed. */
static bool is_tidy(const struct engine *engine)
{
    const struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        if (snapshot->foreign && isempty(snapshot->stored.record.template_id))
            return false;
    return true;
}

static void *due(struct engine *engine, bool homes, int64_t *ret_sleep)
{
    struct cluster *cluster = engine->cluster;
    if (!cluster || !runs_sandboxes(engine))
        return NULL;
    cleanup_free struct transit *transit = xzalloc(sizeof(*transit));
    transit->homes = homes;
    transit->receiving = cluster->arrivals[homes] && is_tidy(engine);
    cluster->arrivals[homes] &= !transit->receiving;
    if (cluster->arrivals[homes])
        *ret_sleep = REVIEW_INTERVAL;
    if (!transit->receiving)
        (homes ? choose_home : choose_sandboxes)(cluster, transit);
    return transit->receiving || transit->count > 0 ? TAKE(transit) : NULL;
}

static int send_off(struct engine *engine, const struct load *load, struct error *err)
{
    int r = 0;
    for (char **volume = load->volumes; r >= 0 && volume && *volume; volume++)
        r = volume_back_up(engine, *volume, err);
    if (r < 0 || isempty(load->to))
        return r;
    r = store_move(engine->store, &load->subject, engine->datadir.node, load->to, err);
    for (char **volume = load->volumes; r >= 0 && volume && *volume; volume++)
        if (volume_image_remove(&engine->pool, *volume, err) < 0)
            log_warn("%s; the next start will try again", err->message);
    return r;
}

static int take_in(struct engine *engine, struct load *load, struct error *err)
{
    int r = store_load_cargo(engine->store, load->subject.id, load->subject.is_home, &load->cargo, err);
    for (size_t i = 0; r >= 0 && i < load->cargo.volume_count; i++)
        r = volume_fetch(engine, &load->cargo.volumes[i], err);
    return r < 0 ? r : store_accept_arrival(engine->store, load->subject.id, err);
}

static int work(struct engine *engine, void *job, struct error *err)
{
    struct transit *transit = job;
    cleanup_strv char **arrivals = NULL;
    int r = transit->receiving ? store_list_arrivals(engine->store, transit->homes, &arrivals, err) : 0;
    for (; r >= 0 && arrivals && arrivals[transit->count] && transit->count < (transit->homes ? 1 : BATCH);
         transit->count++) {
        transit->loads[transit->count].subject.is_home = transit->homes;
        TEXT_COPY(transit->loads[transit->count].subject.id, arrivals[transit->count]);
    }
    while (r >= 0 && transit->done < transit->count) {
        struct load *load = &transit->loads[transit->done];
        r = transit->receiving ? take_in(engine, load, err) : send_off(engine, load, err);
        transit->done += r >= 0;
    }
    return r;
}

static void end_leaving(struct cluster *cluster, const struct subject *subject)
{
    json_object_del(cluster->leaving, subject->id);
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &cluster->engine->live, link) {
        if (!sandbox_moves_with(sandbox, subject))
            continue;
        json_object_del(cluster->leaving, sandbox->record.id);
        sandbox->leaving = false;
        schedule_update(sandbox);
    }
}

static int64_t conclude(struct engine *engine, void *job, const struct error *err)
{
    cleanup_free struct transit *transit = job;
    struct cluster *cluster = engine->cluster;
    for (size_t i = 0; i < transit->count; i++) {
        struct load *load = &transit->loads[i];
        bool done = i < transit->done, stays = transit->receiving || isempty(load->to);
        if (!transit->receiving)
            end_leaving(cluster, &load->subject);
        if (done && stays && transit->homes)
            json_object_set(cluster->homes, load->subject.id, json_boolean(!transit->receiving));
        if (done && transit->receiving)
            arrival_unpack(engine, &load->cargo);
        if (done && !stays)
            departure_forget(engine, &load->subject);
        cargo_done(&load->cargo);
        strv_free(load->volumes);
    }
    cluster->arrivals[transit->homes] |= transit->receiving && (err || transit->count > 0);
    drain_stir(engine);
    if (err && err->code != ECANCELED)
        log_warn("cannot %s yet: %s", transit->receiving ? "take sandboxes over" : "hand sandboxes over", err->message);
    return err ? RETRY_INTERVAL : 0;
}

static void *sandboxes_due(struct engine *engine, int64_t *ret_sleep)
{
    return due(engine, false, ret_sleep);
}

static void *homes_due(struct engine *engine, int64_t *ret_sleep)
{
    return due(engine, true, ret_sleep);
}

const struct chore sandbox_transit_chore = {RETRY_INTERVAL, sandboxes_due, work, conclude};
const struct chore home_transit_chore = {RETRY_INTERVAL, homes_due, work, conclude};
