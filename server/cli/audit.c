#include "common/clock.h"
#include "native-api/values.h"
#include "server/cli/commands.h"
#include "server/cli/lookup.h"
#include "server/cli/output.h"

#define EVENTS "/admin/api/v1/audit-events"
#define LIMIT_DEFAULT 50
#define LIMIT_MAX 100000

static const struct column columns[] = {
    {"Time", "created_at", cell_time}, {"Tenant", "tenant", NULL},
    {"Actor", "actor_email", NULL},    {"Status", "status_code", NULL},
    {"Action", "action", NULL},        {"Target", "target_id", NULL},
    {"Detail", "detail", NULL},        {0},
};

/* Local time, as the table shows it, down to the day or the second. */
static bool parse_local(const char *text, int64_t *ret)
{
    for (const char *const *format = (const char *[]){"%F", "%F %R", "%F %T", NULL}; *format; format++) {
        struct tm local = {.tm_isdst = -1};
        if (streq(strptime(text, *format, &local), "")) {
            *ret = SECONDS(mktime(&local));
            return true;
        }
    }
    return false;
}

static int add_time(struct cli *cli, const char *name, char **path, struct error *err)
{
    const char *text = cli_option(cli, name);
    int64_t time;
    if (!text)
        return 0;
    if (duration_parse(name, text, &time, NULL) >= 0)
        time = clock_wall() - time;
    else if (rfc3339_parse(text, &time) < 0 && !parse_local(text, &time))
        return cli_misuse(cli, err, "--%s must be an age such as 2h, or a time such as '2030-01-31 12:00'", name);
    path_add_query(path, name, rfc3339_format(MAX(time, 0), (char[DATE_SIZE]){0}));
    return 0;
}

static bool has_records(struct client *client, const char *target)
{
    cleanup_free char *path = xstrdup(EVENTS);
    cleanup_json json_t *events = NULL;
    path_add_query(&path, "target", target);
    return client_list(client, path, 1, &events, NULL) < 0 || json_array_size(events) > 0;
}

/* The log has sandboxes and keys by their whole ids. An empty list would read as "nobody touched it". */
static int add_target(struct client *client, const char *word, char **path, struct error *err)
{
    char id[ID_SIZE];
    cleanup_json json_t *keys = NULL;
    json_t *key = NULL;
    int r = has_records(client, word) ? 1 : lookup_sandbox(client, word, id, err);
    if (r == -ENOENT && client_call(client, "GET", "/admin/api/v1/keys", NULL, &keys, err) >= 0)
        r = lookup_among(json_at(keys, "keys"), "key", "name", word, &key, err);
    if (r == -ENOENT)
        return error_say(err, ENOENT,
                         "no record is about '%.100s'. What is gone, or another tenant's sandbox, takes its whole id",
                         word);
    if (r >= 0)
        path_add_query(path, "target", r > 0 ? word : key ? json_get_string(key, "id") : id);
    return MIN(r, 0);
}

static int add_filters(struct cli *cli, char **path, struct error *err)
{
    const char *target = cli_option(cli, "target");
    if (target && add_target(cli->client, target, path, err) < 0)
        return -err->code;
    path_add_query(path, "kind", cli_option(cli, "kind"));
    int r = add_time(cli, "since", path, err);
    return r < 0 ? r : add_time(cli, "until", path, err);
}

struct lines {
    struct buf rest;
    struct progress progress;
};

/* Only whole lines go out, so an export that is cut short is still JSON. */
static int on_lines(void *data, const char *bytes, size_t size, struct error *err)
{
    struct lines *lines = data;
    struct buf *rest = &lines->rest;
    bool shown = isatty(STDOUT_FILENO);
    buf_append(rest, bytes, size);
    for (char *end; (end = memchr(buf_data(rest), '\n', rest->size));) {
        *end = '\0';
        cleanup_free char *printable = shown ? text_printable(buf_data(rest)) : NULL;
        if (puts(printable ?: buf_data(rest)) < 0)
            return error_set(err, errno, "write the output");
        buf_consume(rest, (size_t)(end - buf_data(rest)) + 1);
    }
    if (!shown)
        progress_add(&lines->progress, (int64_t)size);
    return 0;
}

static int export_lines(struct cli *cli, struct error *err)
{
    if (cli_option(cli, "limit"))
        return cli_misuse(cli, err, "--export has no limit: narrow it with --since");
    cleanup_free char *path = xstrdup(EVENTS "/export");
    struct lines lines = {.progress = progress_begin("Exporting", 0)};
    int r = add_filters(cli, &path, err);
    if (r >= 0)
        r = client_transfer(cli->client,
                            &(struct transfer){.method = "GET", .path = path, .sink = on_lines, .data = &lines}, err);
    progress_clear(&lines.progress);
    buf_done(&lines.rest);
    return r;
}

static int audit(struct cli *cli, struct error *err)
{
    if (cli_option(cli, "export"))
        return export_lines(cli, err);
    cleanup_free char *path = xstrdup(EVENTS);
    cleanup_json json_t *events = NULL;
    int64_t limit = LIMIT_DEFAULT;
    int r = cli_option_number(cli, "limit", 1, LIMIT_MAX, &limit, err);
    if (r >= 0)
        r = add_filters(cli, &path, err);
    if (r >= 0)
        r = client_list(cli->client, path, (size_t)limit, &events, err);
    if (r >= 0)
        output_table(cli, columns, events);
    return r;
}

const struct command audit_command = {
    .name = "audit",
    .summary = "Show who changed what, newest first",
    .run = audit,
    .flags = COMMAND_API,
    .options = OPTIONS({"kind", "change|use|secret|system|denied", "only records of that kind"},
                       {"target", "ID", "only those about that sandbox, key or other thing"},
                       {"since", "TIME", "only those from then on"}, {"until", "TIME", "only those before then"},
                       {"limit", "N", "how many to show (50)"},
                       {"export", NULL, "print them all as JSON lines, oldest first"}),
    .details = "A TIME is an age such as 2h or 7d, a local time such as '2030-01-31 12:00', or one of RFC 3339. An "
               "admin sees every tenant's records, unless --tenant names one.\n"
               "  alcove audit --export --since 1d >audit.jsonl",
};
