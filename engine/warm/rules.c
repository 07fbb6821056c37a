#include <inttypes.h>

#include "common/clock.h"
#include "engine/store/warm.h"
#include "engine/warm/internal.h"

#define RULES_MAX 256 /* Of a tenant. */

static struct rule *find(const struct warm *warm, const char *id)
{
    struct rule *rule;
    TAILQ_FOREACH(rule, &warm->rules, link)
        if (streq(rule->stored.id, id))
            break;
    return rule;
}

static struct rule *keep(struct warm *warm, const struct warm_rule *stored)
{
    struct rule *rule = find(warm, stored->id);
    if (!rule) {
        rule = xzalloc(sizeof(*rule));
        TAILQ_INSERT_TAIL(&warm->rules, rule, link);
    }
    rule->stored = *stored;
    return rule;
}

int rules_load(struct engine *engine, struct error *err)
{
    cleanup_free struct warm_rule *rules = NULL;
    size_t count = 0;
    int r = runs_sandboxes(engine) ? store_list_warm_rules(engine->store, &rules, &count, err) : 0;
    for (size_t i = 0; r >= 0 && i < count; i++)
        keep(engine->warm, &rules[i]);
    return r;
}

void rules_drop(struct engine *engine, bool all)
{
    for (struct rule *rule = TAILQ_FIRST(&engine->warm->rules), *next; rule; rule = next) {
        next = TAILQ_NEXT(rule, link);
        if (!all && (isempty(rule->stored.snapshot) || snapshot_find(engine, rule->stored.snapshot)))
            continue;
        TAILQ_REMOVE(&engine->warm->rules, rule, link);
        free(rule);
    }
}

const struct warm_rule *warm_next_rule(const struct engine *engine, const char *tenant,
                                       const struct warm_rule *previous)
{
    const struct rule *next =
        previous ? TAILQ_NEXT((const struct rule *)previous, link) : TAILQ_FIRST(&engine->warm->rules);
    while (next && !streq(next->stored.tenant, tenant))
        next = TAILQ_NEXT(next, link);
    return next ? &next->stored : NULL;
}

static int64_t tagged_at(const struct snapshot *release)
{
    int64_t latest = 0;
    const char *tag;
    json_t *assignment;
    json_object_foreach(release->stored.record.tags, tag, assignment)
        latest = MAX(latest, json_integer_value(json_object_get(assignment, "at")));
    return latest;
}

static bool covers(const struct warm_rule *rule, const struct snapshot_record *release)
{
    return rule->releases == 0 ? streq(release->id, rule->snapshot)
                               : streq(release->name, rule->name) || streq(release->template_id, rule->name);
}

/* The newest is the one that was last given a tag. */
size_t rule_releases(const struct engine *engine, const struct warm_rule *rule,
                     struct snapshot *ret[static RELEASES_MAX])
{
    ret[0] = NULL;
    if (streq(rule->name, TEMPLATE_BASE))
        return 1;
    size_t count = 0, most = (size_t)MIN(MAX(rule->releases, 1), RELEASES_MAX);
    for (const struct snapshot_record *release = NULL;
         (release = engine_next_release(engine, rule->tenant, release));) {
        if (!covers(rule, release))
            continue;
        size_t place = count;
        for (; place > 0 && tagged_at(ret[place - 1]) < tagged_at((const struct snapshot *)release); place--)
            if (place < most)
                ret[place] = ret[place - 1];
        if (place < most)
            ret[place] = (struct snapshot *)release;
        count = MIN(count + 1, most);
    }
    return count;
}

const struct warm_rule *warm_identify(const struct engine *engine, struct warm_rule *rule)
{
    cleanup_free char *key = xasprintf("%s %d %s %s %" PRId64 " %" PRId64, rule->tenant, rule->releases > 0, rule->name,
                                       rule->snapshot, rule->size.cpus, rule->size.memory_mib);
    TEXT_COPY(rule->id, digest_of(key, strlen(key), (char[DIGEST_SIZE]){0}));
    const struct rule *present = find(engine->warm, rule->id);
    return present ? &present->stored : NULL;
}

