/* The routes that build a template: ask for a build, upload its files, start it, and follow it. */
#include "common/clock.h"
#include "common/encoding.h"
#include "e2b-compat/templates.h"

#define LOG_PAGE 100
#define CACHED_BUILD_TIME 100
#define CPUS_MAX 32
#define MEMORY_MIN 128

/* The nth segment from the request's "{id}" on, allocated. */
static char *segment(const struct request *request, int index)
{
    const char *text = request->id;
    while (index-- > 0)
        text += strcspn(text, "/") + 1;
    return xstrndup(text, strcspn(text, "/"));
}

static int find_build(const struct request *request, const struct build_record **ret, struct error *err)
{
    cleanup_free char *template = segment(request, 0), *text = segment(request, 2);
    char id[ID_SIZE] = "";
    id_parse_uuid(text, id);
    *ret = build_find(request->e2b->engine, request->tenant, id);
    if (!*ret || !streq((*ret)->template_id, template))
        return error_say(err, ENOENT, "template '%.100s' has no build '%.100s'", template, text);
    return 0;
}

static void reply_requested(const struct request *request, const struct build_record *build)
{
    call_reply(request->call, 202,
               json_pack("{s:s, s:o, s:b, s:[o], s:O, s:[s]}", "templateID", build->template_id, "buildID",
                         json_uuid(build->id), "public", false, "names", template_full_name(request, build->name),
                         "tags", build->tags, "aliases", build->name));
}

int handle_request_build(const struct request *request, struct error *err)
{
    struct build_request wanted = {.tenant = request->tenant};
    json_t *tags = NULL;
    if (json_read_string(request->body, "alias", &wanted.name, err) < 0 ||
        json_read_string(request->body, "name", &wanted.name, err) < 0 ||
        json_read_string_array(request->body, "tags", &tags, err) < 0 ||
        json_read_int(request->body, "cpuCount", 1, CPUS_MAX, &wanted.cpus, err) < 0 ||
        json_read_int(request->body, "memoryMB", MEMORY_MIN, INT32_MAX, &wanted.memory_mib, err) < 0 ||
        json_read_int(request->body, "minFreeDiskMb", 0, 1 << 20, &wanted.extra_disk_mib, err) < 0)
        return -EINVAL;
    if (!wanted.name)
        return error_say(err, EINVAL, "'name' is required");
    wanted.tags = tags;
    const struct build_record *build;
    int r = build_new(request->e2b->engine, &wanted, &build, err);
    if (r >= 0)
        reply_requested(request, build);
    return r;
}

int handle_build_builtin(const struct request *request, struct error *err)
{
    cleanup_free char *name = segment(request, 0);
    const struct builtin *builtin = builtin_find(name);
    const struct build_record *build;
    int r = builtin ? build_builtin(request->e2b->engine, request->tenant, builtin, &build, err)
                    : error_say(err, ENOENT, "there is no built-in template '%.100s' that is made on first use", name);
    if (r >= 0)
        reply_requested(request, build);
    return r;
}

static int read_credentials(const json_t *body, json_t *recipe, struct error *err)
{
    static const struct {
        const char *type, *theirs[3], *ours[3];
    } kinds[] = {
        {"registry", {"username", "password"}, {"username", "password"}},
        {"aws",
         {"awsAccessKeyId", "awsSecretAccessKey", "awsRegion"},
         {"aws_access_key_id", "aws_secret_access_key", "aws_region"}},
        {"gcp", {"serviceAccountJson"}, {"gcp_service_account"}},
    };
    json_t *given = NULL;
    int r = json_read_string_map(body, "fromImageRegistry", &given, err);
    if (r <= 0)
        return r;
    size_t kind = 0;
    while (kind < ARRAY_SIZE(kinds) && !streq(kinds[kind].type, json_get_string(given, "type")))
        kind++;
    if (kind == ARRAY_SIZE(kinds))
        return error_say(err, EINVAL, "'fromImageRegistry.type' must be registry, aws or gcp");
    json_t *credentials = json_object();
    json_object_set_new(recipe, "credentials", credentials);
    for (size_t i = 0; i < ARRAY_SIZE(kinds[kind].theirs) && kinds[kind].theirs[i]; i++)
        if (json_object_set(credentials, kinds[kind].ours[i], json_object_get(given, kinds[kind].theirs[i])) < 0)
            return error_say(err, EINVAL, "'fromImageRegistry.%s' is required", kinds[kind].theirs[i]);
    return 0;
}

/* A step's other keys are the client's own notes. */
static int read_steps(const json_t *body, json_t *steps, struct error *err)
{
    const json_t *given = json_object_get(body, "steps"), *step;
    if (given && !json_is_null(given) && !json_is_array(given))
        return error_say(err, EINVAL, "'steps' must be an array");
    size_t i;
    json_array_foreach(given, i, step) {
        const char *type = NULL, *files = NULL;
        json_t *arguments = NULL;
        bool force = false;
        if (json_read_string(step, "type", &type, err) < 0 ||
            json_read_string_array(step, "args", &arguments, err) < 0 ||
            json_read_string(step, "filesHash", &files, err) < 0 || json_read_bool(step, "force", &force, err) < 0)
            return error_wrap(err, -EINVAL, "step %zu", i + 1);
        json_array_append_new(steps, json_pack("{s:s*, s:O*, s:s*, s:b}", "type", type, "args", arguments, "files",
                                               files, "force", force));
    }
    return 0;
}

