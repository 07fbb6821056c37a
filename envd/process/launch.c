#include "envd/process/launch.h"

#include <sys/stat.h>

#include "common/buf.h"
#include "envd/events.h"
#include "envd/identity.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define ARGUMENT_MAX (KIB(128) - 1) /* Linux's limit on one. All together may have a quarter of the stack's. */

/* How the SDKs run a command. */
static bool is_shell_script(char *const *argv)
{
    return strv_length(argv) == 4 && streq(argv[0], "/bin/bash") && streq(argv[1], "-l") && streq(argv[2], "-c");
}

/* A script that is too long for one argument goes as several, which the shell joins and forgets before it runs them. */
static void spread_script(char ***argv)
{
    cleanup_free char *script = (*argv)[3];
    cleanup_buf struct buf joiner = {0};
    (*argv)[3] = xstrdup("");
    strv_push(argv, xstrdup((*argv)[0]));
    size_t count = 0;
    for (const char *rest = script; *rest;) {
        size_t size = strnlen(rest, ARGUMENT_MAX);
        for (int i = 0; i < 3 && (rest[size] & 0xc0) == 0x80; i++) /* Keeps each character whole. */
            size--;
        strv_push(argv, xasprintf("%.*s", (int)size, rest));
        buf_printf(&joiner, "${%zu}", ++count);
        rest += size;
    }
    free((*argv)[3]);
    (*argv)[3] = xasprintf("eval \"set --;%s\"", buf_string(&joiner));
}

static int build_argv(const json_t *config, char ***ret, struct error *err)
{
    const char *program = NULL;
    json_t *arguments = NULL, *argument;
    if (json_read_string(config, "cmd", &program, err) < 0 ||
        json_read_string_array(config, "args", &arguments, err) < 0)
        return -EINVAL;
    if (isempty(program))
        return error_say(err, EINVAL, "'cmd' is required");

    char **argv = *ret = xzalloc((json_array_size(arguments) + 2) * sizeof(char *));
    argv[0] = xstrdup(program);
    size_t i;
    json_array_foreach(arguments, i, argument)
        argv[i + 1] = xstrdup(json_string_value(argument));
    return 0;
}

static int merge_variables(const json_t *config, const struct user *user, json_t **ret, struct error *err)
{
    json_t *own = NULL;
    if (json_read_variables(config, "envs", &own, err) < 0)
        return -EINVAL;
    *ret = json_pack("{s:s, s:o, s:o, s:o}", "PATH", DEFAULT_PATH, "HOME", json_text(user->home), "USER",
                     json_text(user->name), "LOGNAME", json_text(user->name));
    json_object_update(*ret, identity_variables());
    if (own)
        json_object_update(*ret, own);
    return 0;
}

static int find_directory(const json_t *config, const struct spawn_request *request, char **ret, struct error *err)
{
    const char *asked = NULL;
    if (json_read_string(config, "cwd", &asked, err) < 0 || user_resolve_path(request->user, asked, ret, err) < 0)
        return -EINVAL;
    struct stat st;
    if (stat(*ret, &st) < 0 || !S_ISDIR(st.st_mode))
        return error_say(err, request->strict ? ENOENT : EINVAL, "cwd '%s' does not exist or is not a directory", *ret);
    return 0;
}

int launch(struct spawn_request request, const struct process_options *options, struct process **ret, struct error *err)
{
    cleanup_strv char **argv = NULL, **environment = NULL;
    cleanup_json json_t *variables = NULL;
    cleanup_free char *directory = NULL;
    int r = build_argv(options->config, &argv, err);
    if (r >= 0)
        r = merge_variables(options->config, request.user, &variables, err);
    if (r >= 0)
        r = find_directory(options->config, &request, &directory, err);
    if (r < 0)
        return r;
    if (!request.strict && is_shell_script(argv) && strlen(argv[3]) > ARGUMENT_MAX)
        spread_script(&argv);

    const char *name;
    json_t *value;
    char **next = environment = xzalloc((json_object_size(variables) + 1) * sizeof(char *));
    json_object_foreach(variables, name, value)
        *next++ = xasprintf("%s=%s", name, json_string_value(value));
    request.argv = argv;
    request.environment = environment;
    request.search_path = json_get_string(variables, "PATH");
    request.directory = directory;
    return process_start(&request, options, ret, err);
}

void launch_start_command(const json_t *start)
{
    cleanup_json json_t *config = json_pack(
        "{s:s, s:[s, s, O], s:O*, s:O*}", "cmd", "/bin/bash", "args", "-l", "-c", json_object_get(start, "command"),
        "envs", json_object_get(start, "variables"), "cwd", json_object_get(start, "workdir"));
    struct process_options options = {.config = config, .tag = json_get_string(start, "tag")};
    struct user user;
    struct process *process;
    struct error err;
    if (user_find(json_get_string(start, "user"), &user, &err) < 0 ||
        launch((struct spawn_request){.user = &user}, &options, &process, &err) < 0)
        events_log(LEVEL_ERROR, "Cannot run the start command", json_pack("{s:o}", "reason", json_text(err.message)));
    json_object_del(config, "envs"); /* They may hold a build's secrets, and no list may show them. */
}
