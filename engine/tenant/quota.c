/* Usage is counted afresh from what exists, so it cannot drift, and only for a tenant that has a quota. What is under
 * way counts, so that a burst cannot slip past. A quota refuses only growth: lowering one ends nothing. */
#include "engine/tenant/quota.h"

#include <inttypes.h>

#include "engine/build/internal.h"
#include "engine/cluster/hooks.h"
#include "engine/operation.h"
#include "engine/volume/internal.h"

const char *const quota_names[QUOTA_COUNT + 1] = {"sandboxes",           "cpus", "memory_mib", "disk_mib", "snapshots",
                                                  "requests_per_second", NULL};

static bool runs_in(enum sandbox_state state)
{
    return state == STATE_CREATING || state == STATE_STARTING || state == STATE_RUNNING || state == STATE_PAUSING ||
           state == STATE_RESUMING || state == STATE_RESTORING;
}

static bool is_kept(const struct snapshot *snapshot)
{
    return snapshot &&
           (snapshot->stored.record.kind == SNAPSHOT_TEMPLATE || snapshot->stored.record.kind == SNAPSHOT_CHECKPOINT);
}

/* The first of its operations, if that has begun. */
static const struct operation *under_way(const struct sandbox *sandbox)
{
    const struct operation *operation = TAILQ_FIRST(&sandbox->operations);
    return operation && operation->began_at != 0 ? operation : NULL;
}

/* A paused one counts for nothing but its disk, since it will be suspended; unless its memory cannot be saved. */
static struct holdings usage_in(const struct engine *engine, enum sandbox_state state, const struct resources *size)
{
    bool runs = runs_in(state), holds_memory = runs || (state == STATE_PAUSED && engine->no_memory.code != 0);
    return (struct holdings){{
        [QUOTA_SANDBOXES] = runs,
        [QUOTA_CPUS] = runs ? size->cpus : 0,
        [QUOTA_MEMORY_MIB] = holds_memory ? size->memory_mib : 0,
        [QUOTA_DISK_MIB] = state == STATE_DELETING ? 0 : size->disk_mib,
    }};
}

/* At the size that it has or is getting, which can be more than it asked for: a restore needs what was saved. */
static struct holdings usage_of(const struct sandbox *sandbox)
{
    const struct operation *operation = under_way(sandbox);
    const struct sandbox_record *record = &sandbox->record;
    bool refused = operation && operation->admission == ADMISSION_REFUSED;
    if (record->state == STATE_CREATING && (!operation || refused))
        return (struct holdings){0};
    struct resources size = operation && operation->claim.cpus > 0 ? operation->claim : record->makeup.resources;
    if (operation && operation->changes) {
        size.cpus = MAX(size.cpus, json_integer_value(json_object_get(operation->changes, "cpus")));
        size.memory_mib = MAX(size.memory_mib, json_integer_value(json_object_get(operation->changes, "memory_mib")));
    }
    struct holdings usage = usage_in(sandbox->engine, refused ? operation->before.state : record->state, &size);
    usage.of[QUOTA_SNAPSHOTS] = operation && operation != sandbox->completing && is_kept(operation->capture);
    return usage;
}

static void add(const struct engine *engine, struct holdings *all, const char *tenant, struct holdings more)
{
    const struct tenant_record *record = tenant_find(engine, tenant);
    for (enum quota quota = 0; record && quota < QUOTA_COUNT; quota++)
        all[record - engine->keyring.roster.tenants].of[quota] += more.of[quota];
}

/* A node knows the templates of all others. */
static struct holdings *count(const struct engine *engine, const struct sandbox *except, bool own_only)
{
    struct holdings *all = xzalloc(engine->keyring.roster.tenant_count * sizeof(*all));
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (sandbox != except)
            add(engine, all, sandbox->record.tenant, usage_of(sandbox));
    const struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link)
        if (is_kept(snapshot) && !(own_only && snapshot->foreign) &&
            (snapshot->stored.record.kind == SNAPSHOT_TEMPLATE
                 ? json_object_size(snapshot->stored.record.tags) > 0
                 : sandbox_exists(engine, snapshot->stored.record.sandbox)))
            add(engine, all, snapshot->stored.record.tenant, (struct holdings){.of[QUOTA_SNAPSHOTS] = 1});
    for (const struct build *build = engine->builder ? TAILQ_FIRST(&engine->builder->builds) : NULL; build;
         build = TAILQ_NEXT(build, link))
        if (build->record.finished_at == 0)
            add(engine, all, build->record.tenant, (struct holdings){.of[QUOTA_SNAPSHOTS] = 1});
    for (const struct volume_record *volume = NULL; (volume = volume_next_of_all(engine, volume));)
        add(engine, all, volume->tenant, (struct holdings){.of[QUOTA_DISK_MIB] = engine->options.volume_mib});
    return all;
}

