/* Showing templates, and their tags. The engine has only releases and builds, and a template is all those that share an
 * id. Its counts are of what the server still knows. */
#include "e2b-compat/templates.h"

#include "common/encoding.h"
#include "envd/protocol.h"

#define BASE "base"

struct summary {
    const char *id, *name;
    const struct snapshot_record *release; /* The default one, else the newest. NULL if none has been built. */
    const struct build_record *build;      /* The latest that is known, or NULL. */
    struct resources size;
    int64_t created_at, updated_at, spawned_at;
    json_int_t builds, sandboxes;
};

json_t *template_full_name(const struct request *request, const char *name)
{
    return json_sprintf("%s/%s", engine_tenant_name(request->e2b->engine, request->tenant), name);
}

static void note_time(struct summary *summary, int64_t time)
{
    summary->created_at = MIN(summary->created_at ?: time, time);
    summary->updated_at = MAX(summary->updated_at, time);
}

static struct summary summarize(const struct request *request, const char *id)
{
    const struct engine *engine = request->e2b->engine;
    struct summary summary = {.id = id, .name = id, .size = engine_base(engine).resources};
    for (const struct build_record *build = NULL; (build = build_next(engine, request->tenant, build));) {
        if (!streq(build->template_id, id))
            continue;
        summary.build = summary.build ?: build;
        summary.name = build->name;
        summary.size = summary.build->size;
        summary.builds++;
        note_time(&summary, build->created_at);
    }
    json_int_t releases = 0;
    for (const struct snapshot_record *release = NULL;
         (release = engine_next_release(engine, request->tenant, release));) {
        if (!streq(release->template_id, id))
            continue;
        if (!summary.release || json_object_get(release->tags, "default"))
            summary.release = release;
        summary.name = release->name;
        summary.size = summary.release->makeup.resources;
        releases++;
        note_time(&summary, release->created_at);
    }
    summary.builds = MAX(summary.builds, releases);
    if (streq(id, BASE))
        note_time(&summary, engine_base_time(engine));
    for (const struct sandbox_record *sandbox = NULL; (sandbox = engine_next(engine, sandbox));) {
        if (!streq(sandbox->template_id, id) || !streq(sandbox->tenant, request->tenant))
            continue;
        summary.sandboxes++;
        summary.spawned_at = MAX(summary.spawned_at, id_time(sandbox->id));
    }
    return summary;
}

static const char *build_id_of(const struct summary *summary)
{
    if (summary->release)
        return json_get_string(json_object_get(summary->release->tags, "default"), "build")
                   ?: release_build_id(summary->release);
    return summary->build ? summary->build->id : "00000000000000000000000000000000";
}

static json_t *render_build(const char *id, const char *status, const struct resources *size, int64_t created_at,
                            int64_t finished_at)
{
    return json_pack("{s:o, s:s, s:o, s:o, s:o*, s:I, s:I, s:I, s:s}", "buildID", json_uuid(id), "status", status,
                     "createdAt", json_time(created_at), "updatedAt", json_time(finished_at ?: created_at),
                     "finishedAt", finished_at != 0 ? json_time(finished_at) : NULL, "cpuCount", (json_int_t)size->cpus,
                     "memoryMB", (json_int_t)size->memory_mib, "diskSizeMB", (json_int_t)size->disk_mib, "envdVersion",
                     ENVD_E2B_VERSION);
}

static json_t *render_template(const struct request *request, const struct summary *summary)
{
    bool named = !isempty(summary->name), is_base = streq(summary->id, BASE);
    const char *status = summary->release || !summary->build ? "ready" : build_status(summary->build);
    json_t *template = render_build(build_id_of(summary), status, &summary->size, summary->created_at, 0);
    json_object_del(template, "status");
    json_object_update_new(
        template, json_pack("{s:s, s:s, s:b, s:b, s:[s*], s:[o*], s:o, s:n, s:o?, s:I, s:I}", "templateID", summary->id,
                            "buildStatus", status, "public", is_base, "isDefault",
                            is_base || builtin_find(summary->name), "aliases", named ? summary->name : NULL, "names",
                            !named    ? NULL
                            : is_base ? json_string(BASE)
                                      : template_full_name(request, summary->name),
                            "updatedAt", json_time(summary->updated_at), "createdBy", "lastSpawnedAt",
                            summary->spawned_at != 0 ? json_time(summary->spawned_at) : NULL, "spawnCount",
                            summary->sandboxes, "buildCount", summary->builds));
    return template;
}

int handle_list_templates(const struct request *request, struct error *err)
{
    const struct engine *engine = request->e2b->engine;
    cleanup_json json_t *ids = json_object();
    for (const struct snapshot_record *release = NULL;
         (release = engine_next_release(engine, request->tenant, release));)
        if (engine_release_is_built(release))
            json_object_set_new(ids, release->template_id, json_null());
    for (const struct build_record *build = NULL; (build = build_next(engine, request->tenant, build));)
        if (build->finished_at == 0)
            json_object_set_new(ids, build->template_id, json_null());

    json_t *list = json_array(), *nothing;
    const char *id;
    json_object_foreach(ids, id, nothing) {
        struct summary summary = summarize(request, id);
        json_array_append_new(list, render_template(request, &summary));
    }
    call_reply(request->call, 200, list);
    return 0;
}

