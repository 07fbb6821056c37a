#include "common/clock.h"
#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"

#define KEYS "/admin/api/v1/keys"

#define SHORT_ID 8

static void cell_short_id(struct buf *out, const json_t *id)
{
    size_t size = json_string_length(id);
    buf_puts(out, size < SHORT_ID ? "" : json_string_value(id) + size - SHORT_ID);
}

static void cell_expiry(struct buf *out, const json_t *value)
{
    int64_t time;
    if (rfc3339_parse(json_string_value(value) ?: "", &time) >= 0 && time <= clock_wall())
        buf_puts(out, "expired ");
    cell_time(out, value);
}

static const struct column columns[] = {
    {"Tenant", "tenant", NULL},
    {"Name", "name", NULL},
    {"Ends in", "hint", NULL},
    {"Created", "created_at", cell_time},
    {"Expires", "expires_at", cell_expiry},
    {"Scopes", "scopes", NULL},
    {"Old secret until", "previous_expires_at", cell_time},
    {"ID", "id", cell_short_id},
    {0},
};

static int list(struct cli *cli, struct error *err)
{
    cleanup_json json_t *reply = NULL;
    int r = client_call(cli->client, "GET", KEYS, NULL, &reply, err);
    if (r >= 0)
        output_table(cli, columns, json_at(reply, "keys"));
    return r;
}

/* Adds the expiry to the body, and prints the secret that the server answers with. */
static int issue(struct cli *cli, const char *path, json_t *body, struct error *err)
{
    if (cli_option(cli, "expires-in") && cli_option(cli, "expires-at"))
        return cli_misuse(cli, err, "give --expires-in or --expires-at, not both");
    json_object_update_new(body, json_pack("{s:s*, s:s*}", "expires_in", cli_option(cli, "expires-in"), "expires_at",
                                           cli_option(cli, "expires-at")));
    cleanup_json json_t *key = NULL;
    int r = client_call(cli->client, "POST", path, body, &key, err);
    if (r >= 0)
        output_cells(cli, (struct column[]){{"Key", "key", NULL}, {0}}, key);
    return r;
}

static int create(struct cli *cli, struct error *err)
{
    cleanup_strv char **lists = cli_option_values(cli, "scope");
    json_t *scopes = lists ? json_array() : NULL;
    for (char **list = lists; list && *list; list++)
        for (char *rest = *list, *scope; (scope = strsep(&rest, ","));)
            json_array_append_new(scopes, json_string(scope));
    cleanup_json json_t *body = json_pack("{s:o, s:o*}", "name", json_text(cli->operands[0]), "scopes", scopes);
    return issue(cli, KEYS, body, err);
}

static int find(struct cli *cli, const char *verb, char **ret_path, struct error *err)
{
    cleanup_json json_t *reply = NULL;
    json_t *key = NULL;
    int r = client_call(cli->client, "GET", KEYS, NULL, &reply, err);
    if (r >= 0)
        r = lookup_among(json_at(reply, "keys"), "key", "name", cli->operands[0], &key, err);
    if (r >= 0)
        *ret_path = path_with(KEYS "/", json_get_string(key, "id"), verb);
    return r == -ENOTUNIQ && !cli->client->tenant ? error_advise(err, r, "Or say whose with --tenant") : r;
}

static int rotate(struct cli *cli, struct error *err)
{
    cleanup_free char *path = NULL;
    cleanup_json json_t *body = json_pack("{s:s*}", "grace", cli_option(cli, "grace"));
    int r = find(cli, ":rotate", &path, err);
    return r < 0 ? r : issue(cli, path, body, err);
}

static int revoke_key(struct cli *cli, struct error *err)
{
    cleanup_free char *path = NULL;
    int r = find(cli, "", &path, err);
    return r < 0 ? r : client_call(cli->client, "DELETE", path, NULL, NULL, err);
}

/* clang-format off */
#define EXPIRY_OPTIONS {"expires-in", "DURATION", "how long it lasts, such as 90d"}, \
                       {"expires-at", "TIME", "or until when, such as 2030-01-31T12:00:00Z"}
/* clang-format on */

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show the keys, without their secrets",
        .run = list,
        .flags = COMMAND_API,
    },
    {
        .name = "create",
        .summary = "Make a key, and print it this once",
        .run = create,
        .flags = COMMAND_API,
        .operands = "NAME",
        .options =
            OPTIONS({"scope", "SCOPE", "what it allows; may be repeated, or a list with commas"}, EXPIRY_OPTIONS),
        .details = "The scopes are read, sandboxes, templates, volumes, secrets, manage, metrics and admin. Unless "
                   "some are named, it gets sandboxes, templates, volumes and secrets.\n"
                   "  alcove key create ci --tenant research --expires-in 90d",
    },
    {
        .name = "rotate",
        .summary = "Give a key a new secret, and print that",
        .run = rotate,
        .flags = COMMAND_API,
        .operands = "KEY",
        .details = "It keeps its expiry, unless it is given another, which an expired key needs.",
        .options = OPTIONS({"grace", "DURATION", "how long the old secret still works; else it stops at once"},
                           EXPIRY_OPTIONS),
    },
    {
        .name = "revoke",
        .summary = "End a key, its logins and its streams",
        .run = revoke_key,
        .flags = COMMAND_CLIENT | COMMAND_TENANT,
        .operands = "KEY",
    },
    {0},
};

const struct command key_command = {
    .name = "key",
    .summary = "Make, rotate and revoke API keys",
    .details = "A KEY is its name or its id. An admin sees every tenant's, unless --tenant names one.",
    .verbs = verbs,
};
