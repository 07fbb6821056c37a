/* Snapshots that serve as templates: finding them by name, and deleting them. */
#include "engine/internal.h"
#include "engine/template/reference.h"

static bool names(const struct reference *reference, const struct snapshot_record *record)
{
    return (isempty(reference->space) || streq(reference->space, DEFAULT_TENANT)) &&
           (streq(reference->name, record->template_id) || streq(reference->name, record->name));
}

static struct snapshot *find(const struct engine *engine, const char *tenant, const struct reference *reference,
                             bool any_tag)
{
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &engine->snapshots, link) {
        const struct snapshot_record *record = &snapshot->stored.record;
        if (record->kind == SNAPSHOT_TEMPLATE && streq(record->tenant, tenant) && names(reference, record) &&
            (any_tag || streq(reference->tag, record->tag)))
            break;
    }
    return snapshot;
}

static bool is_base(const struct reference *reference)
{
    return (isempty(reference->space) || streq(reference->space, "e2b")) && streq(reference->name, TEMPLATE_BASE);
}

int template_resolve(const struct engine *engine, const char *tenant, const char *text, struct snapshot **ret,
                     struct error *err)
{
    struct reference reference;
    *ret = NULL;
    if (reference_parse(text, &reference, NULL) >= 0 &&
        (is_base(&reference) ? streq(reference.tag, DEFAULT_TAG)
                             : (*ret = find(engine, tenant, &reference, false)) != NULL))
        return 0;
    return error_say(err, ENOENT, "template '%.200s' not found", text);
}

const char *engine_find_template(const struct engine *engine, const char *tenant, const char *text)
{
    struct reference reference;
    if (reference_parse(text, &reference, NULL) < 0)
        return NULL;
    const struct snapshot *snapshot = find(engine, tenant, &reference, !reference.tagged);
    return is_base(&reference) ? TEMPLATE_BASE : snapshot ? snapshot->stored.record.template_id : NULL;
}

int template_name(struct snapshot_record *record, const char *text, struct error *err)
{
    struct reference reference = {.tag = DEFAULT_TAG};
    if (text && reference_parse(text, &reference, err) < 0)
        return -EINVAL;
    if (streq(reference.name, TEMPLATE_BASE) || (!isempty(reference.space) && !streq(reference.space, DEFAULT_TENANT)))
        return error_say(err, EINVAL, "the name '%s' is not yours to give", text);
    TEXT_COPY(record->name, reference.name);
    TEXT_COPY(record->tag, reference.tag);

    /* A name keeps its id from one snapshot to the next. */
    cleanup_free char *whole = xasprintf("%s/%s", record->tenant, reference.name);
    char digest[DIGEST_SIZE];
    text_copy(record->template_id, ID_SIZE, text ? digest_of(whole, strlen(whole), digest) : record->id);
    return 0;
}

struct deletion {
    struct engine *engine;
    char tenant[ID_SIZE], template_id[NAME_SIZE];
    struct completion completion;
    struct error error;
};

static void delete_work(void *data)
{
    struct deletion *deletion = data;
    store_delete_template(deletion->engine->store, deletion->tenant, deletion->template_id, &deletion->error);
}

static void on_deleted(void *data)
{
    cleanup_free struct deletion *deletion = data;
    bool failed = deletion->error.code != 0;
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &deletion->engine->snapshots, link)
        if (!failed && streq(snapshot->stored.record.template_id, deletion->template_id))
            snapshot->stored.record.kind = SNAPSHOT_PASSING;
    curator_wake(deletion->engine);
    deletion->completion.run(deletion->completion.data, &(struct outcome){.error = failed ? &deletion->error : NULL});
}

int engine_delete_template(struct engine *engine, const char *tenant, const char *text, struct completion completion,
                           struct error *err)
{
    struct reference reference;
    bool valid = reference_parse(text, &reference, NULL) >= 0;
    if (valid && is_base(&reference))
        return error_say(err, EINVAL, "the template '" TEMPLATE_BASE "' is built in, and cannot be deleted");
    const struct snapshot *snapshot = valid ? find(engine, tenant, &reference, true) : NULL;
    if (!snapshot)
        return error_say(err, ENOENT, "template '%.200s' not found", text);

    const char *id = snapshot->stored.record.template_id;
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (streq(sandbox->record.template_id, id) && sandbox->record.state != STATE_DELETING)
            return error_say(err, EINVAL, "cannot delete template '%s': sandbox %s uses it", text, sandbox->record.id);

    struct deletion *deletion = xzalloc(sizeof(*deletion));
    *deletion = (struct deletion){.engine = engine, .completion = completion};
    TEXT_COPY(deletion->tenant, tenant);
    TEXT_COPY(deletion->template_id, id);
    workers_run(engine->crews[CREW_REMOVERS], delete_work, on_deleted, deletion);
    return 0;
}
