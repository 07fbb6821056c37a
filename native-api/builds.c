/* The admin routes that enter, build and delete templates. A recipe of SPACE's becomes one of the engine's. */
#include "engine/build/build.h"
#include "engine/template/entry.h"
#include "native-api/page.h"
#include "native-api/sandboxes.h"
#include "native-api/values.h"

#define LOG_LINES_MAX 100000

static const struct field entry_fields[] = {{"name", FIELD_STRING, FIELD_REQUIRED}, {"description", FIELD_STRING}, {0}};

static void on_entered(void *data, const struct outcome *outcome)
{
    struct request *request = data;
    if (outcome->error)
        reply_error(request, outcome->error);
    else
        reply_json(request, 201, template_render(json_get_string(request->body, "name"), request));
}

static int handle_enter(struct request *request, struct error *err)
{
    const char *name = json_get_string(request->body, "name");
    if (json_string_length(json_object_get(request->body, "description")) > DESCRIPTION_MAX)
        return refuse_field(request, "description", err, "'description' is longer than %d bytes", DESCRIPTION_MAX);
    if (streq(name, "seed"))
        return error_say(err, EBUSY, "there is a template 'seed' already");
    return template_enter(request->engine, request->tenant, name, json_get_string(request->body, "description"),
                          (struct completion){on_entered, request}, err);
}

static int handle_list(struct request *request, struct error *err)
{
    cleanup_json json_t *names = template_names(request);
    json_t *list = json_array(), *nothing;
    const char *name;
    json_object_foreach(names, name, nothing)
        json_array_append_new(list, template_render(name, request));
    reply_json(request, 200, list);
    return 0;
}

static int handle_delete(struct request *request, struct error *err)
{
    const char *name = streq(request->parameter, "seed") ? "base" : request->parameter;
    return engine_delete_template(request->engine, request->tenant, name, then_no_content(request), err);
}

static const struct field base_fields[] = {{"base", FIELD_STRING, FIELD_REQUIRED}, {0}};
static const struct field image_fields[] = {{"image", FIELD_STRING, FIELD_REQUIRED}, {0}};
static const struct field origin_fields[] = {
    {"from_template", FIELD_OBJECT, FIELD_STRICT, base_fields},
    {"from_image", FIELD_OBJECT, FIELD_STRICT, image_fields},
    {0},
};
static const struct field install_fields[] = {
    {"manager", FIELD_STRING, FIELD_REQUIRED, NULL, "apt pip npm"},
    {"packages", FIELD_STRINGS, FIELD_REQUIRED},
    {0},
};
static const struct field run_fields[] = {{"command", FIELD_STRING, FIELD_REQUIRED}, {0}};
static const struct field step_fields[] = {
    {"display_name", FIELD_STRING},
    {"package_install", FIELD_OBJECT, FIELD_STRICT, install_fields},
    {"run", FIELD_OBJECT, FIELD_STRICT, run_fields},
    {0},
};
static const struct field metadata_fields[] = {{"description", FIELD_STRING}, {0}};
static const struct field recipe_fields[] = {
    {"metadata", FIELD_OBJECT, FIELD_STRICT, metadata_fields},
    {"origin", FIELD_OBJECT, FIELD_REQUIRED | FIELD_STRICT, origin_fields},
    {"steps", FIELD_OBJECTS, FIELD_STRICT, step_fields},
    {0},
};
static const struct field build_fields[] = {
    {"recipe", FIELD_OBJECT, FIELD_REQUIRED | FIELD_STRICT, recipe_fields},
    {"publish_tags", FIELD_STRINGS},
    {0},
};

/* NULL if a package's name is empty or looks like an option. */
static json_t *install_command(const json_t *install)
{
    const char *manager = json_get_string(install, "manager");
    const json_t *packages = json_object_get(install, "packages");
    cleanup_buf struct buf command = {0};
    buf_puts(&command, streq(manager, "apt")   ? "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y"
                       : streq(manager, "pip") ? "pip install"
                                               : "npm install -g");
    for (size_t i = 0; i < json_array_size(packages); i++) {
        const char *package = json_string_value(json_array_get(packages, i));
        if (isempty(package) || *package == '-')
            return NULL;
        buf_puts(&command, " '");
        for (const char *c = package; *c; c++)
            buf_append(&command, *c == '\'' ? "'\\''" : c, *c == '\'' ? 4 : 1);
        buf_puts(&command, "'");
    }
    return json_array_size(packages) > 0 ? json_string(buf_string(&command)) : NULL;
}

static int read_steps(struct request *request, const json_t *given, json_t *steps, struct error *err)
{
    size_t i;
    const json_t *step;
    json_array_foreach(given, i, step) {
        const json_t *install = json_object_get(step, "package_install"), *run = json_object_get(step, "run");
        if (!install == !run)
            return refuse_field(request, "recipe.steps", err, "step %zu needs one of 'package_install' and 'run'",
                                i + 1);
        json_t *command = run ? json_incref(json_object_get(run, "command")) : install_command(install);
        if (!command)
            return refuse_field(request, "recipe.steps", err, "step %zu needs the names of packages", i + 1);
        json_array_append_new(steps, json_pack("{s:s, s:[o, s], s:O*}", "type", "RUN", "args", command, "root", "name",
                                               json_object_get(step, "display_name")));
    }
    return 0;
}

