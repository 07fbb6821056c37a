/* First the command's words are taken out, wherever they stand among the options. What is left is getopt's. */
#include <ctype.h>
#include <getopt.h>

#include "server/cli/cli.h"
#include "server/spelling.h"

#define FIRST_OPTION 256 /* What getopt_long() returns for it: beyond any letter. */

static int refuse_command(struct cli *cli, const char *word, struct error *err)
{
    struct spelling spelling = {.typed = word};
    cleanup_free char *before = xasprintf("%s%s", cli->name, cli->noun ? " " : "");
    cleanup_buf struct buf verbs = {0};
    const struct command *command;
    for (size_t i = 0; (command = command_at(cli->noun, i)); i++) {
        if (!(command->flags & COMMAND_HIDDEN))
            spelling_offer(&spelling, command->name);
        buf_printf(&verbs, "%s%s", i > 0 ? "|" : "", command->name);
    }
    if (spelling.nearest)
        return cli_misuse(cli, err, "unknown command '%s%.64s' (did you mean '%s%s'?)", before, word, before,
                          spelling.nearest);
    if (cli->noun)
        return cli_misuse(cli, err, "unknown command '%s%.64s' (there are %s%s)", before, word, before,
                          buf_string(&verbs));
    return cli_misuse(cli, err, "unknown command '%.64s'", word);
}

static void give(struct cli *cli, const char *name, const char *value)
{
    strv_push(&cli->given, xstrdup(name));
    strv_push(&cli->given, xstrdup(value));
}

static int take_command(struct cli *cli, int *argc, char **argv, struct error *err)
{
    for (int i = 1; i < *argc && !cli->command && !streq(argv[i], "--");) {
        const char *word = argv[i], *name = startswith(word, "--");
        if (streq(word, "--help") || streq(word, "-h") || streq(word, "help")) {
            give(cli, "help", "");
        } else if (word[0] == '-') {
            const struct cli_option *option = name ? option_find(name, strlen(name)) : NULL;
            i += option && option->value ? 2 : 1;
            continue;
        } else {
            const struct command *command = command_find(cli->noun, word);
            if (!command)
                return refuse_command(cli, word, err);
            snprintf(cli->name, sizeof(cli->name), "%s%s%s", cli->noun ? cli->noun->name : "", cli->noun ? " " : "",
                     word);
            *(command->verbs ? &cli->noun : &cli->command) = command;
        }
        memmove(argv + i, argv + i + 1, (size_t)((*argc)-- - i) * sizeof(*argv));
    }
    if (cli->command || cli_option(cli, "help"))
        return 0;
    return cli_misuse(cli, err, "'%s' needs a command", cli->noun ? cli->name : "alcove");
}

/* After getopt_long() has returned '?'. Within a run of letters, optind has not moved on yet. */
static int refuse_option(struct cli *cli, const struct cli_option *options, char **argv, struct error *err)
{
    if (optopt >= FIRST_OPTION)
        return cli_misuse(cli, err, "--%s takes no value", options[optopt - FIRST_OPTION].name);
    if (optopt != 0)
        return cli_misuse(cli, err, "unknown option '-%c'%s", optopt,
                          streq(cli->name, "shell") ? ": put -- before a command that has options" : "");

    const char *word = argv[optind - 1] + strlen("--");
    cleanup_free char *name = xstrndup(word, strcspn(word, "="));
    const struct cli_option *elsewhere = option_find(name, strlen(name));
    if (elsewhere && streq(elsewhere->name, name))
        return cli_misuse(cli, err, "'%s' takes no --%s", cli->name, name);
    struct spelling spelling = {.typed = name};
    for (; options->name; options++)
        spelling_offer(&spelling, options->name);
    if (spelling.nearest)
        return cli_misuse(cli, err, "unknown option '--%.64s' (did you mean '--%s'?)", name, spelling.nearest);
    return cli_misuse(cli, err, "unknown option '--%.64s'", name);
}

/* What goes to a server goes as JSON. */
static bool is_sendable(const struct cli *cli, const struct cli_option *option, const char *value)
{
    cleanup_json json_t *text = json_string(value);
    return text || !(cli->command->flags & COMMAND_CLIENT) || words_contain("FILE DIR", option->value);
}

