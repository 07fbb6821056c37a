#include "server/cli/help.h"

#define WIDTH 100

/* Goes on from that column, and returns to it for each new line. */
static void print_wrapped(FILE *out, int indent, const char *text)
{
    for (int room = WIDTH - indent; text[0] != ' ' && (int)strlen(text) > room;) {
        const char *space = memrchr(text, ' ', (size_t)room + 1);
        if (!space)
            break;
        fprintf(out, "%.*s\n%*s", (int)(space - text), text, indent, "");
        text = space + 1;
    }
    fprintf(out, "%s\n", text);
}

/* Terms and their meanings in turn. */
static void print_list(FILE *out, const char *heading, char *const *pairs)
{
    int width = 0;
    for (char *const *pair = pairs; pair && *pair; pair += 2)
        width = MAX(width, (int)strlen(pair[0]));
    fprintf(out, "\n%s:\n", heading);
    for (char *const *pair = pairs; pair && *pair; pair += 2) {
        fprintf(out, "  %-*s  ", width, pair[0]);
        print_wrapped(out, width + 4, pair[1]);
    }
}

static void print_details(FILE *out, const char *details)
{
    cleanup_free char *text = xstrdup(details);
    bool in_example = false;
    for (char *rest = text, *line; (line = strsep(&rest, "\n")); in_example = line[0] == ' ') {
        if (!in_example || line[0] != ' ')
            fputc('\n', out);
        print_wrapped(out, 0, line);
    }
}

static void print_commands(FILE *out, const struct command *noun)
{
    cleanup_free char *prefix = xasprintf("alcove %s%s", noun ? noun->name : "", noun ? " " : "");
    cleanup_strv char **pairs = NULL;
    const struct command *command;
    for (size_t i = 0; (command = command_at(noun, i)); i++) {
        if (command->flags & COMMAND_HIDDEN)
            continue;
        const char *operands = noun ? command->operands : NULL;
        strv_push(&pairs, xasprintf("%s%s%s%s", prefix, command->name, operands ? " " : "", operands ?: ""));
        strv_push(&pairs, xstrdup(command->summary));
    }
    fprintf(out, "%s\n", noun ? noun->summary : "alcove: a self-hosted sandbox server for AI agents");
    print_details(out, noun ? noun->details : NULL);
    print_list(out, "Commands", pairs);
    fprintf(out, "\n'%sCOMMAND --help' describes one%s.\n", prefix,
            noun ? "" : ", and 'alcove --version' says which release this is");
}

void help_print(FILE *out, const struct command *noun, const struct command *command)
{
    if (!command) {
        print_commands(out, noun);
        return;
    }
    fprintf(out, "Usage: alcove %s%s%s [OPTION...]%s%s\n\n%s.\n", noun ? noun->name : "", noun ? " " : "",
            command->name, command->operands ? " " : "", command->operands ?: "", command->summary);
    print_details(out, command->details);
    cleanup_free struct cli_option *options = command_options(command);
    cleanup_strv char **pairs = NULL;
    for (const struct cli_option *option = options; option->name; option++) {
        strv_push(&pairs, xasprintf("--%s%s%s", option->name, option->value ? " " : "", option->value ?: ""));
        strv_push(&pairs, xstrdup(option->help));
    }
    print_list(out, "Options", pairs);
}
