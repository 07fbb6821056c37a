/* The builds that a server knows: those under way, and the latest that have finished. */
#include "common/clock.h"
#include "engine/build/internal.h"
#include "engine/crash.h"
#include "engine/lifecycle/mould.h"
#include "engine/metrics/metric.h"

#define FINISHED_KEPT 100
#define OPEN_MAX 256 /* For each tenant. */
#define STEPS_MAX 1000
#define RECIPE_PATIENCE SECONDS(6 * 3600) /* Its files may take long to upload. */

static struct build *add(struct engine *engine, const struct build_record *record)
{
    struct build *build = xzalloc(sizeof(*build));
    build->record = *record;
    build->engine = engine;
    sem_init(&build->errand_done, 0, 0);
    TAILQ_INIT(&build->waiters);
    TAILQ_INSERT_HEAD(&engine->builder->builds, build, link);
    return build;
}

static void build_free(struct build *build)
{
    TAILQ_REMOVE(&build->engine->builder->builds, build, link);
    build_record_done(&build->record);
    buf_done(&build->log);
    free(build);
}

/* One write to the database, from a copy. */
struct filing {
    struct engine *engine;
    struct build_record record;
    struct build *finished; /* The build that becomes the copy afterwards, or NULL. */
    json_t *tags;           /* For its last layer, if it succeeded. */
    bool removal;
    struct error error;
};

static void file_work(void *data)
{
    struct filing *filing = data;
    struct store *store = filing->engine->store;
    if (filing->tags)
        crash_point("build", 0);
    if (filing->removal)
        store_delete_build(store, filing->record.id, &filing->error);
    else if (filing->tags)
        store_retag(store, &filing->finished->layer->stored.record, filing->tags, true, &filing->record,
                    &filing->error);
    else
        store_save_build(store, &filing->record, &filing->error);
}

static void on_filed(void *data);

static struct filing *filing_new(const struct build *build)
{
    struct filing *filing = xzalloc(sizeof(*filing));
    *filing = (struct filing){.engine = build->engine, .record = build->record};
    json_incref(filing->record.tags);
    filing->record.failure = filing->record.log = NULL;
    return filing;
}

static void file(struct filing *filing)
{
    workers_run(filing->engine->crews[CREW_CLERK], file_work, on_filed, filing);
}

/* By when they finished, or the client of a long build would never hear how it ended. */
static bool is_outdated(const struct build *build)
{
    const struct build_record *record = &build->record;
    if (record->finished_at == 0)
        return record->started_at == 0 && clock_wall() - record->created_at > RECIPE_PATIENCE;
    size_t later = 0;
    const struct build *other;
    TAILQ_FOREACH(other, &build->engine->builder->builds, link)
        later += other->record.finished_at > record->finished_at;
    return later >= FINISHED_KEPT;
}

void builds_forget_oldest(struct engine *engine)
{
    for (struct build *build = TAILQ_FIRST(&engine->builder->builds), *next; build; build = next) {
        next = TAILQ_NEXT(build, link);
        if (!is_outdated(build))
            continue;
        struct filing *filing = filing_new(build);
        filing->removal = true;
        file(filing);
        build_free(build);
    }
}

static void conclude(struct build *build)
{
    metric_add(METRIC_BUILDS, 1, build->record.failure ? "failed" : "succeeded");
    timer_free(TAKE(build->time_limit));
    snapshot_release(build->engine, TAKE(build->layer));
    json_decref(TAKE(build->recipe));
    json_decref(TAKE(build->variables));
    json_decref(TAKE(build->settings));
    buf_done(&build->log);
    buf_done(&build->output);
    waiters_answer(build);
    builds_forget_oldest(build->engine);
}

/* By what systemctl and docker say when they find no daemon. */
static const char *advice_for(struct build *build)
{
    const char *output = buf_string(&build->output);
    bool needs_vm = strstr(output, "not been booted with systemd") || strstr(output, "connect to the Docker daemon");
    return needs_vm && !build->engine->runtime->own_kernel
               ? "\nThis server's sandboxes are containers. systemd and Docker run only in Firecracker's VMs"
               : "";
}

