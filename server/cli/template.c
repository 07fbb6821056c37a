#include "common/clock.h"
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"

#define POLL_INTERVAL 200

static void cell_size(struct buf *out, const json_t *row)
{
    if (json_object_get(row, "cpus"))
        buf_printf(out, "%d CPU, %d MiB", (int)json_integer_value(json_object_get(row, "cpus")),
                   (int)json_integer_value(json_object_get(row, "memory_mib")));
}

static const struct column columns[] = {
    {"Name", "name", NULL},         {"Status", "status", NULL},
    {"Size", "", cell_size},        {"Updated", "updated_at", cell_time},
    {"About", "description", NULL}, {0},
};

/* The tenant's own, and then the built-in ones that none of those hides. */
static int list(struct cli *cli, struct error *err)
{
    cleanup_json json_t *built = NULL, *builtin = NULL;
    int r = client_call(cli->client, "GET", "/templates", NULL, &built, err);
    if (r >= 0)
        r = client_call(cli->client, "GET", "/builtin-templates", NULL, &builtin, err);
    if (r < 0)
        return r;
    cleanup_json json_t *rows = json_array(), *shown = json_object();
    size_t i;
    json_t *template;
    json_array_foreach(built, i, template) {
        const char *name = json_string_value(json_array_get(json_at(template, "aliases"), 0)) ?: "";
        json_array_append_new(rows,
                              json_pack("{s:s, s:O*, s:O*, s:b, s:O*, s:O*, s:O*}", "name", name, "id",
                                        json_at(template, "templateID"), "status", json_at(template, "buildStatus"),
                                        "builtin", false, "cpus", json_at(template, "cpuCount"), "memory_mib",
                                        json_at(template, "memoryMB"), "updated_at", json_at(template, "updatedAt")));
        json_object_set_new(shown, name, json_null());
    }
    json_array_foreach(builtin, i, template) {
        const char *name = json_get_string(template, "name") ?: "";
        const char *status = json_is_true(json_at(template, "built")) ? "ready" : "not built";
        if (!json_object_get(shown, name))
            json_array_append_new(rows, json_pack("{s:s, s:s, s:b, s:O*}", "name", name, "status", status, "builtin",
                                                  true, "description", json_at(template, "description")));
    }
    output_table(cli, columns, rows);
    return 0;
}

static int build(struct cli *cli, struct error *err)
{
    cleanup_free char *path = path_with("/builtin-templates/", cli->operands[0], "/builds");
    cleanup_json json_t *started = NULL;
    int r = client_call(cli->client, "POST", path, NULL, &started, err);
    for (size_t offset = 0; r >= 0;) {
        cleanup_free char *status_path =
            xasprintf("/templates/%s/builds/%s/status?logsOffset=%zu", json_get_string(started, "templateID"),
                      json_get_string(started, "buildID"), offset);
        cleanup_json json_t *build = NULL;
        r = client_call(cli->client, "GET", status_path, NULL, &build, err);
        const json_t *entries = json_object_get(build, "logEntries");
        for (size_t i = 0; i < json_array_size(entries); i++, offset++) {
            cleanup_free char *line = text_printable(json_get_string(json_array_get(entries, i), "message"));
            fprintf(stderr, "%s\n", line);
        }
        if (json_array_size(entries) > 0)
            continue;
        if (streq(json_get_string(build, "status"), "ready"))
            return 0;
        if (streq(json_get_string(build, "status"), "error"))
            return error_say(err, EIO, "cannot build '%s'", cli->operands[0]);
        clock_sleep(POLL_INTERVAL);
    }
    return r;
}

static int remove_template(struct cli *cli, struct error *err)
{
    cleanup_free char *path = path_with("/templates/", cli->operands[0], "");
    return client_call(cli->client, "DELETE", path, NULL, NULL, err);
}

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show the templates, also the built-in ones",
        .run = list,
        .flags = COMMAND_API,
    },
    {
        .name = "build",
        .summary = "Build a built-in template ahead of its first use",
        .run = build,
        .flags = COMMAND_CLIENT | COMMAND_TENANT,
        .operands = "TEMPLATE",
        .details = "It shows the build's log, also of one that is under way.",
    },
    {
        .name = "remove",
        .summary = "Remove a template",
        .run = remove_template,
        .flags = COMMAND_CLIENT | COMMAND_TENANT,
        .operands = "TEMPLATE",
    },
    {0},
};

const struct command template_command = {
    .name = "template", .summary = "List, build and remove templates", .verbs = verbs};
