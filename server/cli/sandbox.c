#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"
#include "server/cli/sandbox_logs.h"

#define FORKS_MAX 100

static const struct column list_columns[] = {
    {"Tenant", "tenant", NULL}, /* Only with --all-tenants. */
    {"ID", "id", cell_id},
    {"Name", "name", NULL},
    {"State", "state", NULL},
    {"Template", "template", NULL},
    {"CPUs", "effective_resources.vcpu", NULL},
    {"Memory", "effective_resources.memory_mib", cell_mib},
    {"Created", "created_at", cell_time},
    {0},
};

static const struct column show_columns[] = {
    {"ID", "id", cell_id},
    {"Native ID", "id", NULL},
    {"Name", "name", NULL},
    {"State", "state", NULL},
    {"Template", "template", NULL},
    {"Runtime", "runtime", NULL},
    {"CPUs", "effective_resources.vcpu", NULL},
    {"Memory", "effective_resources.memory_mib", cell_mib},
    {"Disk", "effective_resources.disk_mib", cell_mib},
    {"Created", "created_at", cell_time},
    {"Changed", "updated_at", cell_time},
    {"Times out", "expires_at", cell_time},
    {"Metadata", "metadata", NULL},
    {0},
};

static const struct column made_columns[] = {{"ID", "sandbox_id", cell_id}, {0}};

static int list_everyones(struct client *client, const char *path, json_t **ret, struct error *err)
{
    cleanup_json json_t *reply = NULL, *all = json_array();
    int r = client_call(client, "GET", "/admin/api/v1/tenants", NULL, &reply, err);
    const json_t *tenants = json_at(reply, "tenants");
    for (size_t i = 0; r >= 0 && i < json_array_size(tenants); i++) {
        const json_t *tenant = json_array_get(tenants, i);
        if (json_integer_value(json_at(tenant, "usage.disk_mib")) == 0)
            continue;
        cleanup_json json_t *sandboxes = NULL;
        /* A key that sees only one tenant may be no admin's, and needs no header. */
        client->tenant = json_array_size(tenants) > 1 ? json_get_string(tenant, "name") : NULL;
        r = client_list(client, path, 0, &sandboxes, err);
        for (size_t j = 0; j < json_array_size(sandboxes); j++)
            json_object_set(json_array_get(sandboxes, j), "tenant", json_at(tenant, "name"));
        json_array_extend(all, sandboxes);
    }
    client->tenant = NULL;
    *ret = TAKE(all);
    return r;
}

static int list(struct cli *cli, struct error *err)
{
    bool everyones = cli_option(cli, "all-tenants");
    if (everyones && cli_option(cli, "tenant"))
        return cli_misuse(cli, err, "give --tenant or --all-tenants, not both");
    cleanup_free char *path = xstrdup("/v1/sandboxes");
    cleanup_strv char **states = cli_option_values(cli, "state");
    for (char **state = states; state && *state; state++)
        path_add_query(&path, "state", *state);
    cleanup_json json_t *metadata = NULL, *sandboxes = NULL;
    int r = cli_option_pairs(cli, "metadata", &metadata, err);
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        cleanup_free char *name = path_with("metadata.", key, "");
        path_add_query(&path, name, json_string_value(value));
    }
    if (r >= 0)
        r = everyones ? list_everyones(cli->client, path, &sandboxes, err)
                      : client_list(cli->client, path, 0, &sandboxes, err);
    if (r >= 0)
        output_table(cli, list_columns + !everyones, sandboxes);
    if (r >= 0 && json_array_size(sandboxes) == 0 && !everyones && !cli->client->tenant && isatty(STDOUT_FILENO))
        log_info("these are of your own tenant; --all-tenants shows the others'");
    return r;
}

static int fetch(struct client *client, const char *word, char id[static ID_SIZE], json_t **ret, struct error *err)
{
    int r = lookup_sandbox(client, word, id, err);
    if (r < 0)
        return r;
    cleanup_free char *path = sandbox_path(id, "");
    r = client_call(client, "GET", path, NULL, ret, err);
    return r == -ENOENT && !client->tenant ? error_advise(err, r, "Another tenant's takes --tenant") : r;
}

