/* What may stand at the end of a command line. The first line of the answer is "files", "directories" or "words". Words
 * follow, a line each, perhaps with a tab and a description. The name of a value in the tables says what it can be. */
#include "engine/tenant/tenants.h"
#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"

#define ASK_TIMEOUT SECONDS(2)
#define ITEMS_MAX 200
/* Names come from other people, and go onto a shell's command line. */
#define HARMLESS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_./="

struct line {
    struct cli cli;                   /* As far as it has been typed. */
    const struct cli_option *pending; /* Its value comes next. */
    const char *first_operand;
    size_t operand_count;
    bool past_options;
    const char *word, *lead; /* What is being typed, and what stands before a value in it. */
};

static const struct listing {
    const char *value, *path;
    const char *array; /* NULL for a list in pages. */
    const char *naming, *about;
    bool by_id;
} listings[] = {
    {"SANDBOX", "/v1/sandboxes", NULL, "name", "state", true},
    {"SNAPSHOT", NULL, NULL, "label", "retention_tier", true},
    {"TEMPLATE", "/v1/templates", NULL, "name", NULL, false},
    {"TEMPLATE", "/builtin-templates", "", "name", NULL, false},
    {"SECRET", "/secrets", NULL, "name", NULL, false},
    {"TENANT", "/admin/api/v1/tenants", "tenants", "name", NULL, false},
    {"NODE", "/admin/api/v1/nodes", "nodes", "name", "state", false},
    {"KEY", "/admin/api/v1/keys", "keys", "name", "tenant", false},
};

static bool offer(const struct line *line, const char *word, const char *about)
{
    if (!word || !*word || word[strspn(word, HARMLESS)] || !startswith(word, line->word + strlen(line->lead)))
        return false;
    cleanup_free char *text = text_printable(about);
    printf("%s%s%s%s\n", line->lead, word, about ? "\t" : "", text);
    return true;
}

static int fetch(struct line *line, struct client *client, const struct listing *listing, json_t **ret)
{
    struct error err;
    char sandbox[ID_SIZE];
    if (listing->array)
        return client_call(client, "GET", listing->path, NULL, ret, &err);
    if (!listing->path && lookup_sandbox(client, line->first_operand ?: "", sandbox, &err) < 0)
        return -ENOENT;
    cleanup_free char *path = xstrdup(listing->path) ?: sandbox_path(sandbox, "/snapshots");
    return client_list(client, path, ITEMS_MAX, ret, &err);
}

static void offer_listed(struct line *line, const struct listing *listing)
{
    struct client *client;
    if (client_open(&line->cli, &client, NULL) < 0)
        return;
    client->timeout = ASK_TIMEOUT;
    cleanup_json json_t *reply = NULL;
    fetch(line, client, listing, &reply);
    client_close(client);

    const json_t *items = json_at(reply, listing->array ?: "");
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        const char *name = json_get_string(item, listing->naming);
        const char *about = listing->about ? json_get_string(item, listing->about) : NULL;
        bool ambiguous =
            name && listing->by_id && lookup_among(items, "", listing->naming, name, &(json_t *){0}, NULL) == -ENOTUNIQ;
        cleanup_buf struct buf id = {0};
        cell_id(&id, json_at(item, "id"));
        if (!offer(line, ambiguous || startswith(name, "-") ? NULL : name, about) && listing->by_id)
            offer(line, buf_string(&id), about);
    }
}

static void offer_values(struct line *line, const char *value)
{
    bool files = words_contain("FILE SOURCE DESTINATION COMMAND", value);
    puts(files ? "files" : startswith(value, "DIR") ? "directories" : "words");
    cleanup_free char *choices = strchr(value, '|') ? xstrdup(value) : NULL;
    for (char *rest = choices, *choice; (choice = strsep(&rest, "|"));)
        offer(line, choice, NULL);
    for (const char *const *scope = scope_names; streq(value, "SCOPE") && *scope; scope++)
        offer(line, *scope, NULL);
    for (const char *const *quota = quota_names; streq(value, "QUOTA=N") && *quota; quota++) {
        cleanup_free char *start = xasprintf("%s=", *quota);
        offer(line, start, NULL);
    }
    for (size_t i = 0; i < ARRAY_SIZE(listings); i++)
        if (streq(value, listings[i].value))
            offer_listed(line, &listings[i]);
}