/* SDKs before 2.3.0 count on root. */
static const char *first_user(const struct request *request)
{
    const char *version = http_header(&request->call->head, "package_version");
    return version && strverscmp(version, "2.3.0") < 0 && http_header(&request->call->head, "publisher") ? "root"
                                                                                                         : "user";
}

static int start_build(const struct request *request, const struct build_record *build, struct error *err)
{
    const json_t *body = request->body;
    const char *image = NULL, *template = NULL, *start = NULL, *ready = NULL;
    bool force = false;
    if (json_read_string(body, "fromImage", &image, err) < 0 ||
        json_read_string(body, "fromTemplate", &template, err) < 0 ||
        json_read_string(body, "startCmd", &start, err) < 0 || json_read_string(body, "readyCmd", &ready, err) < 0 ||
        json_read_bool(body, "force", &force, err) < 0)
        return -EINVAL;
    if (!isempty(image) && !isempty(template))
        return error_say(err, EINVAL, "give 'fromImage' or 'fromTemplate', not both");

    cleanup_json json_t *recipe =
        json_pack("{s:s*, s:s*, s:s*, s:s*, s:b, s:s, s:[]}", "image", isempty(image) ? NULL : image, "template",
                  isempty(template) ? NULL : template, "start", start, "ready", ready, "force", force, "user",
                  first_user(request), "steps");
    if (read_credentials(body, recipe, err) < 0 || read_steps(body, json_object_get(recipe, "steps"), err) < 0)
        return -EINVAL;
    return build_start(build, recipe, err);
}

int handle_start_build(const struct request *request, struct error *err)
{
    const struct build_record *build;
    int r = find_build(request, &build, err);
    if (r < 0)
        return r;
    r = start_build(request, build, err);
    if (r < 0)
        build_refuse(build, err);
    else
        call_reply(request->call, 202, NULL);
    return r;
}

const char *build_status(const struct build_record *build)
{
    if (build->finished_at != 0)
        return build->failure ? "error" : "ready";
    return build->started_at != 0 ? "building" : "waiting";
}

static void ask_again(void *data, const struct error *error)
{
    cleanup_free struct waiting *waiting = data;
    e2b_handle((void *)waiting->e2b, waiting->call);
}

/* A client that hears "building" sleeps, and for far longer than a build from the cache takes. */
static bool waits_a_moment(const struct request *request, const struct build_record *build)
{
    int64_t age = clock_wall() - build->started_at;
    if (build->finished_at != 0 || age < 0 || age >= CACHED_BUILD_TIME)
        return false;
    build_await(build, CACHED_BUILD_TIME - age, ask_again, waiting_new(request, 200));
    return true;
}

int handle_build_status(const struct request *request, struct error *err)
{
    int64_t offset = 0, limit = LOG_PAGE;
    int level = LEVEL_DEBUG;
    const struct build_record *build;
    if (query_read_int(request, "logsOffset", 0, INT32_MAX, &offset, err) < 0 ||
        query_read_int(request, "limit", 0, LOG_PAGE, &limit, err) < 0 ||
        query_read_choice(request, "level", log_level_names, &level, err) < 0)
        return -EINVAL;
    int r = find_build(request, &build, err);
    if (r < 0 || waits_a_moment(request, build))
        return r;

    json_t *entries = build_read_log(build, level, (size_t)offset, (size_t)limit), *lines = json_array(), *entry;
    size_t i;
    json_array_foreach(entries, i, entry) {
        json_object_set_new(entry, "timestamp", json_time(json_integer_value(json_object_get(entry, "time"))));
        json_object_del(entry, "time");
        json_array_append_new(
            lines, json_sprintf("[%s] %s\n", json_get_string(entry, "timestamp"), json_get_string(entry, "message")));
    }
    json_t *reason = build->failure ? json_pack("{s:o, s:s, s:[]}", "message", json_text(build->failure), "step",
                                                build->step, "logEntries")
                                    : NULL;
    call_reply(request->call, 200,
               json_pack("{s:s, s:o, s:s, s:o, s:o, s:o*}", "templateID", build->template_id, "buildID",
                         json_uuid(build->id), "status", build_status(build), "logs", lines, "logEntries", entries,
                         "reason", reason));
    return 0;
}

struct link_request {
    struct call *call;
    char *url;
};

static void on_looked(void *data, const struct error *error)
{
    cleanup_free struct link_request *link = data;
    call_reply(link->call, 201, json_pack("{s:b, s:o}", "present", !error, "url", json_text(link->url)));
    free(link->url);
}

int handle_upload_link(const struct request *request, struct error *err)
{
    cleanup_free char *hash = segment(request, 2);
    if (!hex_valid(hash, DIGEST_SIZE - 1))
        return error_say(err, EINVAL, "the hash of the files must be %d lowercase hex digits", DIGEST_SIZE - 1);
    struct link_request *link = xzalloc(sizeof(*link));
    *link = (struct link_request){request->call, upload_link(request, hash)};
    upload_look_for(request->e2b->engine, request->tenant, hash, on_looked, link);
    return 0;
}
