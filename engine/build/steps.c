/* The kinds of step. templates/steps.sh does the work of those that are not the user's own command. */
#include "common/embed.h"
#include "common/encoding.h"
#include "engine/build/internal.h"

#define ARCHIVE "/.alcove-upload"
#define ARGUMENTS_MAX 1024

EMBED_FILE(steps_script, STEPS_PATH);

/* Empty if it is absent. */
static const char *argument(const json_t *step, size_t index)
{
    return json_string_value(json_array_get(json_object_get(step, "args"), index)) ?: "";
}

/* `result` may be NULL. It gets the script's one line. */
static int run_script(struct build *build, const char *const *arguments, struct buf *result, struct error *err)
{
    const char *argv[16] = {"/bin/sh", "-c", steps_script, "alcove"};
    for (size_t i = 4; *arguments; i++)
        argv[i] = *arguments++;
    int r = command_complete(build, &(struct command_spec){.argv = argv, .workdir = "/", .result = result}, err);
    if (result && result->size > 0)
        result->size--;
    return r;
}

static int run_command(struct build *build, const json_t *step, struct error *err)
{
    struct command_spec spec = {
        .argv = (const char *[]){"/bin/bash", "-l", "-c", argument(step, 0), NULL},
        .user = isempty(argument(step, 1)) ? settings_user(build->settings) : argument(step, 1),
        .workdir = settings_workdir(build->settings),
    };
    int r = command_complete(build, &spec, err);
    return r < 0 ? error_wrap(err, r, "failed to run command '%.300s'%s", argument(step, 0),
                              r == -EIO ? ": command failed" : "")
                 : 0;
}

static int run_copy(struct build *build, const json_t *step, struct error *err)
{
    cleanup_free char *archive = upload_path(build->engine, build->record.tenant, json_get_string(step, "files"));
    int r = command_send_file(build, archive, ARCHIVE, err);
    if (r >= 0)
        r = run_script(build,
                       (const char *[]){"copy", ARCHIVE, settings_user(build->settings),
                                        settings_workdir(build->settings), argument(step, 0), argument(step, 1),
                                        argument(step, 2), argument(step, 3), NULL},
                       NULL, err);
    return r < 0 ? error_wrap(err, r, "failed to copy '%.200s'", argument(step, 0)) : 0;
}

/* A shell expands the variables, and is kept from doing anything else. */
static int expand(struct build *build, const char *text, struct buf *ret, struct error *err)
{
    if (!strchr(text, '$')) {
        buf_puts(ret, text);
        return 0;
    }
    cleanup_buf struct buf script = {0};
    buf_puts(&script, "printf %s \"");
    for (const char *c = text; *c; c++)
        buf_printf(&script, "%s%c", strchr("\"`\\", *c) || startswith(c, "$(") ? "\\" : "", *c);
    buf_puts(&script, "\"");
    struct command_spec spec = {
        .argv = (const char *[]){"/bin/sh", "-c", buf_string(&script), NULL},
        .user = settings_user(build->settings),
        .workdir = settings_workdir(build->settings),
        .result = ret,
    };
    return command_complete(build, &spec, err);
}

static size_t size_of_variables(json_t *variables)
{
    size_t size = 0;
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value)
        size += strlen(name) + json_string_length(value);
    return size;
}

static int run_env(struct build *build, const json_t *step, struct error *err)
{
    json_t *earlier = json_object_get(build->settings, "build_variables");
    cleanup_json json_t *variables = earlier ? json_copy(earlier) : json_object();
    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        cleanup_buf struct buf value = {0};
        int r = expand(build, argument(step, i + 1), &value, err);
        if (r < 0)
            return error_wrap(err, r, "failed to set '%.200s'", argument(step, i));
        json_object_set_new(variables, argument(step, i), json_text(buf_string(&value)));
        /* The guest decides how long they are, and every later layer stores them. */
        if (size_of_variables(variables) >= RESULT_MAX)
            return error_say(err, E2BIG, "failed to set '%.200s': a build's variables must stay under %zu KiB in all",
                             argument(step, i), RESULT_MAX >> 10);
    }
    build_set(build, json_pack("{s:O}", "build_variables", variables));
    return 0;
}