int handle_list_builtins(const struct request *request, struct error *err)
{
    json_t *list = json_pack("[{s:s, s:s, s:b}]", "name", BASE, "description",
                             "Debian with Python, Node and a compiler", "built", true);
    for (const struct builtin *builtin = builtins; builtin->name; builtin++)
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:b}", "name", builtin->name, "description", builtin->description, "built",
                            engine_find_release(request->e2b->engine, request->tenant, builtin->name) != NULL));
    call_reply(request->call, 200, list);
    return 0;
}

static char *reference_of(const struct request *request)
{
    return url_decode(request->id, strcspn(request->id, "/"), false) ?: xstrdup("");
}

static int find(const struct request *request, const char *text, const char **ret_id, struct error *err)
{
    *ret_id = engine_find_template(request->e2b->engine, request->tenant, text);
    return *ret_id ? 0 : error_say(err, ENOENT, "template '%.200s' not found", text);
}

static int get_template(const struct request *request, bool with_builds, struct error *err)
{
    cleanup_free char *text = reference_of(request);
    const char *id;
    int r = find(request, text, &id, err);
    if (r < 0)
        return r;
    struct summary summary = summarize(request, id);
    json_t *template = render_template(request, &summary), *builds = json_array();
    for (const struct build_record *build = NULL;
         with_builds && (build = build_next(request->e2b->engine, request->tenant, build));)
        if (streq(build->template_id, id))
            json_array_append_new(builds, render_build(build->id, build_status(build), &build->size, build->created_at,
                                                       build->finished_at));
    const struct snapshot_record *release = summary.release;
    if (with_builds)
        json_object_set(template, "builds", builds);
    else if (release && json_object_get(release->tags, "default"))
        json_object_set_new(
            template, "defaultBuild",
            render_build(build_id_of(&summary), "ready", &summary.size, release->created_at, release->created_at));
    json_decref(builds);
    json_object_update_new(
        template, json_pack("{s:O*, s:O*}", "image", json_object_get(release ? release->settings : NULL, "image"),
                            "imageDigest", json_object_get(release ? release->settings : NULL, "image_digest")));
    call_reply(request->call, 200, template);
    return 0;
}

int handle_get_template(const struct request *request, struct error *err)
{
    return get_template(request, true, err);
}

int handle_get_template_v2(const struct request *request, struct error *err)
{
    return get_template(request, false, err);
}

/* A built-in one exists before it has been built, or clients would build their own over it. */
int handle_alias(const struct request *request, struct error *err)
{
    cleanup_free char *text = reference_of(request);
    const struct builtin *builtin = builtin_of_reference(text);
    const char *id;
    int r = find(request, text, &id, err);
    if (r < 0 && !builtin)
        return r;
    call_reply(request->call, 200,
               json_pack("{s:s, s:b}", "templateID", id ?: builtin->name, "public", builtin || streq(id, BASE)));
    return 0;
}

int handle_list_tags(const struct request *request, struct error *err)
{
    cleanup_free char *text = reference_of(request);
    const char *id, *tag;
    int r = find(request, text, &id, err);
    if (r < 0)
        return r;
    json_t *list = json_array(), *assignment;
    for (const struct snapshot_record *release = NULL;
         (release = engine_next_release(request->e2b->engine, request->tenant, release));)
        json_object_foreach(streq(release->template_id, id) ? release->tags : NULL, tag, assignment)
            json_array_append_new(list,
                                  json_pack("{s:s, s:o, s:o}", "tag", tag, "buildID",
                                            json_uuid(json_get_string(assignment, "build") ?: release->id), "createdAt",
                                            json_time(json_integer_value(json_object_get(assignment, "at")))));
    call_reply(request->call, 200, list);
    return 0;
}

struct tagging {
    struct call *call;
    json_t *reply; /* NULL for a removal. */
};

static void on_tagged(void *data, const struct outcome *outcome)
{
    cleanup_free struct tagging *tagging = data;
    cleanup_json json_t *reply = tagging->reply;
    if (outcome->error)
        e2b_reply_error(tagging->call, outcome->error);
    else
        call_reply(tagging->call, reply ? 201 : 204, json_incref(reply));
}

static int retag(const struct request *request, const char *field, bool gains, struct error *err)
{
    struct engine *engine = request->e2b->engine;
    const char *text = "", *id;
    json_t *given = NULL;
    cleanup_json json_t *tags = json_array();
    if (json_read_string(request->body, field, &text, err) < 0 ||
        json_read_string_array(request->body, "tags", &given, err) < 0 || reference_read_tags(given, tags, err) < 0)
        return -EINVAL;
    int r = find(request, text, &id, err);
    if (r < 0)
        return r;
    const struct snapshot_record *release =
        gains ? engine_find_release(engine, request->tenant, text) : summarize(request, id).release;
    if (!release)
        return error_say(err, streq(id, BASE) ? EINVAL : ENOENT,
                         "template '%.200s' has no build of yours with that tag", text);

    struct tagging *tagging = xzalloc(sizeof(*tagging));
    tagging->call = request->call;
    r = engine_retag(engine, release, tags, gains, (struct completion){on_tagged, tagging}, err);
    if (r < 0)
        free(tagging);
    else if (gains)
        tagging->reply = json_pack("{s:o, s:O}", "buildID", json_uuid(release_build_id(release)), "tags", tags);
    return r;
}

int handle_assign_tags(const struct request *request, struct error *err)
{
    return retag(request, "target", true, err);
}

int handle_remove_tags(const struct request *request, struct error *err)
{
    return retag(request, "name", false, err);
}
