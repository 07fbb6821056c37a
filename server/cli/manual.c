/* The man page, as roff. */
#include <time.h>

#include "server/cli/commands.h"

#define LINE_SIZE 56 /* Before escapes. Only the source is wrapped so. */

static const char description[] =
    "alcove runs isolated sandboxes for AI agents, and serves E2B's API and SPACE's on one port. 'alcove serve' is the "
    "server. Most other commands are its clients.";
static const char finding[] =
    "A client asks the server that --url names, with the key in E2B_API_KEY; or else that of --data-dir or --config, "
    "with the key in its data directory, which takes root; or else that of E2B_API_URL; or else that "
    "of " DEFAULT_CONFIG ", or of " DEFAULT_DATA_DIR ".";

static const char *const variables[][2] = {
    {"E2B_API_URL", "The server to ask, if no option names one."},
    {"E2B_API_KEY", "The key for that server, and for the one of --url."},
    {"SSL_CERT_FILE", "The authorities to trust, in place of the host's."},
    {0},
};

static const char *const statuses[][2] = {
    {"0", "It worked."},
    {"1", "It failed."},
    {"2", "It was called wrongly."},
    {"125", "'run' or 'shell' failed. Otherwise they exit as their command did."},
    {0},
};

static void print_escaped(const char *text, size_t size)
{
    for (const char *c = text; c < text + size; c++) {
        const char *escape = *c == '\\' ? "\\e" : *c == '-' ? "\\-" : *c == '\'' ? "\\(aq" : *c == '~' ? "\\(ti" : NULL;
        if (*c == '.' && c == text)
            fputs("\\&", stdout);
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*c);
    }
}

static void print_in_font(char font, const char *before, const char *text)
{
    printf("%s\\f%c", before, font);
    print_escaped(text, strlen(text));
    fputs("\\fR", stdout);
}

static void print_text(const char *text)
{
    while (*text) {
        const char *space = strlen(text) > LINE_SIZE ? memrchr(text, ' ', LINE_SIZE) : NULL;
        size_t size = space ? (size_t)(space - text) : strlen(text);
        print_escaped(text, size);
        putchar('\n');
        text += size + strspn(text + size, " ");
    }
}

/* After some other text. */
static void print_details(const char *details)
{
    cleanup_free char *text = xstrdup(details);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        puts(".PP");
        if (line[0] != ' ') {
            print_text(line);
            continue;
        }
        puts(".nf");
        print_escaped(line, strlen(line));
        puts("\n.fi");
    }
}

static void print_option(const struct cli_option *option)
{
    cleanup_free char *name = xasprintf("--%s", option->name);
    print_in_font('B', ".TP\n", name);
    if (option->value)
        print_in_font('I', " ", option->value);
    putchar('\n');
    print_text(option->help);
}

static void print_shared_options(const struct command *command)
{
    cleanup_free struct cli_option *options = command_options(&(struct command){.flags = command->flags});
    const char *before = ".PP\nCommon options: ";
    for (const struct cli_option *option = options; option->name; option++, before = ",\n") {
        cleanup_free char *name = xasprintf("--%s", option->name);
        print_in_font('B', before, name);
    }
    puts(".");
}

static void print_commands(const struct command *noun)
{
    const struct command *command;
    for (size_t i = 0; (command = command_at(noun, i)); i++) {
        if (command->flags & COMMAND_HIDDEN)
            continue;
        cleanup_free char *title = xasprintf("alcove %s%s%s%s%s", noun ? noun->name : "", noun ? " " : "",
                                             command->name, command->operands ? " " : "", command->operands ?: "");
        cleanup_free char *summary = xasprintf("%s.", command->summary);
        fputs(".SS \"", stdout);
        print_escaped(title, strlen(title));
        puts("\"");
        print_text(summary);
        print_details(command->details);
        for (const struct cli_option *option = command->options; option && option->name; option++)
            print_option(option);
        if (command->verbs)
            print_commands(command);
        else
            print_shared_options(command);
    }
}

static void print_terms(const char *heading, const char *const (*terms)[2])
{
    printf(".SH %s\n", heading);
    for (; (*terms)[0]; terms++) {
        print_in_font('B', ".TP\n", (*terms)[0]);
        putchar('\n');
        print_text((*terms)[1]);
    }
}

static int print_manual(struct cli *cli, struct error *err)
{
    int64_t now = time(NULL);
    parse_int(getenv("SOURCE_DATE_EPOCH") ?: "", 0, UINT32_MAX, &now);
    char date[sizeof("2030-01-31")];
    strftime(date, sizeof(date), "%F", gmtime(&(time_t){now}));
    printf(".TH ALCOVE 1 %s \"alcove %s\"\n.nh\n.ad l\n", date, cli->version);
    puts(".SH NAME\nalcove \\- a self\\-hosted sandbox server for AI agents");
    puts(".SH SYNOPSIS\n\\fBalcove\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR...] [\\fIOPERAND\\fR...]");
    puts(".br\n\\fBalcove \\-\\-version\\fR");
    puts(".SH DESCRIPTION");
    print_text(description);
    print_details(finding);
    puts(".SH COMMANDS");
    print_commands(NULL);
    puts(".SH COMMON OPTIONS");
    cleanup_free struct cli_option *options = command_options(&(struct command){.flags = COMMAND_API});
    for (const struct cli_option *option = options; option->name; option++)
        print_option(option);
    print_terms("ENVIRONMENT", variables);
    print_terms("EXIT STATUS", statuses);
    return 0;
}

const struct command manual_command = {
    .name = "manual",
    .summary = "Print the man page",
    .run = print_manual,
    .flags = COMMAND_APART,
    .details = "  alcove manual | man -l -",
};
