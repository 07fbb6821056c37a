#include "common/clock.h"
#include "engine/build/internal.h"

static void on_done(void *data, const struct outcome *outcome)
{
    errand_finish(data, outcome->error);
}

static void on_booted(void *data, const struct outcome *outcome)
{
    struct build *build = data;
    if (!outcome->error)
        TEXT_COPY(build->sandbox, outcome->sandbox->id);
    on_done(build, outcome);
}

static void boot(struct build *build, void *data)
{
    const bool *is_final = data;
    struct sandbox_record record = {
        .makeup = build->makeup,
        .asked = json_pack("{s:s}", "build", build->record.id),
        .variables = json_copy(build->variables),
        .settings = *is_final ? json_incref(build->settings)
                              : json_pack("{s:O*}", "systemd", json_object_get(build->settings, "systemd")),
    };
    if (*is_final && build->engine->options.builds.keep_variables)
        json_object_update(record.variables, json_object_get(build->settings, "build_variables"));
    TEXT_COPY(record.tenant, build->record.tenant);
    TEXT_COPY(record.template_id, build->record.template_id);
    TEXT_COPY(record.template_name, build->record.name);
    lifecycle_create_builder(build->engine, record, build->layer, (struct completion){on_booted, build});
}

int machine_boot(struct build *build, bool final, struct error *err)
{
    int r = build_check(build, err);
    if (r >= 0 && isempty(build->sandbox) && (r = errand_await(build, boot, &final, err)) < 0)
        return error_wrap(err, r, "cannot start the build's sandbox");
    return r;
}

static struct sandbox *sandbox_of_build(const struct build *build)
{
    return sandbox_of(engine_find(build->engine, NULL, build->sandbox));
}

static void end(struct build *build, void *data)
{
    struct sandbox *sandbox = sandbox_of_build(build);
    if (sandbox)
        lifecycle_delete(sandbox, END_KILLED, (struct completion){on_done, build});
    else
        errand_finish(build, NULL);
}

void machine_end(struct build *build)
{
    if (!isempty(build->sandbox))
        errand_await(build, end, NULL, NULL);
    build->sandbox[0] = '\0';
}

static void take_layer(struct build *build, struct snapshot *layer)
{
    snapshot_hold(layer)->used_at = clock_wall();
    snapshot_release(build->engine, build->layer);
    build->layer = layer;
}

static void on_saved(void *data, const struct outcome *outcome)
{
    if (outcome->snapshot)
        take_layer(data, (struct snapshot *)outcome->snapshot);
    on_done(data, outcome);
}

static void save(struct build *build, void *with_memory)
{
    struct sandbox *sandbox = sandbox_of_build(build);
    if (sandbox)
        lifecycle_save_layer(sandbox, build->key, build->settings, *(bool *)with_memory,
                             (struct completion){on_saved, build});
    else
        errand_finish(build, &(struct error){ENOENT, "the build's sandbox has ended"});
}

int machine_save(struct build *build, bool with_memory, struct error *err)
{
    return errand_await(build, save, &with_memory, err);
}

static void recall(struct build *build, void *data)
{
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &build->engine->snapshots, link) {
        const struct snapshot_record *record = &snapshot->stored.record;
        bool usable = !snapshot->doomed && (!snapshot->foreign || record->kind == SNAPSHOT_TEMPLATE);
        if (usable && streq(record->cache_key, build->key) && streq(record->tenant, build->record.tenant))
            break;
    }
    if (snapshot) {
        take_layer(build, snapshot);
        json_decref(build->settings);
        build->settings = json_incref(snapshot->stored.record.settings);
    }
    errand_finish(build, snapshot ? NULL : &(struct error){ENOENT, ""});
}

/* Once a step has run, what the cache has for later ones was made on top of another run of it. */
bool machine_recall(struct build *build)
{
    build->forced = build->forced || errand_await(build, recall, NULL, NULL) < 0;
    return !build->forced;
}
