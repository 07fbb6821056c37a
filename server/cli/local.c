/* The commands that need no running server of this host. */
#include "container/container.h"
#include "server/bench.h"
#include "server/cli/commands.h"
#include "server/environment.h"
#include "server/host.h"
#include "server/run.h"
#include "server/serve.h"

/* clang-format off */
#define DATA_DIR_OPTION {"data-dir", "DIR", "where the server keeps its state (" DEFAULT_DATA_DIR ")"}
#define PUBLIC_URL_OPTION {"public-url", "URL", "how clients reach the server, such as https://sandbox.example.com; " \
                                                "sets the listener, TLS and the names of sandboxes' ports"}
#define BEHIND_PROXY_OPTION {"behind-proxy", NULL, "a proxy serves that URL, and passes plain HTTP to the listener"}
/* clang-format on */

static int prepare_host(struct config *config, struct error *err)
{
    if (config->engine.cluster.role == ROLE_API)
        return 0;
    int r = host_choose_runtime(config, err);
    return r < 0 ? r : host_verify(config, err);
}

static int run_server(struct cli *cli, struct error *err)
{
    struct serve_options how = {.print_environment = cli_option(cli, "print-env"), .lifeline = -1};
    log_set_format(cli->config.log_format); /* Only here: other commands speak to a person. */
    int r = prepare_host(&cli->config, err);
    return r < 0 ? r : serve(&cli->config, &how, err);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Run the server",
    .run = run_server,
    .options = OPTIONS(
        DATA_DIR_OPTION, {"listen", "ADDRESS", "where it listens (" DEFAULT_LISTEN "); port 0 picks a free one"},
        PUBLIC_URL_OPTION, BEHIND_PROXY_OPTION, {"print-env", NULL, "print the 'export' lines once it is ready"}),
};

static int print_environment(struct cli *cli, struct error *err)
{
    return environment_print(cli->config.engine.data_dir, cli_option(cli, "remote"), err);
}

const struct command env_command = {
    .name = "env",
    .summary = "Print the 'export' lines that point the SDKs at the server",
    .run = print_environment,
    .options =
        OPTIONS(DATA_DIR_OPTION, {"remote", NULL, "for a shell on another machine: bring the server's CA along"}),
};

static int run_throwaway(struct cli *cli, struct error *err)
{
    if (cli->config.engine.cluster.database)
        return error_say(err, EINVAL, "a throwaway server cannot join a cluster: give it settings without one");
    cli->config.engine.data_dir = NULL; /* It will make its own. */
    int r = prepare_host(&cli->config, err);
    return r < 0 ? r : run_with_server(&cli->config, cli_option(cli, "public-url"), cli->operands, err);
}

const struct command run_command = {
    .name = "run",
    .summary = "Run a command with those variables against a throwaway server",
    .run = run_throwaway,
    .flags = COMMAND_WRAPPER | COMMAND_PREFIX | COMMAND_APART,
    .operands = "-- COMMAND...",
    .options = OPTIONS(PUBLIC_URL_OPTION),
    .details = "It removes all that the server made, and exits as the command did.",
};

static int doctor(struct cli *cli, struct error *err)
{
    return host_report(&cli->config) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Say what this host can run, and how to mend what it cannot",
    .run = doctor,
    .options = OPTIONS(PUBLIC_URL_OPTION, BEHIND_PROXY_OPTION),
};

static int reset(struct cli *cli, struct error *err)
{
    const struct engine_options *engine = &cli->config.engine;
    if (!cli_option(cli, "yes"))
        return error_say(err, EINVAL, "this ends every sandbox of %s and removes its data: add --yes",
                         engine->data_dir);
    if (geteuid() != 0)
        return error_say(err, EPERM, "run this with sudo");
    if (access(engine->data_dir, F_OK) < 0 && errno == ENOENT) {
        log_info("%s does not exist: nothing to remove", engine->data_dir);
        return 0;
    }
    cli->config.engine.runtime = &container_runtime; /* Its purge ends the guests of either. */
    return serve_reset(&cli->config, err);
}

const struct command reset_command = {
    .name = "reset",
    .summary = "With the server stopped: end its sandboxes and remove its data",
    .run = reset,
    .options = OPTIONS({"yes", NULL, "really do it"}, DATA_DIR_OPTION),
};

static int bench(struct cli *cli, struct error *err)
{
    struct bench_options how = {
        .url = cli_option(cli, "url"),
        .sandbox_url = cli_option(cli, "sandbox-url"),
        .template = cli_option(cli, "template"),
        .count = cli_option(cli, "count"),
        .burst = cli_option(cli, "burst"),
        .rounds = cli_option(cli, "rounds"),
        .json = cli_option(cli, "json"),
    };
    int r = bench_run(&how, err);
    cli->misused = r == -EINVAL;
    return r;
}

const struct command bench_command = {
    .name = "bench",
    .summary = "Time creates and bursts on any E2B-compatible service",
    .run = bench,
    .flags = COMMAND_JSON | COMMAND_APART,
    .options = OPTIONS(
        {"url", "URL", "the service's API (E2B_API_URL)"},
        {"sandbox-url", "URL", "where it serves all sandboxes, if at one address (E2B_SANDBOX_URL)"},
        {"template", "TEMPLATE", "what to create (base)"}, {"count", "N", "sandboxes to time one by one (100)"},
        {"burst", "N", "sandboxes in a batch (100)"}, {"rounds", "N", "batches in a row, and as many at once (3)"}),
    .details = "The key is in E2B_API_KEY.",
};
