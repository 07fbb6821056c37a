#include "server/cli/commands.h"

/* clang-format off */
const struct command *const commands[] = {
    &serve_command,
    &env_command,
    &run_command,
    &doctor_command,
    &sandbox_command,
    &shell_command,
    &copy_command,
    &snapshot_command,
    &template_command,
    &tenant_command,
    &key_command,
    &secret_command,
    &audit_command,
    &status_command,
    &config_command,
    &drain_command,
    &backup_command,
    &restore_command,
    &pool_command,
    &node_command,
    &cluster_command,
    &reset_command,
    &bench_command,
    &completion_command,
    &complete_command,
    &manual_command,
    NULL,
};
/* clang-format on */

static const struct {
    unsigned flag; /* Of the commands that take it; 0 for all. */
    struct cli_option option;
} shared_options[] = {
    {COMMAND_JSON, {"json", NULL, "print JSON, for scripts"}},
    {COMMAND_TENANT, {"tenant", "TENANT", "act for that tenant, which takes an admin's key"}},
    {COMMAND_NODE, {"node", "NODE", "in a cluster: act on that node, and not on the data directory's"}},
    {COMMAND_CLIENT, {"url", "URL", "ask the server there, with the key in E2B_API_KEY"}},
    {COMMAND_CLIENT, {"data-dir", "DIR", "ask the server of that directory, with its own key"}},
    {0, {"config", "FILE", "the server's YAML settings (" DEFAULT_CONFIG ", if that exists)"}},
    {0, {"help", NULL, "describe the command"}},
};

struct cli_option *command_options(const struct command *command)
{
    struct buf all = {0};
    for (const struct cli_option *option = command->options; option && option->name; option++)
        buf_append(&all, option, sizeof(*option));
    for (size_t i = 0; i < ARRAY_SIZE(shared_options); i++)
        if ((command->flags & shared_options[i].flag) == shared_options[i].flag)
            buf_append(&all, &shared_options[i].option, sizeof(struct cli_option));
    buf_append(&all, &(struct cli_option){0}, sizeof(struct cli_option));
    return (struct cli_option *)all.memory;
}

const struct command *command_at(const struct command *noun, size_t index)
{
    if (!noun)
        return commands[index];
    return noun->verbs[index].name ? &noun->verbs[index] : NULL;
}

const struct command *command_find(const struct command *noun, const char *name)
{
    const struct command *command;
    for (size_t i = 0; (command = command_at(noun, i)) && !streq(command->name, name);)
        i++;
    return command;
}

static void match_option(const struct cli_option *option, const char *name, size_t size, const struct cli_option **best)
{
    if (strncmp(option->name, name, size) == 0 && (!*best || (!option->name[size] && (*best)->name[size])))
        *best = option;
}

static void match_below(const struct command *noun, const char *name, size_t size, const struct cli_option **best)
{
    const struct command *command;
    for (size_t i = 0; (command = command_at(noun, i)); i++) {
        for (const struct cli_option *option = command->options; option && option->name; option++)
            match_option(option, name, size, best);
        if (command->verbs)
            match_below(command, name, size, best);
    }
}

const struct cli_option *option_find(const char *name, size_t size)
{
    const struct cli_option *best = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(shared_options); i++)
        match_option(&shared_options[i].option, name, size, &best);
    match_below(NULL, name, size, &best);
    return best;
}
