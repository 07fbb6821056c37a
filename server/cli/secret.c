#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <termios.h>

#include "server/cli/client.h"
#include "server/cli/commands.h"
#include "server/cli/output.h"
#include "server/cli/terminal.h"

#define VALUE_MAX ((size_t)KIB(64))
#define TYPED_MAX 4095 /* A terminal drops the rest of a longer line. */
#define KEY_HOSTS "alcove.hosts"
#define KEY_EXPIRY "alcove.expires_at"

static void cell_hosts(struct buf *out, const json_t *metadata)
{
    buf_puts(out, json_get_string(metadata, KEY_HOSTS) ?: "any");
}

static void cell_expiry(struct buf *out, const json_t *metadata)
{
    cell_time(out, json_object_get(metadata, KEY_EXPIRY));
}

static const struct column columns[] = {
    {"Name", "name", NULL},
    {"Version", "currentVersion", NULL},
    {"Updated", "updatedAt", cell_time},
    {"Expires", "metadata", cell_expiry},
    {"Hosts", "metadata", cell_hosts},
    {"Placeholder", "placeholder", NULL},
    {0},
};

static int list(struct cli *cli, struct error *err)
{
    cleanup_json json_t *secrets = NULL;
    int r = client_list(cli->client, "/secrets", 0, &secrets, err);
    if (r >= 0)
        output_table(cli, columns, secrets);
    return r;
}

static int read_to_end(int fd, struct buf *value, struct error *err)
{
    for (ssize_t size = 1; size > 0 && value->size <= VALUE_MAX + strlen("\r\n"); value->size += (size_t)size) {
        size = read(fd, buf_reserve(value, BUFSIZ), BUFSIZ);
        if (size < 0)
            return error_set(err, errno, "read the value");
    }
    return 0;
}

static int read_line(int signals, struct buf *value, struct error *err)
{
    struct pollfd waits[] = {{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}};
    while (!waits[0].revents) {
        poll(waits, ARRAY_SIZE(waits), -1);
        int number = terminal_next_signal(signals);
        if (number != 0 && number != SIGWINCH)
            return error_say(err, EINTR, "interrupted");
    }
    ssize_t size = read(STDIN_FILENO, buf_reserve(value, TYPED_MAX + 1), TYPED_MAX + 1);
    if (size < 0)
        return error_set(err, errno, "read the value");
    value->size += (size_t)size;
    bool more = poll(waits, 1, 0) > 0;
    if (more)
        tcflush(STDIN_FILENO, TCIFLUSH); /* Or the shell would run the rest of a paste. */
    return more || size > TYPED_MAX ? error_say(err, EMSGSIZE, "give a value of that length with --file") : 0;
}

static int ask(struct buf *value, struct error *err)
{
    cleanup_close int signals = terminal_catch_signals(err);
    int r = signals < 0 ? signals : terminal_set_mode(TERMINAL_SILENT, err);
    if (r >= 0) {
        fputs("Value: ", stderr);
        r = read_line(signals, value, err);
    }
    terminal_restore();
    terminal_release_signals();
    return r;
}

static int read_value(const char *file, json_t **ret, struct error *err)
{
    cleanup_close int fd = file ? open(file, O_RDONLY | O_CLOEXEC) : -1;
    if (file && fd < 0)
        return error_set(err, errno, "open %s", file);
    cleanup_buf struct buf value = {0};
    int r = !file && isatty(STDIN_FILENO) ? ask(&value, err) : read_to_end(file ? fd : STDIN_FILENO, &value, err);
    if (r < 0)
        return r;
    const char *text = buf_data(&value);
    if (value.size > 0 && text[value.size - 1] == '\n')
        value.size -= value.size > 1 && text[value.size - 2] == '\r' ? 2 : 1;
    if (value.size == 0 || value.size > VALUE_MAX)
        return error_say(err, EINVAL, "the value is %s", value.size == 0 ? "empty" : "longer than 64 KiB");
    *ret = memchr(text, '\0', value.size) ? NULL : json_stringn(text, value.size);
    return *ret ? 0 : error_say(err, EINVAL, "the value must be text in UTF-8");
}

/* What the options say, over what the secret has. NULL if they say nothing. */
static json_t *metadata_of(const struct cli *cli, const json_t *secret)
{
    cleanup_strv char **hosts = cli_option_values(cli, "host");
    cleanup_buf struct buf joined = {0};
    for (char **host = hosts; host && *host; host++)
        buf_printf(&joined, "%s%s", host == hosts ? "" : ",", *host);
    cleanup_json json_t *metadata =
        json_pack("{s:s*, s:s*, s:s*}", KEY_HOSTS, hosts ? buf_string(&joined) : NULL, KEY_EXPIRY,
                  cli_option(cli, "expires-at"), "alcove.rate_per_minute", cli_option(cli, "rate"));
    if (json_object_size(metadata) == 0)
        return NULL;
    json_object_update_missing(metadata, json_object_get(secret, "metadata"));
    return TAKE(metadata);
}

static int set(struct cli *cli, struct error *err)
{
    cleanup_free char *path = path_with("/secrets/", cli->operands[0], "");
    cleanup_json json_t *before = NULL, *value = NULL, *after = NULL;
    int r = client_call(cli->client, "GET", path, NULL, &before, err);
    if (r >= 0 || r == -ENOENT)
        r = read_value(cli_option(cli, "file"), &value, err);
    if (r < 0)
        return r;
    cleanup_json json_t *body = json_pack("{s:o*, s:O, s:o*}", "name", before ? NULL : json_text(cli->operands[0]),
                                          "value", value, "metadata", metadata_of(cli, before));
    r = client_call(cli->client, "POST", before ? path : "/secrets", body, &after, err);
    if (r >= 0 && cli_option(cli, "json"))
        output_json(after);
    return r;
}

static int delete_secret(struct cli *cli, struct error *err)
{
    cleanup_free char *path = path_with("/secrets/", cli->operands[0], "");
    return client_call(cli->client, "DELETE", path, NULL, NULL, err);
}

static const struct command verbs[] = {
    {
        .name = "list",
        .summary = "Show the secrets, without their values",
        .run = list,
        .flags = COMMAND_API,
    },
    {
        .name = "set",
        .summary = "Make a secret, or give one a new value",
        .run = set,
        .flags = COMMAND_API,
        .operands = "SECRET",
        .options = OPTIONS({"file", "FILE", "read the value from there"},
                           {"host", "HOST", "where it may be sent, such as *.example.com; may be repeated"},
                           {"expires-at", "TIME", "when it stops working, such as 2030-01-31T12:00:00Z"},
                           {"rate", "N", "how often it may be used in a minute"}),
        .details = "The value comes from standard input or a file, less a final newline. It is never an argument, "
                   "which every user of the machine could read. A limit that is not named stays as it was.\n"
                   "  alcove secret set api-key --host api.example.com <key.txt",
    },
    {
        .name = "delete",
        .summary = "Delete a secret",
        .run = delete_secret,
        .flags = COMMAND_CLIENT | COMMAND_TENANT,
        .operands = "SECRET",
    },
    {0},
};

const struct command secret_command = {
    .name = "secret",
    .summary = "Keep credentials that sandboxes use without holding them",
    .verbs = verbs,
};