static int show(struct cli *cli, struct error *err)
{
    char id[ID_SIZE];
    cleanup_json json_t *sandbox = NULL;
    int r = fetch(cli->client, cli->operands[0], id, &sandbox, err);
    if (r >= 0)
        output_record(cli, show_columns, sandbox);
    return r;
}

static int read_resources(struct cli *cli, json_t *resources, struct error *err)
{
    static const char *const members[][2] = {{"cpus", "vcpu"}, {"memory-mib", "memory_mib"}, {"disk-mib", "disk_mib"}};
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        int64_t amount = 0;
        int r = cli_option_number(cli, members[i][0], 1, INT32_MAX, &amount, err);
        if (r < 0)
            return r;
        if (amount > 0)
            json_object_set_new(resources, members[i][1], json_integer(amount));
    }
    return 0;
}

static int create(struct cli *cli, struct error *err)
{
    const char *template = cli->operands[0], *snapshot = cli_option(cli, "snapshot");
    if (template && snapshot)
        return cli_misuse(cli, err, "give a template or --snapshot, not both");
    cleanup_json json_t *variables = NULL, *metadata = NULL, *resources = json_object(), *result = NULL;
    if (cli_option_pairs(cli, "env", &variables, err) < 0 || cli_option_pairs(cli, "metadata", &metadata, err) < 0 ||
        read_resources(cli, resources, err) < 0)
        return -EINVAL;
    cleanup_json json_t *body = json_pack(
        "{s:o*, s:s*, s:s*, s:s*, s:O*, s:O*, s:O}", "template", snapshot ? NULL : json_text(template ?: "base"),
        "snapshot_id", snapshot, "name", cli_option(cli, "name"), "idle_timeout", cli_option(cli, "idle-timeout"),
        "env", variables, "metadata", metadata, "resources", resources);
    int r = client_operate(cli->client, "Creating", "POST", "/v1/sandboxes", body, &result, err);
    if (r >= 0)
        output_cells(cli, made_columns, result);
    return r;
}

static int change_one(struct cli *cli, const char *label, const char *verb, const json_t *sandbox, json_t **ret,
                      struct error *err)
{
    bool cold = words_contain("stopped failed", json_get_string(sandbox, "state") ?: "unknown");
    cleanup_free char *path =
        path_with("/v1/sandboxes/", json_get_string(sandbox, "id"), cold && streq(verb, ":wake") ? ":start" : verb);
    return client_operate(cli->client, label, isempty(verb) ? "DELETE" : "POST", path, NULL, ret, err);
}

