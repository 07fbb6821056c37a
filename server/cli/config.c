/* Checking the settings, and having a running server read them again. */
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"
#include "server/config_check.h"

static int check(struct cli *cli, struct error *err)
{
    const char *file = cli->config.file;
    if (!file && cli_option(cli, "data-dir"))
        return cli_misuse(cli, err, "a data directory has no settings: name their file with --config");
    int r = config_check(&cli->config, err);
    if (r < 0)
        return file ? error_wrap(err, r, "%s", file) : r;
    cleanup_free char *name = text_printable(file ?: "there is no " DEFAULT_CONFIG ", and the defaults");
    printf("%s %s in order\n", name, file ? "is" : "are");
    return 0;
}

static void cell_keys(struct buf *out, const json_t *keys)
{
    if (json_array_size(keys) == 0)
        buf_puts(out, "none");
    else
        cell_plain(out, keys);
}

static int reload(struct cli *cli, struct error *err)
{
    static const struct column columns[] = {
        {"File", "file", NULL},
        {"Changed", "changed", cell_keys},
        {"Waiting for a restart", "needs_restart", cell_keys},
        {0},
    };
    cleanup_json json_t *report = NULL;
    int r = client_call(cli->client, "POST", "/admin/api/v1/config:reload", NULL, &report, err);
    if (r >= 0)
        output_record(cli, columns, report);
    return MIN(r, 0);
}

static const struct command verbs[] = {
    {
        .name = "check",
        .summary = "Find what a start would refuse in the settings",
        .run = check,
        .options = OPTIONS({"data-dir", "DIR", "as given to alcove serve"}, {"listen", "ADDRESS", "likewise"},
                           {"public-url", "URL", "likewise"}, {"behind-proxy", NULL, "likewise"}),
        .details = "It touches neither the data nor a running server.",
    },
    {
        .name = "reload",
        .summary = "Have the running server read its settings again",
        .run = reload,
        .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
        .details = "The server reads the file that it was started with. If that is refused, nothing changes. Keys that "
                   "take effect only at a start are named.",
    },
    {0},
};

const struct command config_command = {.name = "config", .summary = "Check and reload the settings", .verbs = verbs};
