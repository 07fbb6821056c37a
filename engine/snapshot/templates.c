/* Snapshots that serve as templates: finding them by name, and moving their tags. */
#include "common/clock.h"
#include "engine/build/build.h"
#include "engine/internal.h"
#include "engine/template/builtin.h"

static bool names(const struct engine *engine, const struct reference *reference, const struct snapshot_record *record)
{
    bool is_public = streq(reference->space, "e2b") && builtin_find(record->name);
    return (isempty(reference->space) || streq(reference->space, engine_tenant_name(engine, record->tenant)) ||
            is_public) &&
           (streq(reference->name, record->template_id) || streq(reference->name, record->name));
}

/* A build's id serves as a tag too, with or without its hyphens. */
static bool has_tag(const struct snapshot_record *record, const char *tag)
{
    char id[ID_SIZE] = "";
    id_parse_uuid(tag, id);
    const char *name;
    json_t *assignment;
    json_object_foreach(record->tags, name, assignment)
        if (streq(name, tag) || streq(json_get_string(assignment, "build") ?: record->id, id))
            return true;
    return false;
}

const char *template_alias(const struct engine *engine, const char *text)
{
    const char *name;
    json_t *others;
    json_object_foreach(engine->options.builds.aliases, name, others)
        for (size_t i = 0; i < json_array_size(others); i++)
            if (reference_covers(json_string_value(json_array_get(others, i)), text))
                return name;
    return NULL;
}

struct snapshot *template_find(const struct engine *engine, const char *tenant, const struct reference *reference,
                               bool any_tag)
{
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        const struct snapshot_record *record = &snapshot->stored.record;
        if (record->kind == SNAPSHOT_TEMPLATE && streq(record->tenant, tenant) && names(engine, reference, record) &&
            (any_tag || has_tag(record, reference->tag)))
            break;
    }
    return snapshot;
}

bool template_is_base(const struct reference *reference)
{
    return (isempty(reference->space) || streq(reference->space, "e2b")) && streq(reference->name, TEMPLATE_BASE);
}

static const struct build_record *latest_build(const struct engine *engine, const char *tenant, const char *name)
{
    const struct build_record *build = build_next(engine, tenant, NULL);
    while (build && !streq(build->name, name))
        build = build_next(engine, tenant, build);
    return build;
}

/* Says why the text names no release. `reference` is NULL if it is not even well formed. */
static int refuse_as_missing(const struct engine *engine, const char *tenant, const char *text,
                             const struct reference *reference, struct error *err)
{
    if (reference && (template_is_base(reference) || template_find(engine, tenant, reference, true)))
        return error_say(err, ENOENT, "template '%.200s' not found: none of its builds has the tag '%s'", text,
                         reference->tag);
    const struct build_record *build = reference && err ? latest_build(engine, tenant, reference->name) : NULL;
    if (build && isempty(build->snapshot))
        return error_say(err, ENOENT, "template '%.200s' not found: its build %s", text,
                         build->failure ? "has failed" : "has not finished");
    return error_say(err, ENOENT,
                     "template '%.200s' not found. To make it, use Template.build() or 'e2b template create'; "
                     "'alcove template list' shows those that are built in",
                     text);
}

int template_resolve(const struct engine *engine, const char *tenant, const char *text, struct snapshot **ret,
                     struct error *err)
{
    struct reference reference;
    *ret = NULL;
    if (reference_parse(template_alias(engine, text) ?: text, &reference, NULL) < 0)
        return refuse_as_missing(engine, tenant, text, NULL, err);
    bool is_base = template_is_base(&reference);
    if (!is_base)
        *ret = template_find(engine, tenant, &reference, false);
    bool found = is_base ? streq(reference.tag, DEFAULT_TAG) : *ret != NULL;
    return found ? 0 : refuse_as_missing(engine, tenant, text, &reference, err);
}

const struct snapshot_record *engine_find_release(const struct engine *engine, const char *tenant, const char *text)
{
    struct snapshot *snapshot;
    template_resolve(engine, tenant, text, &snapshot, NULL);
    return snapshot ? &snapshot->stored.record : NULL;
}

const struct snapshot_record *engine_next_release(const struct engine *engine, const char *tenant,
                                                  const struct snapshot_record *previous)
{
    while ((previous = engine_next_snapshot(engine, previous)))
        if (previous->kind == SNAPSHOT_TEMPLATE && streq(previous->tenant, tenant))
            break;
    return previous;
}

bool engine_release_is_built(const struct snapshot_record *release)
{
    return !isempty(release->cache_key);
}