static void offer_operands(struct line *line)
{
    cleanup_free char *pattern = xstrdup(line->cli.command->operands ?: "");
    bool endless = strstr(pattern, "...");
    const char *value = "none";
    size_t index = 0;
    for (char *rest = pattern, *word; index <= line->operand_count && (word = strsep(&rest, " []."));) {
        if (isempty(word) || streq(word, "--"))
            continue;
        value = word;
        index++;
    }
    offer_values(line, index > line->operand_count || endless ? value : "none");
}

static void offer_options(const struct line *line)
{
    puts("words");
    cleanup_free struct cli_option *options = command_options(line->cli.command ?: &(struct command){0});
    for (const struct cli_option *option = options; option->name; option++) {
        cleanup_free char *name = xasprintf("--%s", option->name);
        offer(line, name, option->help);
    }
    if (!line->cli.command && !line->cli.noun)
        offer(line, "--version", "say which release this is");
}

static void offer_commands(const struct line *line)
{
    puts("words");
    const struct command *command;
    for (size_t i = 0; (command = command_at(line->cli.noun, i)); i++)
        if (!(command->flags & COMMAND_HIDDEN))
            offer(line, command->name, command->summary);
}

/* The command's own, since another's of that name may take something else. */
static const struct cli_option *option_named(const struct line *line, const char *word)
{
    const char *name = startswith(word, "--");
    size_t size = strcspn(name ?: "", "=");
    if (size == 0 || line->past_options)
        return NULL;
    const struct command *command = line->cli.command;
    for (const struct cli_option *own = command ? command->options : NULL; own && own->name; own++)
        if (strlen(own->name) == size && strncmp(own->name, name, size) == 0)
            return own;
    return option_find(name, size);
}

/* Returns false if no command begins so. */
static bool take_word(struct line *line, const char *word)
{
    struct cli *cli = &line->cli;
    const struct cli_option *option = line->pending ?: option_named(line, word);
    if (line->pending || (option && strchr(word, '='))) {
        strv_push(&cli->given, xstrdup(option->name));
        strv_push(&cli->given, xstrdup(line->pending ? word : strchr(word, '=') + 1));
        line->pending = NULL;
    } else if (word[0] == '-' && !line->past_options) {
        line->past_options = streq(word, "--");
        line->pending = option && option->value ? option : NULL;
    } else if (cli->command) {
        line->first_operand = line->first_operand ?: word;
        line->operand_count++;
    } else if (!streq(word, "help")) {
        const struct command *command = command_find(cli->noun, word);
        *(command && command->verbs ? &cli->noun : &cli->command) = command;
        return command;
    }
    return true;
}

static void answer(struct line *line)
{
    const struct cli_option *option = option_named(line, line->word);
    const char *equals = strchr(line->word, '=');
    cleanup_free char *lead = equals ? xstrndup(line->word, (size_t)(equals + 1 - line->word)) : NULL;
    if (line->pending) {
        offer_values(line, line->pending->value);
    } else if (option && option->value && lead) {
        line->lead = lead;
        offer_values(line, option->value);
    } else if (line->word[0] == '-' && !line->past_options) {
        offer_options(line);
    } else if (line->cli.command) {
        offer_operands(line);
    } else {
        offer_commands(line);
    }
}

static int complete(struct cli *cli, struct error *err)
{
    struct line line = {.lead = ""};
    char **word = cli->operands;
    while (word[1] && take_word(&line, *word))
        word++;
    line.word = *word;
    if (cli_option(&line.cli, "config"))
        config_load(&cli->config, cli_option(&line.cli, "config"), err);
    line.cli.config.engine.data_dir = cli_option(&line.cli, "data-dir") ?: cli->config.engine.data_dir;
    if (!word[1])
        answer(&line);
    strv_free(line.cli.given);
    return 0;
}

const struct command complete_command = {
    .name = "complete",
    .summary = "List what the last word may become, for the scripts of 'alcove completion'",
    .run = complete,
    .flags = COMMAND_HIDDEN | COMMAND_PREFIX,
    .operands = "-- WORD...",
};
