/* A cluster's nodes, and moving one host into a cluster. */
#include <sys/stat.h>

#include "engine/cluster/import.h"
#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"
#include "server/config_check.h"
#include "server/host.h"

static void cell_room(struct buf *out, const json_t *node)
{
    const char *role = json_get_string(node, "role") ?: "", *state = json_get_string(node, "state") ?: "";
    if (streq(role, "api") || streq(state, "left") || streq(state, "lost"))
        buf_puts(out, "-");
    else
        cell_mib(out, json_at(node, "memory.free_mib"));
}

static int list_nodes(struct cli *cli, struct error *err)
{
    static const struct column columns[] = {
        {"Name", "name", NULL},
        {"Role", "role", NULL},
        {"State", "state", NULL},
        {"Address", "address", NULL},
        {"Sandboxes", "sandboxes", NULL},
        {"Free memory", "", cell_room},
        {"CPU class", "cpu_class", NULL},
        {"Joined", "joined_at", cell_time},
        {0},
    };
    cleanup_json json_t *nodes = NULL;
    int r = client_list_nodes(cli->client, &nodes, err);
    if (r >= 0)
        output_table(cli, columns, nodes);
    return r;
}

static const struct command node_verbs[] = {
    {
        .name = "list",
        .summary = "List the cluster's nodes",
        .run = list_nodes,
        .flags = COMMAND_CLIENT | COMMAND_JSON,
    },
    {0},
};

const struct command node_command = {.name = "node", .summary = "List a cluster's nodes", .verbs = node_verbs};

/* What a start as a node would refuse must come out while there is still a way back. */
static int check_settings(struct config *config, struct error *err)
{
    struct cluster_options *cluster = &config->engine.cluster;
    if (!cluster->database || cluster->role == ROLE_API)
        return error_say(err, EINVAL, "this takes the settings of a node that runs sandboxes, with 'cluster.database'");
    if (geteuid() != 0)
        return error_say(err, EPERM, "run this with sudo");
    struct address address;
    int r = host_choose_runtime(config, err);
    if (r >= 0)
        r = config_check(config, err);
    if (r >= 0 && (r = config_check_cluster(config, &address, err)) >= 0)
        cluster->port = ntohs(address.v4.sin_port);
    return r;
}

static int import(struct cli *cli, struct error *err)
{
    const char *from = cli_option(cli, "from");
    __attribute__((cleanup(config_done))) struct config old;
    struct imported counts;
    config_init(&old);
    umask(022); /* As the server's. */
    int r = from ? config_load(&old, from, err) : 0;
    if (r >= 0)
        r = check_settings(&cli->config, err);
    if (r >= 0)
        r = cluster_import(&cli->config.engine, &old.engine.storage, &counts, err);
    if (r < 0)
        return r;
    if (counts.sandboxes + counts.snapshots + counts.volumes > 0)
        log_info("sandboxes: %zu, snapshots: %zu, volumes: %zu", counts.sandboxes, counts.snapshots, counts.volumes);
    log_info("%s is now a node's: start the server with these settings", cli->config.engine.data_dir);
    return 0;
}

static const struct command cluster_verbs[] = {
    {
        .name = "import",
        .summary = "With the server drained and stopped: move its data into an empty cluster",
        .run = import,
        .options = OPTIONS({"data-dir", "DIR", "the host's data, which becomes a node's (" DEFAULT_DATA_DIR ")"},
                           {"from", "FILE", "the host's old settings, if they named another 'storage'"}),
        .details = "The settings are those that the host will have as a node. If it fails or is interrupted, nothing "
                   "is lost: run it again.",
    },
    {0},
};

const struct command cluster_command = {
    .name = "cluster", .summary = "Move this host into a cluster", .verbs = cluster_verbs};