static int read_origin(struct request *request, const json_t *origin, json_t *recipe, struct error *err)
{
    const char *base = json_get_string(json_object_get(origin, "from_template"), "base");
    json_t *image = json_object_get(json_object_get(origin, "from_image"), "image");
    struct release release;
    if (!base == !image)
        return refuse_field(request, "recipe.origin", err, "'origin' needs one of 'from_template' and 'from_image'");
    if (base && blame_field(request, "recipe.origin", release_look_up(request, base, &release, err)) < 0)
        return -EINVAL;
    json_object_set_new(recipe, base ? "template" : "image",
                        base ? json_string(release.reference) : json_incref(image));
    return 0;
}

static json_t *render_summary(const void *item, const struct request *request)
{
    const struct build_record *build = item;
    const char *state = build->finished_at == 0 ? "running" : build->failure ? "failed" : "succeeded";
    char digest[DIGEST_SIZE];
    json_t *hash = isempty(build->snapshot) ? NULL : json_sprintf("sha256:%s", release_digest(build->snapshot, digest));
    return json_pack("{s:o, s:s, s:s, s:o?, s:o?, s:o, s:o}", "job_id", json_id("", build->id), "template_name",
                     build->name, "state", state, "content_hash", hash, "error",
                     build->failure ? json_text(build->failure) : NULL, "created_at", json_time(build->created_at),
                     "completed_at", json_time_or_null(build->finished_at));
}

static json_t *render_job(const struct build_record *build)
{
    cleanup_json json_t *entries = build_read_log(build, LEVEL_INFO, 0, LOG_LINES_MAX);
    json_t *job = render_summary(build, NULL), *lines = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_array_append(lines, json_object_get(json_array_get(entries, i), "message"));
    json_object_set_new(job, "log", lines);
    return job;
}

static int handle_list_jobs(struct request *request, struct error *err)
{
    struct page page;
    if (page_open(&page, request, "builds", true, err) < 0)
        return -EINVAL;
    for (const struct build_record *build = NULL; (build = build_next(request->engine, request->tenant, build));)
        page_offer(&page, build->id, build);
    page_reply(&page, render_summary);
    return 0;
}

static int handle_build(struct request *request, struct error *err)
{
    const json_t *given = json_object_get(request->body, "recipe"), *tag;
    cleanup_json json_t *template = template_render(request->parameter, request), *tags = json_array();
    cleanup_json json_t *recipe =
        json_pack("{s:[], s:O*}", "steps", "about", json_object_get(json_object_get(given, "metadata"), "description"));
    if (!template)
        return error_say(err, ENOENT, "there is no template '%.200s'; create it first", request->parameter);
    if (read_origin(request, json_object_get(given, "origin"), recipe, err) < 0 ||
        read_steps(request, json_object_get(given, "steps"), json_object_get(recipe, "steps"), err) < 0 ||
        build_check_recipe(recipe, err) < 0)
        return -EINVAL;
    size_t i;
    json_array_foreach(json_object_get(request->body, "publish_tags"), i, tag)
        json_array_append_new(tags,
                              streq(json_string_value(tag), "latest") ? json_string(DEFAULT_TAG) : json_deep_copy(tag));

    const struct build_record *build;
    struct build_request wanted = {.tenant = request->tenant,
                                   .name = streq(request->parameter, "seed") ? "base" : request->parameter,
                                   .tags = tags};
    int r = build_new(request->engine, &wanted, &build, err);
    if (r >= 0)
        r = build_start(build, recipe, err);
    if (r >= 0)
        reply_json(request, 202, render_job(build));
    return r;
}

static int handle_get_job(struct request *request, struct error *err)
{
    char id[ID_SIZE];
    if (public_id_parse("", request->parameter, id, err) < 0)
        return -EINVAL;
    const struct build_record *build = build_find(request->engine, request->tenant, id);
    if (!build || !streq(build->name, request->parent))
        return error_say(err, ENOENT, "template '%.200s' has no such build", request->parent);
    reply_json(request, 200, render_job(build));
    return 0;
}

const struct route build_routes[] = {
    {"GET", "/admin/api/v1/templates", handle_list},
    {"POST", "/admin/api/v1/templates", handle_enter, 0, entry_fields},
    {"DELETE", "/admin/api/v1/templates/{name}", handle_delete, ROUTE_SURVEYS},
    {"POST", "/admin/api/v1/templates/{name}/builds", handle_build, ROUTE_GROWS, build_fields},
    {"GET", "/admin/api/v1/templates/{name}/builds/{job_id}", handle_get_job},
    {"GET", "/admin/api/v1/builds", handle_list_jobs},
    {0},
};