static void finish(void *data)
{
    struct build *build = data;
    struct filing *filing = filing_new(build);
    struct build_record *record = &filing->record;
    filing->finished = build;
    record->finished_at = clock_wall();
    if (build->error.code == 0) {
        filing->tags = tags_assign(record->tags, record->id);
        TEXT_COPY(record->snapshot, build->layer->stored.record.id);
        record->size = build->makeup.resources;
    } else {
        build_log(build, LEVEL_ERROR, "Build failed: %s", build->error.message);
        TEXT_COPY(record->step, build->step);
        build->output.size -= build->output.size > 0;
        record->failure = xasprintf("%s%s%s%s", build->error.message, build->output.size > 0 ? "\n" : "",
                                    buf_string(&build->output), advice_for(build));
    }
    record->log = xstrdup(buf_string(&build->log));
    file(filing);
}

static void on_filed(void *data)
{
    cleanup_free struct filing *filing = data;
    cleanup_json json_t *tags = filing->tags;
    struct build *build = filing->finished;
    if (filing->error.code != 0)
        log_warn("cannot store a build: %s", filing->error.message);
    if (!build || (tags && filing->error.code != 0)) {
        build_record_done(&filing->record);
        if (build) {
            build->error = filing->error;
            finish(build);
        }
        return;
    }
    if (tags)
        template_retag(build->engine, &build->layer->stored.record, tags, true);
    build_record_done(&build->record);
    build->record = filing->record;
    conclude(build);
}

const struct build_record *build_next(const struct engine *engine, const char *tenant,
                                      const struct build_record *previous)
{
    const struct build *build = previous ? TAILQ_NEXT(build_of(previous), link) : TAILQ_FIRST(&engine->builder->builds);
    while (build && !streq(build->record.tenant, tenant))
        build = TAILQ_NEXT(build, link);
    return build ? &build->record : NULL;
}

const struct build_record *build_find(const struct engine *engine, const char *tenant, const char *id)
{
    const struct build_record *build = NULL;
    while ((build = build_next(engine, tenant, build)) && !streq(build->id, id))
        continue;
    return build;
}

static int read_name(const struct engine *engine, const struct build_request *request, struct build_record *record,
                     struct error *err)
{
    struct snapshot_record named = {0};
    TEXT_COPY(named.tenant, request->tenant);
    int r = template_name(engine, &named, request->name, err);
    cleanup_json json_t *own = json_pack("[s*]", strchr(request->name, ':') ? request->name : NULL);
    snapshot_record_done(&named);
    TEXT_COPY(record->template_id, named.template_id);
    TEXT_COPY(record->name, named.name);
    if (r >= 0)
        r = reference_read_tags(own, record->tags, err);
    if (r >= 0)
        r = reference_read_tags(request->tags, record->tags, err);
    if (json_array_size(record->tags) == 0)
        json_array_append_new(record->tags, json_string(DEFAULT_TAG));
    return r;
}

int build_new(struct engine *engine, const struct build_request *request, const struct build_record **ret,
              struct error *err)
{
    int64_t open = 0;
    for (const struct build_record *other = NULL; (other = build_next(engine, request->tenant, other));)
        open += other->finished_at == 0;
    if (open >= OPEN_MAX)
        return error_say(err, EDQUOT, "%d builds have not finished", OPEN_MAX);

    cleanup_json json_t *tags = json_array();
    struct build_record record = {.tags = tags, .size = engine->options.defaults, .created_at = clock_wall()};
    record.size.cpus = request->cpus ?: MIN(record.size.cpus, engine->host_cpus);
    record.size.memory_mib = request->memory_mib ?: MIN(record.size.memory_mib, engine->memory_max >> 20);
    record.size.disk_mib += request->extra_disk_mib;
    int r = read_name(engine, request, &record, err);
    if (r >= 0)
        r = host_gives(engine, &record.size, err);
    if (r >= 0)
        r = quota_check_snapshot(engine, request->tenant, NULL, err);
    if (r < 0)
        return r;
    id_new(record.id);
    TEXT_COPY(record.tenant, request->tenant);
    TEXT_COPY(record.node, engine->datadir.node);
    json_incref(tags);
    struct build *build = add(engine, &record);
    if (engine->cluster) /* Other nodes must count it against the quota. */
        file(filing_new(build));
    *ret = &build->record;
    return 0;
}

