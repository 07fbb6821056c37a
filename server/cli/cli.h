/* The command line is a table of commands. The parser, the help, the manual and completion all read it, so a command
 * needs only its row and its function. */
#pragma once

#include "common/json.h"
#include "server/config.h"

#define EXIT_USAGE 2
#define EXIT_NOT_RUN 125 /* As env(1) and timeout(1): a status that a user's command is unlikely to have. */
#define EXIT_SIGNALLED 128

struct cli_option {
    const char *name;
    const char *value; /* What the help calls it, such as "FILE" or "on|off". NULL if the option takes none. */
    const char *help;
};

enum command_flags {
    COMMAND_CLIENT = 1 << 0,  /* Asks a running server: has cli->client, and takes --data-dir or --url. */
    COMMAND_TENANT = 1 << 1,  /* Takes --tenant. */
    COMMAND_JSON = 1 << 2,    /* Takes --json. */
    COMMAND_WRAPPER = 1 << 3, /* Exits as the user's command did, and with EXIT_NOT_RUN if it fails itself. */
    COMMAND_PREFIX = 1 << 4,  /* Its options end at its first operand. */
    COMMAND_HIDDEN = 1 << 5,
    COMMAND_APART = 1 << 6, /* Has nothing to do with this host's server, and so does not read its settings. */
    COMMAND_NODE = 1 << 7,  /* Concerns one node of a cluster, and takes --node. */
    COMMAND_API = COMMAND_CLIENT | COMMAND_TENANT | COMMAND_JSON,
};

struct cli;

struct command {
    const char *name;
    const char *summary;
    int (*run)(struct cli *cli, struct error *err); /* Returns an exit status, or fails. */
    unsigned flags;
    const char *operands;             /* As in "SANDBOX [NAME]" or "FILE...", which also says how many there may be. */
    const struct cli_option *options; /* Its own, up to one without a name. */
    const char *details;              /* Paragraphs, a line each. One that begins with a space is shown as it is. */
    const struct command *verbs;      /* A noun has these, up to one without a name, and nothing to run. */
};

#define OPTIONS(...) ((const struct cli_option[]){__VA_ARGS__, {0}})

/* One call of the program. */
struct cli {
    const char *version;
    const struct command *noun, *command; /* Either may be NULL. */
    char name[64];                        /* Of the command, as in "sandbox list". */
    char **given;                         /* The options' names and values in turn. */
    char **operands;
    struct config config;
    struct client *client;
    bool misused; /* The error is one of usage. */
};

/* Up to a NULL, in the order of the help. */
extern const struct command *const commands[];

/* Every option of a command, its own first, up to one without a name. Allocated. */
struct cli_option *command_options(const struct command *command);
/* Among the verbs of a noun, or with NULL among the commands. */
const struct command *command_find(const struct command *noun, const char *name);
/* The same in turn, and NULL after the last. */
const struct command *command_at(const struct command *noun, size_t index);
/* The option of any command that has this name, or else one whose name begins so. */
const struct cli_option *option_find(const char *name, size_t size);

/* Reorders argv. With --help, it may leave cli->command NULL. */
int cli_parse(struct cli *cli, int argc, char **argv, struct error *err);

/* The last value of an option, "" for one that takes none, or NULL if it was not given. */
const char *cli_option(const struct cli *cli, const char *name);
/* All its values, as a strv. */
char **cli_option_values(const struct cli *cli, const char *name);
/* Leaves *ret alone if the option was not given. */
int cli_option_number(struct cli *cli, const char *name, int64_t min, int64_t max, int64_t *ret, struct error *err);

/* Its values of the form NAME=VALUE, as an object; NULL if there are none. */
int cli_option_pairs(struct cli *cli, const char *name, json_t **ret, struct error *err);

/* Fails so that the program points to the help and exits with EXIT_USAGE. */
#define cli_misuse(cli, err, ...) ((cli)->misused = true, error_say(err, EINVAL, __VA_ARGS__))
