#include "server/cli/sandbox_logs.h"

#include "common/clock.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"

#define POLL_INTERVAL 500

static void cell_level(struct buf *out, const json_t *level)
{
    buf_printf(out, "%-5s", json_string_value(level) ?: "");
}

static void cell_message(struct buf *out, const json_t *entry)
{
    cell_plain(out, json_at(entry, "message"));
    if (json_object_size(json_at(entry, "fields")) == 0)
        return;
    buf_puts(out, " (");
    cell_plain(out, json_at(entry, "fields"));
    buf_puts(out, ")");
}

static const struct column columns[] = {
    {"Time", "timestamp", cell_time},
    {"Level", "level", cell_level},
    {"Message", "", cell_message},
    {0},
};

/* The route's cursor is a time, and includes the entries of that millisecond. */
struct place {
    int64_t time;
    size_t shown; /* Of those. */
};

static int print_news(struct cli *cli, const char *id, struct place *place, struct error *err)
{
    cleanup_free char *path = xasprintf("/v2/sandboxes/%s/logs?cursor=%jd", id, (intmax_t)place->time);
    path_add_query(&path, "level", cli_option(cli, "level"));
    cleanup_json json_t *reply = NULL;
    int r = client_call(cli->client, "GET", path, NULL, &reply, err);
    const json_t *entries = json_at(reply, "logs");
    for (size_t i = 0, repeats = place->shown; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        int64_t time = 0;
        rfc3339_parse(json_get_string(entry, "timestamp") ?: "", &time);
        if (time == place->time && i < repeats)
            continue;
        *place = (struct place){time, time == place->time ? place->shown + 1 : 1};
        if (cli_option(cli, "json"))
            output_json_line(entry);
        else
            output_cells(cli, columns, entry);
    }
    return fflush(stdout) == 0 ? r : error_set(err, errno, "write the output");
}

int sandbox_logs(struct cli *cli, struct error *err)
{
    char id[ID_SIZE];
    struct place place = {0};
    int r = lookup_sandbox(cli->client, cli->operands[0], id, err);
    if (r >= 0)
        r = print_news(cli, id, &place, err);
    if (r < 0 || !cli_option(cli, "follow"))
        return r;

    cleanup_free char *path = sandbox_path(id, "");
    for (bool gone = false; r >= 0 && !gone;) {
        clock_sleep(POLL_INTERVAL);
        gone = client_call(cli->client, "GET", path, NULL, NULL, err) == -ENOENT;
        r = print_news(cli, id, &place, err);
    }
    return r;
}
