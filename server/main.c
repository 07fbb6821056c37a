/* The command line. */
#include <getopt.h>
#include <signal.h>

#include "container/container.h"
#include "server/bench.h"
#include "server/environment.h"
#include "server/host.h"
#include "server/run.h"
#include "server/serve.h"
#include "server/template_command.h"

#define EXIT_USAGE 2
#define EXIT_RUN_FAILED 125 /* As env(1) and timeout(1): apart from any status that the command is likely to have. */

static const char help[] = "alcove: a self-hosted sandbox server for AI agents\n"
                           "\n"
                           "Usage:\n"
                           "  alcove serve [--config FILE] [--data-dir DIR] [--listen ADDRESS] [--print-env]\n"
                           "               [--public-url URL [--behind-proxy]]\n"
                           "      Run the server.\n"
                           "  alcove env [--config FILE] [--data-dir DIR] [--remote]\n"
                           "      Print the 'export' lines that point the SDKs at it.\n"
                           "  alcove run [--config FILE] [--public-url URL] -- COMMAND...\n"
                           "      Run a command with those variables against a throwaway server.\n"
                           "  alcove template [--config FILE] [--data-dir DIR] list | build NAME | remove NAME\n"
                           "      With the server running: show its templates, build a built-in one ahead of its\n"
                           "      first use, or remove one.\n"
                           "  alcove doctor [--config FILE] [--public-url URL [--behind-proxy]]\n"
                           "      Say what this host can run, and how to mend what it cannot.\n"
                           "  alcove reset --yes [--config FILE] [--data-dir DIR]\n"
                           "      With the server stopped: end its sandboxes and remove its data.\n"
                           "  alcove bench [--url URL] [--sandbox-url URL] [--template NAME] [--count N]\n"
                           "               [--burst N] [--rounds N] [--json]\n"
                           "      Time creates and bursts on any E2B-compatible service, with the key in E2B_API_KEY.\n"
                           "  alcove --help | --version\n"
                           "\n"
                           "Options:\n"
                           "  --config FILE     YAML settings; none are needed\n"
                           "  --data-dir DIR    where the server keeps its state (" DEFAULT_DATA_DIR ")\n"
                           "  --listen ADDRESS  where it listens (" DEFAULT_LISTEN "); port 0 picks a free one\n"
                           "  --public-url URL  how clients reach it, such as https://sandbox.example.com; sets the\n"
                           "                    listener, TLS and the names of sandboxes' ports\n"
                           "  --behind-proxy    a proxy serves that URL, and passes plain HTTP to the listener\n"
                           "  --print-env       print the 'export' lines once it is ready\n"
                           "  --remote          for a shell on another machine: bring the server's CA along\n"
                           "\n"
                           "Options of bench:\n"
                           "  --url URL          the service's API (E2B_API_URL)\n"
                           "  --sandbox-url URL  where it serves all sandboxes, if at one address (E2B_SANDBOX_URL)\n"
                           "  --template NAME    what to create (base)\n"
                           "  --count N          sandboxes to time one by one (100)\n"
                           "  --burst N          sandboxes in a batch (100)\n"
                           "  --rounds N         batches in a row, and as many at once (3)\n"
                           "  --json             print JSON in place of the table\n";

enum {
    OPT_CONFIG,
    OPT_DATA_DIR,
    OPT_LISTEN,
    OPT_PUBLIC_URL,
    OPT_BEHIND_PROXY,
    OPT_PRINT_ENV,
    OPT_REMOTE,
    OPT_YES,
    OPT_URL,
    OPT_SANDBOX_URL,
    OPT_TEMPLATE,
    OPT_COUNT,
    OPT_BURST,
    OPT_ROUNDS,
    OPT_JSON,
    OPT_HELP,
    OPTION_COUNT
};