struct holdings *tenants_usage_here(const struct engine *engine)
{
    return count(engine, NULL, true);
}

struct holdings *tenants_usage(const struct engine *engine)
{
    if (!engine->cluster)
        return tenants_usage_here(engine);
    const struct roster *roster = &engine->keyring.roster;
    struct holdings *all = xzalloc(roster->tenant_count * sizeof(*all));
    for (size_t i = 0; i < roster->tenant_count; i++) {
        const json_t *held = json_object_get(cluster_usage(engine), roster->tenants[i].id);
        for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
            all[i].of[quota] = json_integer_value(json_array_get(held, quota));
    }
    return all;
}

/* `before` is what `except` counts for as it is, and `after` what it would. */
static int check(struct engine *engine, const char *id, const struct sandbox *except, struct holdings before,
                 struct holdings after, struct quota_claim *ret_claim, struct error *err)
{
    const struct tenant_record *tenant = tenant_find(engine, id);
    struct quota_claim claim = {.wants = after, .volume_mib = engine->options.volume_mib};
    for (enum quota quota = 0; tenant && quota < QUOTA_COUNT; quota++) {
        claim.limits[quota] = after.of[quota] > before.of[quota] ? tenant->quotas[quota] : NO_QUOTA;
        claim.limited |= claim.limits[quota] != NO_QUOTA;
    }
    if (!claim.limited)
        return 0;
    TEXT_COPY(claim.tenant_name, tenant->name);
    if (ret_claim)
        *ret_claim = claim;
    cleanup_free struct holdings *all = count(engine, except, false);
    struct holdings *others = &all[tenant - engine->keyring.roster.tenants];
    const json_t *anywhere = ret_claim ? NULL : cluster_holdings(engine, id); /* The store checks a claim itself. */
    for (enum quota quota = 0; anywhere && quota < QUOTA_COUNT; quota++)
        others->of[quota] = MAX(others->of[quota], json_integer_value(json_array_get(anywhere, quota)));
    return claim_check(&claim, others, err);
}

int quota_check_sandbox(struct engine *engine, const char *tenant, const struct sandbox *sandbox,
                        const struct resources *size, struct quota_claim *ret_claim, struct error *err)
{
    struct holdings before = {0};
    if (sandbox && sandbox->record.state != STATE_CREATING) {
        const struct operation *operation = under_way(sandbox);
        const struct sandbox_record *record = operation ? &operation->before : &sandbox->record;
        before = usage_in(engine, record->state, &record->makeup.resources);
    }
    return check(engine, tenant, sandbox, before, usage_in(engine, STATE_RUNNING, size), ret_claim, err);
}

int quota_check_resize(const struct sandbox *sandbox, const struct resources *size, struct quota_claim *ret_claim,
                       struct error *err)
{
    struct engine *engine = sandbox->engine;
    const struct sandbox_record *record = &sandbox->record;
    return check(engine, record->tenant, sandbox, usage_in(engine, record->state, &record->makeup.resources),
                 usage_in(engine, record->state, size), ret_claim, err);
}

int quota_check_snapshot(struct engine *engine, const char *tenant, struct quota_claim *ret_claim, struct error *err)
{
    return check(engine, tenant, NULL, (struct holdings){0}, (struct holdings){.of[QUOTA_SNAPSHOTS] = 1}, ret_claim,
                 err);
}

int quota_check_volume(struct engine *engine, const char *tenant, struct quota_claim *ret_claim, struct error *err)
{
    struct holdings volume = {.of[QUOTA_DISK_MIB] = engine->options.volume_mib};
    return check(engine, tenant, NULL, (struct holdings){0}, volume, ret_claim, err);
}

int engine_check_snapshot_quota(struct engine *engine, const char *tenant, struct error *err)
{
    return quota_check_snapshot(engine, tenant, NULL, err);
}