static int run_workdir(struct build *build, const json_t *step, struct error *err)
{
    cleanup_buf struct buf path = {0};
    int r = run_script(build,
                       (const char *[]){"workdir", settings_user(build->settings), settings_workdir(build->settings),
                                        argument(step, 0), NULL},
                       &path, err);
    if (r < 0)
        return error_wrap(err, r, "failed to make the directory '%.200s'", argument(step, 0));
    build_set(build, json_pack("{s:o}", "workdir", json_text(buf_string(&path))));
    return 0;
}

static int run_user(struct build *build, const json_t *step, struct error *err)
{
    cleanup_buf struct buf name = {0};
    int r = run_script(build, (const char *[]){"user", argument(step, 0), argument(step, 1), NULL}, &name, err);
    if (r < 0)
        return error_wrap(err, r, "failed to make the user '%.200s'", argument(step, 0));
    build_set(build, json_pack("{s:o}", "user", json_text(buf_string(&name))));
    return 0;
}

static const struct step_type {
    const char *names, *usage;
    size_t least, most;
    const char *expanded; /* The indexes of the arguments in which variables are expanded first. */
    int (*run)(struct build *build, const json_t *step, struct error *err);
} step_types[] = {
    {"RUN", "a command, and perhaps a user", 1, 2, "", run_command},
    {"COPY ADD", "a source and a destination, and perhaps an owner and a mode", 2, 4, "12", run_copy},
    {"ENV ARG", "pairs of a name and a value", 2, ARGUMENTS_MAX, "", run_env},
    {"WORKDIR", "a path", 1, 1, "0", run_workdir},
    {"USER", "a name, and perhaps \"true\" for sudo", 1, 2, "0", run_user},
    {0},
};

static const struct step_type *type_of(const json_t *step)
{
    const char *name = json_get_string(step, "type") ?: "";
    const struct step_type *type = step_types;
    while (type->names && (strchr(name, ' ') || !words_contain(type->names, name)))
        type++;
    return type;
}

int step_check(const json_t *step, struct error *err)
{
    const struct step_type *type = type_of(step);
    json_t *arguments = NULL;
    if (!type->names)
        return error_say(err, EINVAL, "its type must be RUN, COPY, ADD, ENV, ARG, WORKDIR or USER");
    if (json_read_string_array(step, "args", &arguments, err) < 0)
        return -EINVAL;
    size_t count = json_array_size(arguments);
    if (count < type->least || count > type->most || isempty(argument(step, 0)) ||
        (type->run == run_env && count % 2 != 0))
        return error_say(err, EINVAL, "%s takes %s", json_get_string(step, "type"), type->usage);
    for (size_t i = 0; type->run == run_env && i < count; i += 2)
        if (isempty(argument(step, i)) || strchr(argument(step, i), '='))
            return error_say(err, EINVAL, "'%.100s' cannot name a variable", argument(step, i));
    if (type->run == run_copy && !hex_valid(json_get_string(step, "files"), DIGEST_SIZE - 1))
        return error_say(err, EINVAL, "it needs the hash of its files");
    if (type->run == run_copy && argument(step, 3)[strspn(argument(step, 3), "01234567")])
        return error_say(err, EINVAL, "its mode must be in octal");
    return 0;
}

int step_run(struct build *build, const json_t *step, struct error *err)
{
    const struct step_type *type = type_of(step);
    cleanup_json json_t *copy = json_deep_copy(step);
    for (const char *digit = type->expanded; *digit; digit++) {
        size_t index = (size_t)(*digit - '0');
        cleanup_buf struct buf value = {0};
        int r = expand(build, argument(step, index), &value, err);
        if (r < 0)
            return error_wrap(err, r, "failed to expand '%.200s'", argument(step, index));
        json_array_set_new(json_object_get(copy, "args"), index, json_text(buf_string(&value)));
    }
    return type->run(build, copy, err);
}

int step_label(struct build *build, struct error *err)
{
    char id[UUID_SIZE];
    return run_script(build,
                      (const char *[]){"label", build->record.template_id, id_format_uuid(build->record.id, id), NULL},
                      NULL, err);
}