static const struct option options[] = {
    {"config", required_argument, NULL, OPT_CONFIG},
    {"data-dir", required_argument, NULL, OPT_DATA_DIR},
    {"listen", required_argument, NULL, OPT_LISTEN},
    {"public-url", required_argument, NULL, OPT_PUBLIC_URL},
    {"behind-proxy", no_argument, NULL, OPT_BEHIND_PROXY},
    {"print-env", no_argument, NULL, OPT_PRINT_ENV},
    {"remote", no_argument, NULL, OPT_REMOTE},
    {"yes", no_argument, NULL, OPT_YES},
    {"url", required_argument, NULL, OPT_URL},
    {"sandbox-url", required_argument, NULL, OPT_SANDBOX_URL},
    {"template", required_argument, NULL, OPT_TEMPLATE},
    {"count", required_argument, NULL, OPT_COUNT},
    {"burst", required_argument, NULL, OPT_BURST},
    {"rounds", required_argument, NULL, OPT_ROUNDS},
    {"json", no_argument, NULL, OPT_JSON},
    {"help", no_argument, NULL, OPT_HELP},
    {0},
};

struct invocation {
    const char *values[OPTION_COUNT]; /* NULL if not given. */
    char **operands;
    struct config config;
};

static int usage_error(const char *message)
{
    log_error("%s; see 'alcove --help'", message);
    return EXIT_USAGE;
}

static int prepare_host(struct config *config, struct error *err)
{
    int r = host_choose_runtime(config, err);
    return r < 0 ? r : host_verify(config, err);
}

static int command_serve(struct invocation *invocation, struct error *err)
{
    struct serve_options how = {.print_environment = invocation->values[OPT_PRINT_ENV], .lifeline = -1};
    int r = prepare_host(&invocation->config, err);
    return r < 0 ? r : serve(&invocation->config, &how, err);
}

static int command_env(struct invocation *invocation, struct error *err)
{
    return environment_print(invocation->config.engine.data_dir, invocation->values[OPT_REMOTE], err);
}

static int command_run(struct invocation *invocation, struct error *err)
{
    invocation->config.engine.data_dir = NULL; /* It will make its own. */
    int r = prepare_host(&invocation->config, err);
    return r < 0 ? r
                 : run_with_server(&invocation->config, invocation->values[OPT_PUBLIC_URL], invocation->operands, err);
}

static int command_template(struct invocation *invocation, struct error *err)
{
    return template_command(invocation->config.engine.data_dir, invocation->operands, err);
}