/* All are found before any is changed, and one that fails does not hold up the rest. */
static int change(struct cli *cli, const char *label, const char *verb, struct error *err)
{
    cleanup_json json_t *sandboxes = json_object(), *results = json_array();
    for (char **word = cli->operands; *word; word++) {
        char id[ID_SIZE];
        json_t *sandbox = NULL;
        int r = fetch(cli->client, *word, id, &sandbox, err);
        if (r < 0)
            return r;
        json_object_set_new(sandboxes, id, sandbox);
    }
    const char *id;
    json_t *sandbox;
    json_object_foreach(sandboxes, id, sandbox) {
        json_t *result = NULL;
        if (change_one(cli, label, verb, sandbox, &result, err) >= 0) {
            json_array_append_new(results, result);
        } else {
            error_prepend(err, "%s", id);
            output_complaint(LEVEL_ERROR, err->message);
        }
    }
    if (cli_option(cli, "json"))
        output_json(results);
    return json_array_size(results) == json_object_size(sandboxes) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int pause_all(struct cli *cli, struct error *err)
{
    return change(cli, "Pausing", ":pause", err);
}

static int suspend_all(struct cli *cli, struct error *err)
{
    return change(cli, "Suspending", ":suspend", err);
}

static int resume_all(struct cli *cli, struct error *err)
{
    return change(cli, "Resuming", ":wake", err);
}

static int kill_all(struct cli *cli, struct error *err)
{
    return change(cli, "Killing", "", err);
}

static int fork_sandbox(struct cli *cli, struct error *err)
{
    char id[ID_SIZE];
    int64_t count = 1;
    int r = cli_option_number(cli, "count", 1, FORKS_MAX, &count, err);
    if (r >= 0)
        r = lookup_sandbox(cli->client, cli->operands[0], id, err);
    if (r < 0)
        return r;
    cleanup_free char *path = sandbox_path(id, ":fork");
    cleanup_json json_t *body = json_pack("{s:I}", "count", (json_int_t)count), *result = NULL;
    r = client_operate(cli->client, "Forking", "POST", path, body, &result, err);
    if (r < 0)
        return r;

    json_t *children = json_at(result, "results"), *child;
    size_t i, failed = 0;
    const char *why = NULL;
    json_array_foreach(children, i, child) {
        if (!json_is_true(json_at(child, "ok"))) {
            why = json_get_string(child, "error");
            failed++;
        } else if (!cli_option(cli, "json")) {
            output_cells(cli, made_columns, child);
        }
    }
    if (cli_option(cli, "json"))
        output_json(children);
    return failed > 0 ? error_say(err, EIO, "%zu of %zu copies did not start: %s", failed, i, why ?: "no reason given")
                      : 0;
}

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show the sandboxes, newest first",
        .run = list,
        .flags = COMMAND_API,
        .options =
            OPTIONS({"state", "running|paused|suspended|stopped|failed", "only those in that state; may be repeated"},
                    {"metadata", "NAME=VALUE", "only those that have this; may be repeated"},
                    {"all-tenants", NULL, "those of every tenant that the key can see"}),
    },
    {
        .name = "show",
        .summary = "Describe a sandbox",
        .run = show,
        .flags = COMMAND_API,
        .operands = "SANDBOX",
    },
    {
        .name = "create",
        .summary = "Start a sandbox, and print its id",
        .run = create,
        .flags = COMMAND_API,
        .operands = "[TEMPLATE]",
        .options = OPTIONS(
            {"name", "NAME", "what other commands may call it"},
            {"snapshot", "ID", "start from that snapshot, in place of a template"}, {"cpus", "N", "its CPUs"},
            {"memory-mib", "N", "its memory"}, {"disk-mib", "N", "its disk"},
            {"env", "NAME=VALUE", "a variable for its commands; may be repeated"},
            {"metadata", "NAME=VALUE", "a label; may be repeated"},
            {"idle-timeout", "DURATION", "suspend it when unused for so long, such as 10m, and wake it on use"}),
        .details = "The template is 'base' unless one is named. The sandbox lasts until it is killed. Without "
                   "--idle-timeout it is suspended after six hours without use, until it is resumed.",
    },
    {
        .name = "pause",
        .summary = "Freeze sandboxes, and keep them in memory",
        .run = pause_all,
        .flags = COMMAND_API,
        .operands = "SANDBOX...",
    },
    {
        .name = "suspend",
        .summary = "Save sandboxes with their memory, and free it",
        .run = suspend_all,
        .flags = COMMAND_API,
        .operands = "SANDBOX...",
    },
    {
        .name = "resume",
        .summary = "Let sandboxes run again",
        .run = resume_all,
        .flags = COMMAND_API,
        .operands = "SANDBOX...",
        .details = "One that is paused or suspended goes on with its processes. One that has stopped or failed boots "
                   "from its disk.",
    },
    {
        .name = "fork",
        .summary = "Start copies of a sandbox, and print their ids",
        .run = fork_sandbox,
        .flags = COMMAND_API,
        .operands = "SANDBOX",
        .options = OPTIONS({"count", "N", "how many (1)"}),
        .details = "They have its disk, its processes and its name, so from then on each goes by its id.",
    },
    {
        .name = "kill",
        .summary = "End sandboxes, and delete their disks and checkpoints",
        .run = kill_all,
        .flags = COMMAND_API,
        .operands = "SANDBOX...",
    },
    {
        .name = "logs",
        .summary = "Show what happened to a sandbox, and what it was denied",
        .run = sandbox_logs,
        .flags = COMMAND_API,
        .operands = "SANDBOX",
        .options = OPTIONS({"follow", NULL, "go on until the sandbox is gone"},
                           {"level", "debug|info|warn|error", "leave out what matters less"}),
        .details = "With --json, each entry is a line. The log of a sandbox that has ended takes its whole id.",
    },
    {0},
};

const struct command sandbox_command = {
    .name = "sandbox",
    .summary = "List, create, pause, fork and kill sandboxes",
    .details = "A SANDBOX is a name, an id of either API, or at least four digits from the start or the end of one.",
    .verbs = verbs,
};