static int check_numbers(const struct engine *engine, const struct warm_rule *rule, struct error *err)
{
    const struct engine_options *options = &engine->options;
    if (rule->releases > RELEASES_MAX)
        return error_say(err, EINVAL, "a policy can keep at most %d releases warm", RELEASES_MAX);
    if (rule->fewest > rule->most)
        return error_say(err, EINVAL, "the least number of ready guests is above the greatest");
    if (rule->enabled && rule->most > options->warm.max)
        return error_say(err, EINVAL, "a pool can have at most %" PRId64 " guests here (warm.max)", options->warm.max);
    if (rule->enabled && options->max_sandboxes > 0 && rule->most > options->max_sandboxes)
        return error_say(err, EINVAL, "a pool can have at most %" PRId64 " guests here (host.max_sandboxes)",
                         options->max_sandboxes);
    if (rule->per_tick < 1 || rule->at_once < 1)
        return error_say(err, EINVAL, "a pool must be allowed to start at least one guest at a time");
    if (rule->size.cpus < 1 || rule->size.memory_mib < 1)
        return error_say(err, EINVAL, "a pool needs a number of CPUs and an amount of memory");
    return 0;
}

/* One that is being disabled need not fit any longer. */
static int check_size(const struct engine *engine, const struct warm_rule *rule, struct error *err)
{
    struct snapshot *releases[RELEASES_MAX];
    struct mould mould;
    struct error problem;
    if (!rule->enabled)
        return 0;
    int r = rule_releases(engine, rule, releases) > 0
                ? mould_choose(engine, releases[0], &rule->size, NULL, &mould, &problem)
                : host_gives(engine, &rule->size, &problem);
    return r < 0 ? error_say(err, EINVAL, "%s", problem.message) : 0;
}

struct change {
    struct engine *engine;
    struct warm_rule rule;
    struct warm_completion completion;
    struct error error;
};

static void store_change(void *data)
{
    struct change *change = data;
    store_put_warm_rule(change->engine->store, &change->rule, &change->error);
}

void warm_merge_rules(struct engine *engine, const struct warm_rule *rules, size_t count)
{
    struct warm *warm = engine->warm;
    for (const struct warm_rule *next = rules; next < rules + count; next++) {
        const struct warm_rule *rule = &keep(warm, next)->stored;
        const struct warm_pool *pool;
        TAILQ_FOREACH(pool, &warm->pools, link)
            if (pool->rule == rule && !rule->enabled)
                demands_forget(warm, pool);
    }
    warm_plan(engine);
}

static void on_stored(void *data)
{
    cleanup_free struct change *change = data;
    if (change->error.code == 0)
        warm_merge_rules(change->engine, &change->rule, 1);
    change->completion.run(change->completion.data, change->error.code != 0 ? &change->error : NULL, &change->rule);
}

int warm_put_rule(struct engine *engine, const struct warm_rule *rule, struct warm_completion completion,
                  struct error *err)
{
    if (check_numbers(engine, rule, err) < 0 || check_size(engine, rule, err) < 0)
        return -EINVAL;
    const struct rule *present = find(engine->warm, rule->id);
    size_t count = 0;
    for (const struct warm_rule *other = NULL; !present && (other = warm_next_rule(engine, rule->tenant, other));)
        if (++count == RULES_MAX)
            return error_say(err, EDQUOT, "there are %d pools and policies already", RULES_MAX);

    struct change *change = xzalloc(sizeof(*change));
    *change = (struct change){engine, *rule, completion, {0}};
    change->rule.changed_at = clock_wall();
    change->rule.created_at = present ? present->stored.created_at : change->rule.changed_at;
    workers_run(engine->crews[CREW_CLERK], store_change, on_stored, change);
    return 0;
}