static int command_doctor(struct invocation *invocation, struct error *err)
{
    return host_report(&invocation->config) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int command_reset(struct invocation *invocation, struct error *err)
{
    const struct engine_options *engine = &invocation->config.engine;
    if (!invocation->values[OPT_YES])
        return error_say(err, EINVAL, "this ends every sandbox of %s and removes its data: add --yes",
                         engine->data_dir);
    if (geteuid() != 0)
        return error_say(err, EPERM, "run this with sudo");
    if (access(engine->data_dir, F_OK) < 0 && errno == ENOENT) {
        log_info("%s does not exist: nothing to remove", engine->data_dir);
        return 0;
    }
    invocation->config.engine.runtime = &container_runtime; /* Its purge ends the guests of either. */
    return serve_reset(&invocation->config, err);
}

static int command_bench(struct invocation *invocation, struct error *err)
{
    const char *const *values = invocation->values;
    struct bench_options how = {
        .url = values[OPT_URL],
        .sandbox_url = values[OPT_SANDBOX_URL],
        .template = values[OPT_TEMPLATE],
        .count = values[OPT_COUNT],
        .burst = values[OPT_BURST],
        .rounds = values[OPT_ROUNDS],
        .json = values[OPT_JSON],
    };
    int r = bench_run(&how, err);
    return r == -EINVAL ? usage_error(err->message) : r;
}

#define TAKES(option) (1U << (option))
#define TAKES_SITE (TAKES(OPT_PUBLIC_URL) | TAKES(OPT_BEHIND_PROXY))
#define TAKES_BENCH                                                                                        \
    (TAKES(OPT_URL) | TAKES(OPT_SANDBOX_URL) | TAKES(OPT_TEMPLATE) | TAKES(OPT_COUNT) | TAKES(OPT_BURST) | \
     TAKES(OPT_ROUNDS) | TAKES(OPT_JSON))

static const struct command {
    const char *name;
    int (*run)(struct invocation *invocation, struct error *err); /* Returns an exit status, or fails. */
    unsigned options;
    bool takes_command;
} commands[] = {
    {"serve", command_serve, TAKES(OPT_DATA_DIR) | TAKES(OPT_LISTEN) | TAKES_SITE | TAKES(OPT_PRINT_ENV), false},
    {"env", command_env, TAKES(OPT_DATA_DIR) | TAKES(OPT_REMOTE), false},
    {"run", command_run, TAKES(OPT_PUBLIC_URL), true},
    {"template", command_template, TAKES(OPT_DATA_DIR), true},
    {"doctor", command_doctor, TAKES_SITE, false},
    {"reset", command_reset, TAKES(OPT_DATA_DIR) | TAKES(OPT_YES), false},
    {"bench", command_bench, TAKES_BENCH, false},
};

/* After getopt_long() has returned '?'. Within a run of letters, optind has not moved on yet. */
static int refuse_option(char **argv, struct error *err)
{
    if (optopt > 0 && optopt < OPTION_COUNT)
        return error_say(err, EINVAL, "--%s takes no value", options[optopt].name);
    if (optopt != 0)
        return error_say(err, EINVAL, "unknown option '-%c'", optopt);
    return error_say(err, EINVAL, "unknown option '%s'", argv[optind - 1]);
}

static int parse_arguments(const struct command *command, int argc, char **argv, struct invocation *ret,
                           struct error *err)
{
    for (int option;
         (option = getopt_long(argc, argv, command->run == command_run ? "+:h" : ":h", options, NULL)) != -1;) {
        option = option == 'h' ? OPT_HELP : option;
        if (option == ':' || (option < OPTION_COUNT && optarg && !*optarg))
            return error_say(err, EINVAL, "--%s needs a value", options[option == ':' ? optopt : option].name);
        if (option == '?')
            return refuse_option(argv, err);
        if (!((command->options | TAKES(OPT_CONFIG) | TAKES(OPT_HELP)) & TAKES(option)))
            return error_say(err, EINVAL, "'%s' takes no --%s", command->name, options[option].name);
        ret->values[option] = optarg ? optarg : "";
    }
    ret->operands = argv + optind;
    if (!command->takes_command && ret->operands[0])
        return error_say(err, EINVAL, "unexpected argument '%s'", ret->operands[0]);
    if (command->takes_command && !ret->operands[0] && !ret->values[OPT_HELP])
        return error_say(err, EINVAL, "'%s' needs a command", command->name);
    return 0;
}

static int configure(struct invocation *invocation, struct error *err)
{
    struct config *config = &invocation->config;
    config_init(config);
    int r = invocation->values[OPT_CONFIG] ? config_load(config, invocation->values[OPT_CONFIG], err) : 0;
    if (r >= 0)
        r = config_read_environment(config, err);
    if (invocation->values[OPT_DATA_DIR])
        config->engine.data_dir = invocation->values[OPT_DATA_DIR];
    if (invocation->values[OPT_LISTEN])
        config->listen = invocation->values[OPT_LISTEN];
    if (invocation->values[OPT_PUBLIC_URL])
        config->public_url = invocation->values[OPT_PUBLIC_URL];
    if (invocation->values[OPT_BEHIND_PROXY])
        config->behind_proxy = true;
    log_set_level(config->log_level);
    return r;
}

static int print(const char *text)
{
    return fputs(text, stdout) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    signal(SIGCHLD, SIG_DFL); /* Ignored, as a parent may leave it, it would lose our children's statuses. */
    if (argc < 2) {
        fputs(help, stderr);
        return EXIT_USAGE;
    }
    if (streq(argv[1], "--help") || streq(argv[1], "-h") || streq(argv[1], "help"))
        return print(help);
    if (streq(argv[1], "--version"))
        return print("alcove " ALCOVE_VERSION "\n");

    const struct command *command = commands;
    while (command < commands + ARRAY_SIZE(commands) && !streq(command->name, argv[1]))
        command++;
    struct error err;
    struct invocation invocation = {0};
    int r = command == commands + ARRAY_SIZE(commands)
                ? error_say(&err, EINVAL, "unknown command '%s'", argv[1])
                : parse_arguments(command, argc - 1, argv + 1, &invocation, &err);
    if (r < 0)
        return usage_error(err.message);
    if (invocation.values[OPT_HELP])
        return print(help);

    r = configure(&invocation, &err);
    if (r >= 0)
        r = command->run(&invocation, &err);
    config_done(&invocation.config);
    if (r >= 0)
        return r;
    log_error("%s", err.message);
    return command->run == command_run ? EXIT_RUN_FAILED : EXIT_FAILURE;
}
