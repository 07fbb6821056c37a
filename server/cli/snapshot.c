#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"

static const struct column columns[] = {
    {"ID", "id", NULL},
    {"Label", "label", NULL},
    {"Kind", "retention_tier", NULL},
    {"Saves", "snapshot_type", NULL},
    {"In storage", "in_object_storage", NULL},
    {"Created", "created_at", cell_time},
    {0},
};

static int fetch_all(struct cli *cli, char sandbox[static ID_SIZE], json_t **ret, struct error *err)
{
    int r = lookup_sandbox(cli->client, cli->operands[0], sandbox, err);
    if (r < 0)
        return r;
    cleanup_free char *path = sandbox_path(sandbox, "/snapshots");
    return client_list(cli->client, path, 0, ret, err);
}

static int find(struct cli *cli, char sandbox[static ID_SIZE], char **ret_id, struct error *err)
{
    cleanup_json json_t *snapshots = NULL;
    json_t *snapshot = NULL;
    int r = fetch_all(cli, sandbox, &snapshots, err);
    if (r >= 0)
        r = lookup_among(snapshots, "snapshot", "label", cli->operands[1], &snapshot, err);
    if (r >= 0)
        *ret_id = xstrdup(json_get_string(snapshot, "id"));
    return r;
}

static int list(struct cli *cli, struct error *err)
{
    char sandbox[ID_SIZE];
    cleanup_json json_t *snapshots = NULL;
    int r = fetch_all(cli, sandbox, &snapshots, err);
    if (r >= 0)
        output_table(cli, columns, snapshots);
    return r;
}

static int create(struct cli *cli, struct error *err)
{
    char sandbox[ID_SIZE];
    int r = lookup_sandbox(cli->client, cli->operands[0], sandbox, err);
    if (r < 0)
        return r;
    cleanup_free char *path = sandbox_path(sandbox, ":checkpoint");
    cleanup_json json_t *result = NULL;
    cleanup_json json_t *body = json_pack("{s:o*, s:b}", "label", cli->operands[1] ? json_text(cli->operands[1]) : NULL,
                                          "memory", !cli_option(cli, "disk-only"));
    r = client_operate(cli->client, "Saving", "POST", path, body, &result, err);
    if (r >= 0)
        output_cells(cli, (struct column[]){{"ID", "snapshot_id", NULL}, {0}}, json_at(result, "controller_response"));
    return r;
}

static int roll_back(struct cli *cli, struct error *err)
{
    char sandbox[ID_SIZE];
    cleanup_free char *id = NULL;
    int r = find(cli, sandbox, &id, err);
    if (r < 0)
        return r;
    cleanup_free char *path = sandbox_path(sandbox, ":rollback");
    cleanup_json json_t *body = json_pack("{s:s, s:b}", "snapshot_name", id, "auto_restart", true), *result = NULL;
    r = client_operate(cli->client, "Rolling back", "POST", path, body, &result, err);
    if (r >= 0 && cli_option(cli, "json"))
        output_json(result);
    return r;
}

static int delete_snapshot(struct cli *cli, struct error *err)
{
    char sandbox[ID_SIZE];
    cleanup_free char *id = NULL;
    int r = find(cli, sandbox, &id, err);
    if (r < 0)
        return r;
    cleanup_free char *all = sandbox_path(sandbox, "/snapshots/"), *path = path_with(all, id, "");
    return client_call(cli->client, "DELETE", path, NULL, NULL, err);
}

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show all that a sandbox can be rolled back to",
        .run = list,
        .flags = COMMAND_API,
        .operands = "SANDBOX",
    },
    {
        .name = "create",
        .summary = "Save a sandbox, and print the snapshot's id",
        .run = create,
        .flags = COMMAND_API,
        .operands = "SANDBOX [LABEL]",
        .options = OPTIONS({"disk-only", NULL, "leave out its memory and processes"}),
        .details = "The sandbox runs on. The snapshot is a checkpoint, which lasts until it or the sandbox is deleted.",
    },
    {
        .name = "rollback",
        .summary = "Put a sandbox back as it was, and let it run",
        .run = roll_back,
        .flags = COMMAND_API,
        .operands = "SANDBOX SNAPSHOT",
        .details = "All that it has done since is lost. Later snapshots stay.",
    },
    {
        .name = "delete",
        .summary = "Delete a snapshot",
        .run = delete_snapshot,
        .flags = COMMAND_CLIENT | COMMAND_TENANT,
        .operands = "SANDBOX SNAPSHOT",
    },
    {0},
};

const struct command snapshot_command = {
    .name = "snapshot",
    .summary = "Save sandboxes, and roll them back",
    .details = "A SNAPSHOT is a label, an id, or at least four digits from the start or the end of one.",
    .verbs = verbs,
};
