/* Backups, and restoring one. */
#include "common/encoding.h"
#include "engine/backup/bundle.h"
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"

static void show_progress(void *data, const char *doing, int64_t done, int64_t total)
{
    struct progress *progress = data;
    if (!streq(progress->label, doing)) {
        progress_clear(progress);
        *progress = progress_begin(doing, total);
    }
    progress_add(progress, done - progress->done);
}

static int write_backup(struct client *client, struct bundle *bundle, json_t **ret, struct error *err)
{
    cleanup_progress struct progress progress = progress_begin("Saving the sandboxes", 0);
    client->timeout = 0;
    client->progress = &progress;
    int r = client_call(client, "POST", "/admin/api/v1/backups", NULL, ret, err);
    client->progress = NULL;
    if (r < 0)
        return r;
    const char *id = json_get_string(*ret, "id"), *data_dir = json_get_string(*ret, "data_dir");
    if (!hex_valid(id, ID_SIZE - 1) || !data_dir)
        return error_say(err, EIO, "the server's answer makes no sense");
    return bundle_write(bundle, data_dir, id, (struct bundle_watcher){show_progress, &progress}, err);
}

static int back_up(struct cli *cli, struct error *err)
{
    static const struct column columns[] = {
        {"File", "file", NULL},           {"Size", "bytes", cell_bytes}, {"Sandboxes", "sandboxes", NULL},
        {"Snapshots", "snapshots", NULL}, {"Volumes", "volumes", NULL},  {0},
    };
    if (geteuid() != 0)
        return error_say(err, EPERM, "run this with sudo");
    __attribute__((cleanup(bundle_close))) struct bundle bundle;
    cleanup_json json_t *report = NULL;
    int r = bundle_create(&bundle, cli->operands[0], err);
    if (r >= 0)
        r = write_backup(cli->client, &bundle, &report, err);
    if (r < 0)
        return r;

    size_t i;
    const json_t *trouble;
    json_array_foreach(json_object_get(report, "disk_only"), i, trouble) {
        cleanup_free char *why = text_printable(json_get_string(trouble, "message") ?: "");
        log_warn("the backup has only the disk of %s: %s", json_get_string(trouble, "sandbox_id"), why);
    }
    json_object_del(report, "id");
    json_object_update_new(report,
                           json_pack("{s:o, s:I}", "file", json_text(bundle.path), "bytes", (json_int_t)bundle.size));
    output_record(cli, columns, report);
    return 0;
}

const struct command backup_command = {
    .name = "backup",
    .summary = "Write all that the running server has to one file",
    .run = back_up,
    .flags = COMMAND_CLIENT | COMMAND_JSON,
    .operands = "FILE",
    .details = "Run it as root on the server's host. If FILE is a directory, the backup gets a name there by the time. "
               "Sandboxes that run are saved with their memory, and go on. The file holds the server's keys.",
};

static int restore(struct cli *cli, struct error *err)
{
    const char *file = cli->operands[0], *data_dir = cli->config.engine.data_dir;
    bool only_check = cli_option(cli, "check");
    if (!only_check && cli->config.engine.cluster.database)
        return error_say(err, ENOTSUP,
                         "a backup is one host's, and these settings are a cluster's: restore it with settings that "
                         "have no cluster, and then use 'alcove cluster import'");
    if (!only_check && geteuid() != 0)
        return error_say(err, EPERM, "run this with sudo");
    struct progress progress = {0};
    struct bundle_watcher watcher = {show_progress, &progress};
    int r = only_check ? bundle_verify(file, watcher, err) : bundle_restore(file, &cli->config.engine, watcher, err);
    progress_clear(&progress);
    if (r >= 0 && only_check)
        log_info("%s is whole", file);
    else if (r >= 0)
        log_info("restored into %s; a server that starts there wakes the sandboxes that were running", data_dir);
    return MIN(r, 0);
}

const struct command restore_command = {
    .name = "restore",
    .summary = "Make a new data directory of a backup",
    .run = restore,
    .operands = "FILE",
    .options = OPTIONS({"data-dir", "DIR", "the directory, which must be empty or missing (" DEFAULT_DATA_DIR ")"},
                       {"check", NULL, "only verify the backup"}),
    .details = "All of the backup is verified before anything is written.",
};