int build_check_recipe(const json_t *recipe, struct error *err)
{
    const json_t *steps = json_object_get(recipe, "steps"), *step;
    if (json_array_size(steps) > STEPS_MAX)
        return error_say(err, EINVAL, "a build can have %d steps", STEPS_MAX);
    size_t i;
    json_array_foreach(steps, i, step)
        if (step_check(step, err) < 0)
            return error_wrap(err, -EINVAL, "step %zu", i + 1);
    return 0;
}

int build_start(const struct build_record *record, json_t *recipe, struct error *err)
{
    struct build *build = build_of(record);
    if (record->started_at != 0)
        return error_say(err, EINVAL, "the build is not waiting: it has been started already");
    if (build->engine->closing)
        return error_say(err, ESHUTDOWN, "the server is stopping");
    if (build_check_recipe(recipe, err) < 0)
        return -EINVAL;

    int64_t ahead = 0;
    const struct build *other;
    TAILQ_FOREACH(other, &build->engine->builder->builds, link)
        ahead += other->record.started_at != 0 && other->record.finished_at == 0;
    if (ahead >= build->engine->options.builds.at_once)
        build_log(build, LEVEL_INFO, "Waiting for other builds to finish");
    build->recipe = json_incref(recipe);
    build->record.started_at = clock_wall();
    file(filing_new(build));
    workers_run(build->engine->crews[CREW_BUILDERS], build_run, finish, build);
    return 0;
}

void build_refuse(const struct build_record *record, const struct error *why)
{
    struct build *build = build_of(record);
    if (record->started_at != 0 || build->engine->closing)
        return;
    build->record.started_at = clock_wall();
    build_enter_step(build, "base");
    build->error = *why;
    finish(build);
}

void builds_adopt(struct engine *engine, struct build_record *records, size_t count)
{
    for (struct build_record *record = records; record < records + count; record++) {
        if (build_find(engine, record->tenant, record->id))
            continue;
        struct build *build = add(engine, record);
        *record = (struct build_record){0};
        if (build->record.finished_at != 0)
            continue;
        build_enter_step(build, "base");
        error_format(&build->error, ECANCELED, false, "the server stopped");
        finish(build);
    }
}

bool builder_is_busy_for(const struct engine *engine, const char *tenant)
{
    const struct build_record *build = NULL;
    while ((build = build_next(engine, tenant, build)) && (build->started_at == 0 || build->finished_at != 0))
        continue;
    return build;
}

void builds_forget(struct engine *engine, const char *tenant)
{
    for (struct build *build = TAILQ_FIRST(&engine->builder->builds), *next; build; build = next) {
        next = TAILQ_NEXT(build, link);
        bool busy = build->record.started_at != 0 && build->record.finished_at == 0;
        if (!busy && streq(build->record.tenant, tenant))
            build_free(build);
    }
}

int builder_open(struct engine *engine, struct error *err)
{
    struct builder *builder = engine->builder = xzalloc(sizeof(*builder));
    TAILQ_INIT(&builder->builds);
    pthread_mutex_init(&builder->lock, NULL);
    errands_open(builder);

    cleanup_free struct build_record *records = NULL;
    size_t count = 0;
    engine->template_entries = json_object();
    int r = store_list_template_entries(engine->store, engine->template_entries, err);
    if (r >= 0)
        r = store_list_builds(engine->store, engine->datadir.node, &records, &count, err);
    builds_adopt(engine, records, count);
    return r;
}

void builder_stop(struct engine *engine)
{
    for (struct build *build = engine->builder ? TAILQ_FIRST(&engine->builder->builds) : NULL; build;
         build = TAILQ_NEXT(build, link)) {
        build->cancelled = true;
        build->abandoned = true;
    }
}

static void free_builder(uv_handle_t *handle)
{
    free(handle->data);
}

void builder_close(struct engine *engine)
{
    if (!engine->builder)
        return;
    for (struct build *build = TAILQ_FIRST(&engine->builder->builds), *next; build; build = next) {
        next = TAILQ_NEXT(build, link);
        build_free(build);
    }
    json_decref(TAKE(engine->template_entries));
    uv_close((uv_handle_t *)&TAKE(engine->builder)->errands, free_builder);
}
