#include "engine/template/entry.h"

#include "common/clock.h"
#include "engine/build/build.h"
#include "engine/internal.h"

#define ENTRIES_MAX 10000

struct entering {
    struct engine *engine;
    char tenant[ID_SIZE], name[NAME_SIZE];
    char *description;
    int64_t time;
    struct completion completion;
    struct error error;
};

const json_t *template_entries(const struct engine *engine, const char *tenant)
{
    return json_object_get(engine->template_entries, tenant);
}

void template_forget_entry(struct engine *engine, const char *tenant, const char *name)
{
    json_object_del(json_object_get(engine->template_entries, tenant), name);
}

static void store_entry(void *data)
{
    struct entering *job = data;
    store_add_template_entry(job->engine->store, job->tenant, job->name, job->description, job->time, &job->error);
}

static void on_stored(void *data)
{
    cleanup_free struct entering *job = data;
    bool failed = job->error.code != 0;
    if (failed)
        template_forget_entry(job->engine, job->tenant, job->name);
    job->completion.run(job->completion.data, &(struct outcome){.error = failed ? &job->error : NULL});
    free(job->description);
}

int template_enter(struct engine *engine, const char *tenant, const char *name, const char *description,
                   struct completion completion, struct error *err)
{
    struct reference reference;
    if (reference_parse(name, &reference, NULL) < 0 || !streq(reference.name, name))
        return error_say(err, EINVAL, "'%.200s' is not a valid name: use 1 to %d of a-z, 0-9, '_' and '-'", name,
                         NAME_SIZE - 1);
    if (json_object_get(template_entries(engine, tenant), name) || engine_find_template(engine, tenant, name) ||
        builtin_find(name))
        return error_say(err, EBUSY, "there is a template '%s' already", name);
    if (json_object_size(template_entries(engine, tenant)) >= ENTRIES_MAX)
        return error_say(err, EDQUOT, "there are %d templates already", ENTRIES_MAX);

    struct entering *job = xzalloc(sizeof(*job));
    *job = (struct entering){
        .engine = engine, .description = xstrdup(description), .time = clock_wall(), .completion = completion};
    TEXT_COPY(job->tenant, tenant);
    TEXT_COPY(job->name, name);
    cleanup_json json_t *entry =
        json_pack("{s:{s:{s:s?, s:I}}}", tenant, name, "description", description, "created_at", (json_int_t)job->time);
    json_object_update_recursive(engine->template_entries, entry);
    workers_run(engine->crews[CREW_CLERK], store_entry, on_stored, job);
    return 0;
}
