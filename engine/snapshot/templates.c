/* Snapshots that serve as templates: finding them by name. */
#include "engine/internal.h"

static bool names(const struct reference *reference, const struct snapshot_record *record)
{
    return (isempty(reference->space) || streq(reference->space, DEFAULT_TENANT)) &&
           (streq(reference->name, record->template_id) || streq(reference->name, record->name));
}

struct snapshot *template_find(const struct engine *engine, const char *tenant, const struct reference *reference,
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

bool template_is_base(const struct reference *reference)
{
    return (isempty(reference->space) || streq(reference->space, "e2b")) && streq(reference->name, TEMPLATE_BASE);
}

int template_resolve(const struct engine *engine, const char *tenant, const char *text, struct snapshot **ret,
                     struct error *err)
{
    struct reference reference;
    *ret = NULL;
    if (reference_parse(text, &reference, NULL) >= 0 &&
        (template_is_base(&reference) ? streq(reference.tag, DEFAULT_TAG)
                                      : (*ret = template_find(engine, tenant, &reference, false)) != NULL))
        return 0;
    return error_say(err, ENOENT, "template '%.200s' not found", text);
}

const char *engine_find_template(const struct engine *engine, const char *tenant, const char *text)
{
    struct reference reference;
    if (reference_parse(text, &reference, NULL) < 0)
        return NULL;
    const struct snapshot *snapshot = template_find(engine, tenant, &reference, !reference.tagged);
    return template_is_base(&reference) ? TEMPLATE_BASE : snapshot ? snapshot->stored.record.template_id : NULL;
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
