/* How the server is doing, and draining it. */
#include <inttypes.h>

#include "common/clock.h"
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"

#define STATUS "/admin/api/v1/status"
#define POLL_INTERVAL 100

static int64_t number_at(const json_t *object, const char *path)
{
    return json_integer_value(json_at(object, path));
}

static void cell_drain(struct buf *out, const json_t *drain)
{
    bool on = json_is_true(json_at(drain, "draining"));
    int64_t pending = number_at(drain, "pending");
    size_t failed = json_array_size(json_at(drain, "failures"));
    buf_puts(out, on ? "yes" : "no");
    if (pending > 0)
        buf_printf(out, ", %" PRId64 " to %s", pending, on ? "suspend" : "wake");
    if (failed > 0)
        buf_printf(out, ", %zu failed to %s", failed, on ? "suspend" : "wake");
}

static void cell_sandboxes(struct buf *out, const json_t *counts)
{
    const char *state, *separator = "";
    json_t *count;
    json_object_foreach((json_t *)counts, state, count) {
        buf_printf(out, "%s%" PRId64 " %s", separator, (int64_t)json_integer_value(count), state);
        separator = ", ";
    }
    if (isempty(separator))
        buf_puts(out, "none");
}

static void cell_space(struct buf *out, const json_t *space)
{
    cell_mib(out, json_at(space, "free_mib"));
    buf_puts(out, " free of ");
    cell_mib(out, json_at(space, "size_mib") ?: json_at(space, "total_mib"));
    if (json_is_true(json_at(space, "full")))
        buf_puts(out, ", and full");
}

static const struct column columns[] = {
    {"Node", "node", NULL},
    {"Version", "version", NULL},
    {"Runtime", "runtime", NULL},
    {"Saves memory", "saves_memory", NULL},
    {"Draining", "drain", cell_drain},
    {"Sandboxes", "sandboxes", cell_sandboxes},
    {"Warm guests", "warm_guests", NULL},
    {"Memory", "memory", cell_space},
    {"Pool", "pool", cell_space},
    {"In quarantine", "quarantined", NULL},
    {0},
};

static int show_status(struct cli *cli, struct error *err)
{
    cleanup_json json_t *status = NULL;
    int r = client_call(cli->client, "GET", STATUS, NULL, &status, err);
    if (r >= 0)
        output_record(cli, json_at(status, "node") ? columns : columns + 1, status);
    return MIN(r, 0);
}

const struct command status_command = {
    .name = "status",
    .summary = "Show how the server is doing",
    .run = show_status,
    .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
};

static int await_drain(struct client *client, bool on, json_t **status, struct error *err)
{
    char label[64];
    cleanup_progress struct progress progress = progress_begin(label, 0);
    for (;; clock_sleep(POLL_INTERVAL)) {
        json_decref(TAKE(*status));
        int r = client_call(client, "GET", STATUS, NULL, status, err);
        if (r < 0)
            return r;
        if (json_is_true(json_at(*status, "drain.draining")) != on)
            return error_say(err, ECANCELED, on ? "the drain has been undone" : "the server is being drained again");
        int64_t pending = number_at(*status, "drain.pending");
        if (pending == 0)
            return 0;
        snprintf(label, sizeof(label), "%s, %" PRId64 " to go", on ? "Suspending" : "Waking", pending);
        progress_add(&progress, 0);
    }
}

static int drain(struct cli *cli, struct error *err)
{
    bool on = !cli_option(cli, "undo");
    cleanup_json json_t *status = NULL;
    int r = client_call(cli->client, on ? "POST" : "DELETE", "/admin/api/v1/drain", NULL, NULL, err);
    if (r >= 0)
        r = await_drain(cli->client, on, &status, err);
    if (r < 0)
        return r;
    output_record(cli, (struct column[]){columns[4], columns[5], {0}}, status);
    if (on && json_at(status, "node") && number_at(status, "sandboxes.suspended") > 0)
        log_warn("no other node has taken the suspended sandboxes. They are safe in S3, and go to the first that can");

    size_t i;
    const json_t *failures = json_at(status, "drain.failures"), *failure;
    json_array_foreach(failures, i, failure) {
        cleanup_free char *message = text_printable(json_get_string(failure, "message") ?: "");
        log_error("%s: %s", json_get_string(failure, "sandbox_id"), message);
    }
    if (i == 0)
        return 0;
    return error_say(err, EIO, "%zu sandbox%s not %s", i, i == 1 ? " has" : "es have",
                     on ? "been suspended" : "woken yet; the server keeps trying");
}

const struct command drain_command = {
    .name = "drain",
    .summary = "Suspend every sandbox, so that the host can go down",
    .run = drain,
    .flags = COMMAND_CLIENT | COMMAND_JSON | COMMAND_NODE,
    .options = OPTIONS({"undo", NULL, "end the drain, and wake the sandboxes that were running"}),
    .details = "It returns once all are saved, and fails if any could not be. Creates and wakes get 503 until the "
               "drain is undone or the server starts again. Then the sandboxes that were running go on, with the time "
               "that they had left.\nIn a cluster, they go on at once on other nodes.",
};
