#include "engine/tenant/tenants.h"
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"
#include "server/spelling.h"

#define TENANTS "/admin/api/v1/tenants"

/* Of a pair of what is used and its quota. */
static void cell_share(struct buf *out, const json_t *share)
{
    const json_t *used = json_at(share, "used"), *limit = json_at(share, "limit");
    if (used)
        cell_plain(out, used);
    if (!json_is_integer(limit))
        return;
    buf_puts(out, used ? "/" : "");
    cell_plain(out, limit);
}

static const struct column list_columns[] = {
    {"Name", "name", NULL},
    {"Sandboxes", "shares.sandboxes", cell_share},
    {"CPUs", "shares.cpus", cell_share},
    {"Memory_MiB", "shares.memory_mib", cell_share},
    {"Disk_MiB", "shares.disk_mib", cell_share},
    {"Snapshots", "shares.snapshots", cell_share},
    {"Requests/s", "shares.requests_per_second", cell_share},
    {0},
};

static const struct column show_columns[] = {
    {"Quota", "quota", NULL},
    {"Used", "used", NULL},
    {"Limit", "limit", NULL},
    {0},
};

static json_t *share_of(const json_t *tenant, const char *quota)
{
    return json_pack("{s:s, s:O*, s:O*}", "quota", quota, "used", json_object_get(json_at(tenant, "usage"), quota),
                     "limit", json_object_get(json_at(tenant, "quotas"), quota));
}

static int list(struct cli *cli, struct error *err)
{
    cleanup_json json_t *reply = NULL;
    int r = client_call(cli->client, "GET", TENANTS, NULL, &reply, err);
    if (r < 0)
        return r;
    json_t *tenants = json_at(reply, "tenants");
    for (size_t i = 0; !cli_option(cli, "json") && i < json_array_size(tenants); i++) {
        json_t *tenant = json_array_get(tenants, i), *shares = json_object();
        for (const char *const *quota = quota_names; *quota; quota++)
            json_object_set_new(shares, *quota, share_of(tenant, *quota));
        json_object_set_new(tenant, "shares", shares);
    }
    output_table(cli, list_columns, tenants);
    return 0;
}

static void print_tenant(const struct cli *cli, json_t *tenant)
{
    cleanup_json json_t *rows = json_array();
    for (const char *const *quota = quota_names; *quota; quota++)
        json_array_append_new(rows, share_of(tenant, *quota));
    output_table(cli, show_columns, cli_option(cli, "json") ? tenant : rows);
}

static int fetch(struct cli *cli, json_t **ret, struct error *err)
{
    cleanup_free char *path = path_with(TENANTS "/", cli->operands[0], "");
    return client_call(cli->client, "GET", path, NULL, ret, err);
}

static int show(struct cli *cli, struct error *err)
{
    cleanup_json json_t *tenant = NULL;
    int r = fetch(cli, &tenant, err);
    if (r >= 0)
        print_tenant(cli, tenant);
    return r;
}

static int read_quota(struct cli *cli, const char *word, json_t *quotas, struct error *err)
{
    cleanup_free char *name = xstrdup(word);
    char *value = name;
    struct spelling spelling = {.typed = strsep(&value, "=")};
    for (const char *const *quota = quota_names; *quota; quota++)
        spelling_offer(&spelling, *quota);
    if (!spelling.nearest)
        return cli_misuse(cli, err, "there is no quota '%.64s'", name);
    if (!streq(spelling.nearest, name))
        return cli_misuse(cli, err, "there is no quota '%.64s' (did you mean '%s'?)", name, spelling.nearest);
    int64_t limit = 0;
    if (!streq(value, "none") && parse_int(value ?: "", 0, INT32_MAX, &limit) < 0)
        return cli_misuse(cli, err, "give %s=N, with a number from 0 to %d or 'none'", name, INT32_MAX);
    json_object_set_new(quotas, name, streq(value, "none") ? json_null() : json_integer(limit));
    return 0;
}

static int read_quotas(struct cli *cli, char *const *words, json_t *quotas, struct error *err)
{
    int r = 0;
    for (; r >= 0 && words && *words; words++) {
        cleanup_free char *list = xstrdup(*words);
        for (char *rest = list, *word; r >= 0 && (word = strsep(&rest, ","));)
            r = read_quota(cli, word, quotas, err);
    }
    return r;
}

static int create(struct cli *cli, struct error *err)
{
    cleanup_strv char **words = cli_option_values(cli, "quota");
    cleanup_json json_t *tenant = NULL, *body = json_pack("{s:o, s:{}}", "name", json_text(cli->operands[0]), "quotas");
    int r = read_quotas(cli, words, json_at(body, "quotas"), err);
    if (r >= 0)
        r = client_call(cli->client, "POST", TENANTS, body, &tenant, err);
    if (r >= 0 && cli_option(cli, "json"))
        output_json(tenant);
    return r;
}

/* The route replaces them all, so those that were not named are sent back as they are. */
static int change_quotas(struct cli *cli, struct error *err)
{
    cleanup_json json_t *quotas = json_object(), *before = NULL, *after = NULL;
    cleanup_free char *path = path_with(TENANTS "/", cli->operands[0], "/quotas");
    int r = read_quotas(cli, cli->operands + 1, quotas, err);
    if (r >= 0)
        r = fetch(cli, &before, err);
    if (r < 0)
        return r;
    json_object_update_missing(quotas, json_at(before, "quotas"));
    r = client_call(cli->client, "PUT", path, quotas, &after, err);
    if (r >= 0)
        print_tenant(cli, after);
    return r;
}

static int delete_tenant(struct cli *cli, struct error *err)
{
    cleanup_free char *path = path_with(TENANTS "/", cli->operands[0], "");
    return client_call(cli->client, "DELETE", path, NULL, NULL, err);
}

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show the tenants, with what each uses and may use",
        .run = list,
        .flags = COMMAND_CLIENT | COMMAND_JSON,
    },
    {
        .name = "show",
        .summary = "Show one tenant's quotas",
        .run = show,
        .flags = COMMAND_CLIENT | COMMAND_JSON,
        .operands = "TENANT",
    },
    {
        .name = "create",
        .summary = "Make a tenant",
        .run = create,
        .flags = COMMAND_CLIENT | COMMAND_JSON,
        .operands = "NAME",
        .options = OPTIONS({"quota", "QUOTA=N", "a limit; may be repeated"}),
        .details = "It has no key until 'alcove key create' gives it one.\n"
                   "  alcove tenant create research --quota sandboxes=50 --quota memory_mib=65536",
    },
    {
        .name = "quota",
        .summary = "Change some of a tenant's quotas",
        .run = change_quotas,
        .flags = COMMAND_CLIENT | COMMAND_JSON,
        .operands = "TENANT QUOTA=N...",
        .details = "The quotas are sandboxes, cpus, memory_mib, disk_mib, snapshots and requests_per_second. 'none' "
                   "lifts one, and 0 allows nothing. Lowering one ends nothing.\n"
                   "  alcove tenant quota research sandboxes=100 memory_mib=none",
    },
    {
        .name = "delete",
        .summary = "Delete a tenant that owns nothing but keys",
        .run = delete_tenant,
        .flags = COMMAND_CLIENT,
        .operands = "TENANT",
    },
    {0},
};

const struct command tenant_command = {
    .name = "tenant",
    .summary = "Give teams their own sandboxes, keys and quotas",
    .verbs = verbs,
};
