/* From the arguments to an exit status. The commands are in cli/. */
#include <fcntl.h>
#include <signal.h>

#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/help.h"
#include "server/cli/output.h"

static bool concerns_this_host(const struct cli *cli)
{
    unsigned flags = cli->command->flags;
    return !(flags & COMMAND_APART) && !((flags & COMMAND_CLIENT) && client_given_url(cli));
}

static int configure(struct cli *cli, struct error *err)
{
    struct config_source source = {
        .version = cli->version,
        .path = cli_option(cli, "config"),
        .uses_default = concerns_this_host(cli),
        .data_dir = cli_option(cli, "data-dir"),
        .listen = cli_option(cli, "listen"),
        .public_url = cli_option(cli, "public-url"),
        .behind_proxy = cli_option(cli, "behind-proxy"),
    };
    int r = config_read(&cli->config, &source, err);
    /* A host that is going down must not lose its sandboxes to an edit that was left half done. */
    if (r < 0 && cli->command == &drain_command && !source.path) {
        log_warn("going on with the server of %s, though: %s", cli->config.engine.data_dir, err->message);
        r = 0;
    }
    log_set_level(cli->config.log_level);
    return r;
}

/* If one of them is closed, a connection would get its number. */
static void fill_standard_streams(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        ;
    close_fd(&fd);
}

static int run(struct cli *cli, struct error *err)
{
    if (cli_option(cli, "help")) {
        help_print(stdout, cli->noun, cli->command);
        return EXIT_SUCCESS;
    }
    int r = configure(cli, err);
    if (r >= 0 && (cli->command->flags & COMMAND_CLIENT)) {
        fill_standard_streams();
        r = client_open(cli, &cli->client, err);
    }
    if (r >= 0)
        r = cli->command->run(cli, err);
    client_close(cli->client);
    config_done(&cli->config);
    return r;
}

static int complain(const struct cli *cli, const struct error *err)
{
    if (cli->misused) {
        cleanup_free char *message =
            xasprintf("%s; see 'alcove %s%s--help'", err->message, cli->name, isempty(cli->name) ? "" : " ");
        output_complaint(LEVEL_ERROR, message);
        return EXIT_USAGE;
    }
    output_complaint(LEVEL_ERROR, err->message);
    return cli->command && (cli->command->flags & COMMAND_WRAPPER) ? EXIT_NOT_RUN : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    signal(SIGCHLD, SIG_DFL); /* Ignored, as a parent may leave it, it would lose our children's statuses. */
    if (argc < 2) {
        help_print(stderr, NULL, NULL);
        return EXIT_USAGE;
    }
    if (streq(argv[1], "--version"))
        return puts("alcove " ALCOVE_VERSION) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;

    struct error err;
    struct cli cli = {.version = ALCOVE_VERSION};
    int r = cli_parse(&cli, argc, argv, &err);
    if (r >= 0)
        r = run(&cli, &err);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = error_set(&err, errno, "write the output");
    int status = r < 0 ? complain(&cli, &err) : r;
    strv_free(cli.given);
    return status;
}
