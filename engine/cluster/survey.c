/* What concerns a tenant on all nodes, and is read from the store for each request that needs it. */
#include "engine/cluster/internal.h"
#include "engine/store/usage.h"

struct survey {
    struct engine *engine;
    char tenant[ID_SIZE];
    struct sandbox_record *sandboxes;
    size_t count;
    json_t *usage;
    int64_t rate;
    char tenant_name[LABEL_SIZE];
    struct error error;
    cluster_callback *done;
    void *data;
};

static struct survey *survey_new(struct engine *engine, const char *tenant, cluster_callback *done, void *data)
{
    struct survey *survey = xzalloc(sizeof(*survey));
    *survey = (struct survey){.engine = engine, .done = done, .data = data};
    TEXT_COPY(survey->tenant, tenant);
    return survey;
}

static void conclude(void *data)
{
    cleanup_free struct survey *survey = data;
    survey->done(survey->data, survey->error.code != 0 ? &survey->error : NULL);
}

static void list_sandboxes(void *data)
{
    struct survey *survey = data;
    store_list_sandboxes(survey->engine->store, survey->tenant, &survey->sandboxes, &survey->count, &survey->error);
}

/* The others' stand in the list as sandboxes with no guest and no operation, and cannot be found by id. */
static void on_sandboxes(void *data)
{
    struct survey *survey = data;
    struct engine *engine = survey->engine;
    size_t count = survey->count;
    cleanup_free struct sandbox *visitors = xzalloc((count + 1) * sizeof(*visitors));
    for (size_t i = 0; i < count; i++) {
        visitors[i] = (struct sandbox){.record = survey->sandboxes[i]};
        TAILQ_INIT(&visitors[i].operations);
        if (engine_find(engine, NULL, visitors[i].record.id))
            continue;
        visitors[i].engine = engine;
        TAILQ_INSERT_TAIL(&engine->live, &visitors[i], link);
    }
    free(survey->sandboxes);
    conclude(survey);
    for (size_t i = 0; i < count; i++) {
        if (visitors[i].engine)
            TAILQ_REMOVE(&engine->live, &visitors[i], link);
        record_done(&visitors[i].record);
    }
}

static void count_usage(void *data)
{
    struct survey *survey = data;
    survey->usage = json_object();
    store_count_usage(survey->engine->store, survey->tenant, survey->engine->options.volume_mib, survey->usage,
                      &survey->error);
}

static void on_usage(void *data)
{
    struct survey *survey = data;
    json_decref(survey->engine->cluster->usage);
    survey->engine->cluster->usage = survey->usage;
    conclude(survey);
}

const json_t *cluster_usage(const struct engine *engine)
{
    return engine->cluster->usage;
}

static void on_holdings(void *data)
{
    const struct survey *survey = data;
    struct cluster *cluster = survey->engine->cluster;
    cluster->holdings = survey->usage;
    conclude(data);
    json_decref(TAKE(cluster->holdings));
}

const json_t *cluster_holdings(const struct engine *engine, const char *tenant)
{
    return engine->cluster ? json_object_get(engine->cluster->holdings, tenant) : NULL;
}

static bool has_quota(const struct tenant_record *tenant)
{
    for (enum quota quota = 0; tenant && quota < QUOTA_REQUESTS; quota++)
        if (tenant->quotas[quota] != NO_QUOTA)
            return true;
    return false;
}

bool engine_survey(struct engine *engine, enum survey_kind kind, const char *tenant, cluster_callback *done, void *data)
{
    if (!engine->cluster || kind == SURVEY_NONE || (kind == SURVEY_QUOTA && !has_quota(tenant_find(engine, tenant))))
        return false;
    static const struct {
        callback *work, *then;
    } ways[] = {
        [SURVEY_SANDBOXES] = {list_sandboxes, on_sandboxes},
        [SURVEY_QUOTA] = {count_usage, on_holdings},
        [SURVEY_USAGE] = {count_usage, on_usage},
    };
    workers_run(engine->crews[CREW_SURVEYORS], ways[kind].work, ways[kind].then,
                survey_new(engine, kind == SURVEY_USAGE ? "" : tenant, done, data));
    return true;
}

static void spend(void *data)
{
    struct survey *survey = data;
    if (store_spend(survey->engine->store, survey->tenant, survey->rate, &survey->error) == 0)
        (void)claim_refuse_request(survey->tenant_name, survey->rate, &survey->error);
}

bool cluster_spend(struct engine *engine, const struct caller *caller, cluster_callback *done, void *data)
{
    const struct tenant_record *tenant = tenant_find(engine, caller->tenant);
    if (!tenant || tenant->quotas[QUOTA_REQUESTS] <= 0 || caller_may(caller, SCOPE_ADMIN))
        return false;
    struct survey *survey = survey_new(engine, tenant->id, done, data);
    survey->rate = tenant->quotas[QUOTA_REQUESTS];
    TEXT_COPY(survey->tenant_name, tenant->name);
    workers_run(engine->crews[CREW_SCOUTS], spend, conclude, survey);
    return true;
}
