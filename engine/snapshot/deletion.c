/* Deleting snapshots and templates. They only become passing ones, and the curator removes those that nothing needs. */
#include "engine/build/build.h"
#include "engine/internal.h"
#include "engine/template/entry.h"

struct deletion {
    struct engine *engine;
    char tenant[ID_SIZE], template_id[NAME_SIZE], snapshot[ID_SIZE]; /* It has one of the last two. */
    char name[NAME_SIZE];                                            /* The template's. */
    struct completion completion;
    struct error error;
};

static void delete_work(void *data)
{
    struct deletion *deletion = data;
    if (isempty(deletion->snapshot))
        store_delete_template(deletion->engine->store, deletion->tenant, deletion->template_id, deletion->name,
                              &deletion->error);
    else
        store_disown_snapshot(deletion->engine->store, deletion->snapshot, &deletion->error);
}

static bool covers(const struct deletion *deletion, const struct snapshot_record *record)
{
    return isempty(deletion->snapshot) ? streq(record->template_id, deletion->template_id)
                                       : streq(record->id, deletion->snapshot);
}

static void on_deleted(void *data)
{
    cleanup_free struct deletion *deletion = data;
    bool failed = deletion->error.code != 0;
    struct snapshot *snapshot;
    TAILQ_FOREACH(snapshot, &deletion->engine->snapshots, link)
        if (!failed && covers(deletion, &snapshot->stored.record))
            snapshot->stored.record.kind = SNAPSHOT_PASSING;
    if (!failed)
        template_forget_entry(deletion->engine, deletion->tenant, deletion->name);
    warm_review(deletion->engine);
    curator_wake(deletion->engine);
    deletion->completion.run(deletion->completion.data, &(struct outcome){.error = failed ? &deletion->error : NULL});
}

static void submit(struct engine *engine, const struct snapshot_record *record, bool all_tags,
                   struct completion completion)
{
    struct deletion *deletion = xzalloc(sizeof(*deletion));
    *deletion = (struct deletion){.engine = engine, .completion = completion};
    TEXT_COPY(deletion->tenant, record->tenant);
    TEXT_COPY(deletion->template_id, all_tags ? record->template_id : "");
    TEXT_COPY(deletion->name, all_tags ? record->name : "");
    TEXT_COPY(deletion->snapshot, all_tags ? "" : record->id);
    workers_run(engine->crews[all_tags ? CREW_CLERK : CREW_REMOVERS], delete_work, on_deleted, deletion);
}

int engine_delete_snapshot(struct engine *engine, const struct snapshot_record *snapshot, struct completion completion,
                           struct error *err)
{
    const struct sandbox_record *owner = engine_find(engine, NULL, snapshot->sandbox);
    if (owner && state_is_resting(owner->state) && isempty(owner->slot) && streq(owner->snapshot, snapshot->id))
        return error_say(err, EBUSY, "the sandbox is %s, and this snapshot is all that it has",
                         state_name(owner->state));
    submit(engine, snapshot, false, completion);
    return 0;
}

/* Its end would bring the template back. */
static bool is_being_built(const struct engine *engine, const char *tenant, const char *name)
{
    for (const struct build_record *build = NULL; (build = build_next(engine, tenant, build));)
        if (streq(build->name, name) && build->started_at != 0 && build->finished_at == 0)
            return true;
    return false;
}

int engine_delete_template(struct engine *engine, const char *tenant, const char *text, struct completion completion,
                           struct error *err)
{
    struct reference reference;
    bool valid = reference_parse(text, &reference, NULL) >= 0;
    if (valid && template_is_base(&reference))
        return error_say(err, EINVAL, "the template '" TEMPLATE_BASE "' is built in, and cannot be deleted");
    const struct snapshot *snapshot = valid ? template_find(engine, tenant, &reference, true) : NULL;
    if (!snapshot && !json_object_get(template_entries(engine, tenant), text))
        return error_say(err, ENOENT, "template '%.200s' not found", text);
    if (is_being_built(engine, tenant, snapshot ? snapshot->stored.record.name : text))
        return error_say(err, EBUSY, "cannot delete template '%s': a build of it is under way", text);
    if (!snapshot) {
        struct snapshot_record unbuilt = {0};
        TEXT_COPY(unbuilt.tenant, tenant);
        template_name(engine, &unbuilt, text, NULL);
        submit(engine, &unbuilt, true, completion);
        snapshot_record_done(&unbuilt);
        return 0;
    }

    const char *id = snapshot->stored.record.template_id;
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        if (streq(sandbox->record.template_id, id) && sandbox->record.state != STATE_DELETING)
            return error_say(err, EBUSY, "cannot delete template '%s': sandbox %s uses it", text, sandbox->record.id);
    submit(engine, &snapshot->stored.record, true, completion);
    return 0;
}
