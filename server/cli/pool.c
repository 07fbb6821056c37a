/* The disk pool. */
#include <ctype.h>

#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"

#define POOL "/admin/api/v1/pool"

static void cell_kind(struct buf *out, const json_t *is_image)
{
    buf_puts(out, json_is_true(is_image) ? "an image" : "the data directory's own btrfs");
}

static const struct column columns[] = {
    {"Kind", "image", cell_kind},
    {"Size", "size_mib", cell_mib},
    {"Free", "free_mib", cell_mib},
    {"Limit", "max_mib", cell_mib},
    {"Free on the host", "host_free_mib", cell_mib},
    {"Full", "full", NULL},
    {0},
};

static int ask(struct cli *cli, const char *method, const char *path, const json_t *body, struct error *err)
{
    cleanup_json json_t *pool = NULL;
    struct progress progress = progress_begin("Waiting for the pool", 0);
    cli->client->timeout = 0;
    cli->client->progress = &progress;
    int r = client_call(cli->client, method, path, body, &pool, err);
    progress_clear(TAKE(cli->client->progress));
    if (r >= 0)
        output_record(cli, columns, pool);
    return MIN(r, 0);
}

static int show(struct cli *cli, struct error *err)
{
    return ask(cli, "GET", POOL, NULL, err);
}

/* As in "50G", "50GB" or "1.5 TiB": each a power of 1024. Returns 0 for anything else. */
static int64_t parse_mib(const char *text)
{
    static const char units[] = "MGT";
    char *end;
    double mib = strtod(text, &end);
    if (!isdigit((unsigned char)*text))
        return 0;
    end += *end == ' ';
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (!unit || (end[1] && strcasecmp(end + 1, "B") != 0 && strcasecmp(end + 1, "iB") != 0))
        return 0;
    mib *= 1 << (10 * (unit - units));
    return mib <= INT32_MAX ? (int64_t)mib : 0;
}

static int grow(struct cli *cli, struct error *err)
{
    int64_t mib = parse_mib(cli->operands[0]);
    if (mib == 0)
        return cli_misuse(cli, err, "'%.64s' is not a size with a unit, such as 50G", cli->operands[0]);
    cleanup_json json_t *body = json_pack("{s:I}", "size_mib", (json_int_t)mib);
    return ask(cli, "POST", POOL ":grow", body, err);
}

static int shrink(struct cli *cli, struct error *err)
{
    return ask(cli, "POST", POOL ":shrink", NULL, err);
}

static const struct command verbs[] = {
    {
        .name = "show",
        .summary = "Show the pool's size, and how much of it is free",
        .run = show,
        .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
    },
    {
        .name = "grow",
        .summary = "Grow the pool to a size, ahead of need",
        .run = grow,
        .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
        .operands = "SIZE",
        .details = "The size is that of the whole pool, as in 50G. The units M, G and T are powers of 1024.",
    },
    {
        .name = "shrink",
        .summary = "Give the pool's free space back to the host",
        .run = shrink,
        .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
        .details = "Sandboxes run on meanwhile. The pool keeps 3.5 GiB free, and at least 4 GiB in all.",
    },
    {0},
};

const struct command pool_command = {
    .name = "pool", .summary = "Show, grow and shrink the pool that holds all disks", .verbs = verbs};