static int take_options(struct cli *cli, int argc, char **argv, struct error *err)
{
    cleanup_free struct cli_option *options = command_options(cli->command);
    size_t count = 0;
    while (options[count].name)
        count++;
    cleanup_free struct option *known = xzalloc((count + 1) * sizeof(*known));
    for (size_t i = 0; i < count; i++)
        known[i] = (struct option){options[i].name, options[i].value ? required_argument : no_argument, NULL,
                                   FIRST_OPTION + (int)i};

    const char *letters = cli->command->flags & COMMAND_PREFIX ? "+:h" : ":h";
    for (int found; (found = getopt_long(argc, argv, letters, known, NULL)) != -1;) {
        if (found == '?')
            return refuse_option(cli, options, argv, err);
        const char *name = found == 'h' ? "help" : options[(found == ':' ? optopt : found) - FIRST_OPTION].name;
        if (found == ':' || (optarg && !*optarg))
            return cli_misuse(cli, err, "--%s needs a value", name);
        if (optarg && !is_sendable(cli, &options[found - FIRST_OPTION], optarg))
            return cli_misuse(cli, err, "--%s must be UTF-8", name);
        give(cli, name, optarg ?: "");
    }
    cli->operands = argv + optind;
    return 0;
}

static int check_operands(struct cli *cli, struct error *err)
{
    cleanup_free char *pattern = xstrdup(cli->command->operands ?: "");
    bool endless = strstr(pattern, "..."), optional = false;
    char **operand = cli->operands;
    for (char *rest = pattern, *word; !isempty(word = strsep(&rest, " "));) {
        optional |= word[0] == '[';
        if (streq(word, "--") || streq(word, "[--"))
            continue;
        if (*operand) {
            operand++;
        } else if (!optional) {
            for (char *c = word; *c; c++)
                *c = (char)tolower((unsigned char)*c);
            return cli_misuse(cli, err, "'%s' needs %s%.*s", cli->name, strchr(word, '|') ? "one of " : "a ",
                              (int)strcspn(word, "."), word);
        }
    }
    return *operand && !endless ? cli_misuse(cli, err, "unexpected argument '%.64s'", *operand) : 0;
}

int cli_parse(struct cli *cli, int argc, char **argv, struct error *err)
{
    int r = take_command(cli, &argc, argv, err);
    if (r < 0 || !cli->command)
        return r;
    r = take_options(cli, argc, argv, err);
    return r < 0 || cli_option(cli, "help") ? r : check_operands(cli, err);
}

const char *cli_option(const struct cli *cli, const char *name)
{
    const char *value = NULL;
    for (char **pair = cli->given; pair && *pair; pair += 2)
        if (streq(pair[0], name))
            value = pair[1];
    return value;
}

char **cli_option_values(const struct cli *cli, const char *name)
{
    char **values = NULL;
    for (char **pair = cli->given; pair && *pair; pair += 2)
        if (streq(pair[0], name))
            strv_push(&values, xstrdup(pair[1]));
    return values;
}

int cli_option_number(struct cli *cli, const char *name, int64_t min, int64_t max, int64_t *ret, struct error *err)
{
    const char *text = cli_option(cli, name);
    if (text && parse_int(text, min, max, ret) < 0)
        return cli_misuse(cli, err, "--%s must be a number from %jd to %jd", name, (intmax_t)min, (intmax_t)max);
    return 0;
}

int cli_option_pairs(struct cli *cli, const char *name, json_t **ret, struct error *err)
{
    cleanup_strv char **pairs = cli_option_values(cli, name);
    cleanup_json json_t *object = pairs ? json_object() : NULL;
    for (char **pair = pairs; pair && *pair; pair++) {
        char *value = *pair, *key = strsep(&value, "=");
        if (!value || isempty(key))
            return cli_misuse(cli, err, "--%s takes NAME=VALUE", name);
        json_object_set_new(object, key, json_string(value));
    }
    *ret = TAKE(object);
    return 0;
}