const char *engine_find_template(const struct engine *engine, const char *tenant, const char *text)
{
    struct reference reference;
    if (reference_parse(template_alias(engine, text) ?: text, &reference, NULL) < 0)
        return NULL;
    const struct snapshot *snapshot = template_find(engine, tenant, &reference, !reference.tagged);
    return template_is_base(&reference) ? TEMPLATE_BASE : snapshot ? snapshot->stored.record.template_id : NULL;
}

int template_name(const struct engine *engine, struct snapshot_record *record, const char *text, struct error *err)
{
    struct reference reference = {.tag = DEFAULT_TAG};
    if (text && reference_parse(text, &reference, err) < 0)
        return -EINVAL;
    if (streq(reference.name, TEMPLATE_BASE))
        return error_say(err, EINVAL, "the name '%s' is not yours to give", text);
    if (!isempty(reference.space) && !streq(reference.space, engine_tenant_name(engine, record->tenant)))
        return error_say(err, EINVAL, "the name '%s' is not yours to give: leave out '%s/'", text, reference.space);
    TEXT_COPY(record->name, reference.name);
    record->tags = json_pack("{s:{s:I}}", reference.tag, "at", (json_int_t)clock_wall());

    /* A name keeps its id from one snapshot to the next. */
    cleanup_free char *whole = xasprintf("%s/%s", record->tenant, reference.name);
    char digest[DIGEST_SIZE];
    text_copy(record->template_id, ID_SIZE, text ? digest_of(whole, strlen(whole), digest) : record->id);
    return 0;
}

void template_retag(struct engine *engine, const struct snapshot_record *snapshot, json_t *tags, bool gains)
{
    struct snapshot *other;
    TAILQ_FOREACH(other, &engine->snapshots, link) {
        struct snapshot_record *record = &other->stored.record;
        if (streq(record->template_id, snapshot->template_id) && streq(record->tenant, snapshot->tenant))
            snapshot_record_retag(record, tags, gains && streq(record->id, snapshot->id));
    }
    warm_review(engine);
    curator_wake(engine);
}

struct retagging {
    struct engine *engine;
    struct snapshot *snapshot;
    json_t *tags;
    bool gains;
    struct completion completion;
    struct error error;
};

static void store_tags(void *data)
{
    struct retagging *job = data;
    store_retag(job->engine->store, &job->snapshot->stored.record, job->tags, job->gains, NULL, &job->error);
}

static void on_tags_stored(void *data)
{
    cleanup_free struct retagging *job = data;
    const struct snapshot_record *record = &job->snapshot->stored.record;
    if (job->error.code == 0)
        template_retag(job->engine, record, job->tags, job->gains);
    job->completion.run(job->completion.data,
                        &(struct outcome){.error = job->error.code != 0 ? &job->error : NULL, .snapshot = record});
    snapshot_release(job->engine, job->snapshot);
    json_decref(job->tags);
}

int engine_retag(struct engine *engine, const struct snapshot_record *release, const json_t *tags, bool gains,
                 struct completion completion, struct error *err)
{
    cleanup_json json_t *names = json_array();
    int r = reference_read_tags(tags, names, err);
    if (r < 0)
        return r;
    json_t *assignments = tags_assign(names, release_build_id(release));
    if (json_array_size(names) == 0 || (!gains && json_object_get(assignments, DEFAULT_TAG))) {
        json_decref(assignments);
        return error_say(err, EINVAL,
                         gains ? "give at least one tag" : "give at least one tag, and not '" DEFAULT_TAG "'");
    }
    struct retagging *job = xzalloc(sizeof(*job));
    *job = (struct retagging){engine, snapshot_hold((struct snapshot *)release), assignments, gains, completion, {0}};
    workers_run(engine->crews[CREW_CLERK], store_tags, on_tags_stored, job);
    return 0;
}

json_t *tags_assign(const json_t *names, const char *build)
{
    json_t *tags = json_object(), *name;
    size_t i;
    json_array_foreach(names, i, name)
        json_object_set_new(tags, json_string_value(name),
                            json_pack("{s:I, s:s}", "at", (json_int_t)clock_wall(), "build", build));
    return tags;
}

const char *release_build_id(const struct snapshot_record *release)
{
    const char *latest = "", *name;
    json_t *assignment;
    json_object_foreach(release->tags, name, assignment) {
        const char *build = json_get_string(assignment, "build") ?: release->id;
        latest = strcmp(build, latest) > 0 ? build : latest;
    }
    return latest;
}
