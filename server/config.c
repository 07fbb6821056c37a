#include "server/config.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>
#include <yaml.h>

#include "engine/disk/pool.h"
#include "server/address.h"

#define FIELD(member) offsetof(struct config, member)
#define YEAR_SECONDS (366L * 24 * 3600)

enum kind {
    KIND_NUMBER,
    KIND_CHOICE,
    KIND_TEXT,
    KIND_PATH,
    KIND_PROGRAM, /* A path, "auto" or "none". */
    KIND_ADDRESS
};

static const char *const runtime_names[] = {"auto", "container", "firecracker", NULL};

static const struct key {
    const char *name;
    enum kind kind;
    size_t offset;
    int64_t min, max;
    const char *const *choices;
} keys[] = {
    {"listen", KIND_ADDRESS, FIELD(listen), 0, 0, NULL},
    {"data_dir", KIND_PATH, FIELD(engine.data_dir), 0, 0, NULL},
    {"cache_dir", KIND_PATH, FIELD(engine.cache_dir), 0, 0, NULL},
    {"runtime", KIND_CHOICE, FIELD(runtime), 0, 0, runtime_names},
    {"log_level", KIND_CHOICE, FIELD(log_level), 0, 0, log_level_names},
    {"sandbox.cpus", KIND_NUMBER, FIELD(engine.defaults.cpus), 1, 1024, NULL},
    {"sandbox.memory_mib", KIND_NUMBER, FIELD(engine.defaults.memory_mib), 64, 16 << 20, NULL},
    {"sandbox.disk_mib", KIND_NUMBER, FIELD(engine.defaults.disk_mib), 64, 4 << 20, NULL},
    {"sandbox.processes", KIND_NUMBER, FIELD(engine.defaults.processes), 16, 4 << 20, NULL},
    {"sandbox.max_lifetime_seconds", KIND_NUMBER, FIELD(engine.max_lifetime_seconds), 1, 10 * YEAR_SECONDS, NULL},
    {"snapshots.criu", KIND_PROGRAM, FIELD(engine.snapshots.tool), 0, 0, NULL},
    {"snapshots.suspend_after_seconds", KIND_NUMBER, FIELD(engine.snapshots.suspend_after_seconds), 0, YEAR_SECONDS,
     NULL},
    {"snapshots.keep_local_seconds", KIND_NUMBER, FIELD(engine.snapshots.keep_local_seconds), 0, YEAR_SECONDS, NULL},
    {"snapshots.disk_interval_seconds", KIND_NUMBER, FIELD(engine.snapshots.disk_interval_seconds), 0, YEAR_SECONDS,
     NULL},
    {"snapshots.disk_keep", KIND_NUMBER, FIELD(engine.snapshots.disk_keep), 1, 1000, NULL},
    {"snapshots.full_interval_seconds", KIND_NUMBER, FIELD(engine.snapshots.full_interval_seconds), 0, YEAR_SECONDS,
     NULL},
    {"snapshots.full_keep", KIND_NUMBER, FIELD(engine.snapshots.full_keep), 1, 1000, NULL},
    {"storage.directory", KIND_PATH, FIELD(engine.storage.directory), 0, 0, NULL},
    {"storage.key_file", KIND_PATH, FIELD(engine.storage.key_file), 0, 0, NULL},
    {"storage.s3.endpoint", KIND_TEXT, FIELD(engine.storage.endpoint), 0, 0, NULL},
    {"storage.s3.bucket", KIND_TEXT, FIELD(engine.storage.bucket), 0, 0, NULL},
    {"storage.s3.region", KIND_TEXT, FIELD(engine.storage.region), 0, 0, NULL},
    {"storage.s3.prefix", KIND_TEXT, FIELD(engine.storage.prefix), 0, 0, NULL},
    {"storage.s3.access_key_id", KIND_TEXT, FIELD(engine.storage.access_key_id), 0, 0, NULL},
    {"storage.s3.secret_access_key", KIND_TEXT, FIELD(engine.storage.secret_access_key), 0, 0, NULL},
    {"host.max_sandboxes", KIND_NUMBER, FIELD(engine.max_sandboxes), 1, 1000000, NULL},
    {"host.max_pool_mib", KIND_NUMBER, FIELD(engine.max_pool_mib), POOL_MIN_MIB, INT32_MAX, NULL},
    {"host.memory_reserve_mib", KIND_NUMBER, FIELD(engine.memory_reserve_mib), 0, INT32_MAX, NULL},
    {"host.memory_overcommit", KIND_NUMBER, FIELD(engine.memory_overcommit), 1, 1024, NULL},
};

void config_init(struct config *config)
{
    *config = (struct config){
        .listen = DEFAULT_LISTEN,
        .log_level = LEVEL_INFO,
        .engine =
            {
                .data_dir = DEFAULT_DATA_DIR,
                .cache_dir = "/var/cache/alcove",
                .defaults = {.cpus = 2, .memory_mib = 1024, .disk_mib = 10240, .processes = 4096},
                .max_lifetime_seconds = 30L * 24 * 3600,
                .memory_reserve_mib = 256,
                .memory_overcommit = 8,
                .snapshots =
                    {
                        .tool = "auto",
                        .suspend_after_seconds = 60,
                        .keep_local_seconds = 3600,
                        .disk_interval_seconds = 300,
                        .disk_keep = 12,
                        .full_interval_seconds = 3600,
                        .full_keep = 2,
                    },
            },
    };
}

void config_done(struct config *config)
{
    strv_free(TAKE(config->strings));
}

struct reader {
    struct config *config;
    const char *path;
    yaml_document_t *document;
    bool seen[ARRAY_SIZE(keys)];
};

static const char *scalar_of(const yaml_node_t *node)
{
    if (node->type != YAML_SCALAR_NODE)
        return NULL;
    const char *text = (const char *)node->data.scalar.value;
    return strlen(text) == node->data.scalar.length ? text : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = scalar_of(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (isempty(text) || streq(text, "~") || strcasecmp(text, "null") == 0);
}

static int set_choice(const struct key *key, const char *text, int *field, struct error *err)
{
    cleanup_buf struct buf list = {0};
    for (int i = 0; key->choices[i]; i++) {
        if (streq(text, key->choices[i])) {
            *field = i;
            return 0;
        }
        buf_printf(&list, "%s%s", i > 0 ? ", " : "", key->choices[i]);
    }
    return error_say(err, EINVAL, "must be one of %s, not '%s'", buf_string(&list), text);
}

static int set_value(struct reader *reader, const struct key *key, const yaml_node_t *node, struct error *err)
{
    void *field = (char *)reader->config + key->offset;
    const char *text = scalar_of(node);
    if (isempty(text) || is_null(node))
        return error_say(err, EINVAL, text ? "has no value" : "must be a single value");

    if (key->kind == KIND_CHOICE)
        return set_choice(key, text, field, err);
    if (key->kind == KIND_NUMBER && parse_int(text, key->min, key->max, field) < 0)
        return error_say(err, EINVAL, "must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'", key->min,
                         key->max, text);
    if (key->kind == KIND_NUMBER)
        return 0;
    if (key->kind == KIND_ADDRESS && address_parse(text, &(struct address){0}, err) < 0)
        return -EINVAL;
    bool is_path =
        key->kind == KIND_PATH || (key->kind == KIND_PROGRAM && !streq(text, "auto") && !streq(text, "none"));
    if (is_path && text[0] == '~')
        return error_say(err, EINVAL, "'~' is not expanded: write the whole path");

    cleanup_free char *copy = xstrdup(reader->path);
    char *string = is_path && text[0] != '/' ? xasprintf("%s/%s", dirname(copy), text) : xstrdup(text);
    strv_push(&reader->config->strings, string);
    *(const char **)field = string;
    return 0;
}

/* Lists the keys or sections that may stand under `prefix`. */
static int refuse_unknown(const char *prefix, struct error *err)
{
    cleanup_buf struct buf list = {0};
    cleanup_strv char **names = NULL;
    for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
        const char *rest = startswith(key->name, prefix);
        cleanup_free char *name = rest ? xstrndup(rest, strcspn(rest, ".")) : NULL;
        if (!name || strv_contains(names, name))
            continue;
        buf_printf(&list, "%s%s", names ? ", " : "", name);
        strv_push(&names, TAKE(name));
    }
    return error_say(err, EINVAL, "unknown key; expected one of: %s", buf_string(&list));
}

static int read_mapping(struct reader *reader, const yaml_node_t *mapping, const char *prefix, struct error *err);

static int read_entry(struct reader *reader, const yaml_node_pair_t *pair, const char *prefix, struct error *err)
{
    const yaml_node_t *label = yaml_document_get_node(reader->document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(reader->document, pair->value);
    cleanup_free char *name = xasprintf("%s%s", prefix, scalar_of(label) ? scalar_of(label) : "?");
    cleanup_free char *section = xasprintf("%s.", name);

    const struct key *key = keys;
    while (key < keys + ARRAY_SIZE(keys) && !streq(key->name, name) && !startswith(key->name, section))
        key++;
    int r;
    if (key == keys + ARRAY_SIZE(keys)) {
        r = refuse_unknown(prefix, err);
    } else if (streq(key->name, name)) {
        r = reader->seen[key - keys] ? error_say(err, EINVAL, "is set twice") : set_value(reader, key, value, err);
        reader->seen[key - keys] = true;
    } else if (value->type == YAML_MAPPING_NODE) {
        return read_mapping(reader, value, section, err);
    } else {
        r = is_null(value) ? 0 : error_say(err, EINVAL, "must be a section of keys");
    }
    return r < 0 ? error_wrap(err, r, "%s:%zu: %s", reader->path, label->start_mark.line + 1, name) : 0;
}

static int read_mapping(struct reader *reader, const yaml_node_t *mapping, const char *prefix, struct error *err)
{
    int r = 0;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         r >= 0 && pair < mapping->data.mapping.pairs.top; pair++)
        r = read_entry(reader, pair, prefix, err);
    return r;
}

/* Returns 0 at the end of the file. */
static int read_document(struct reader *reader, yaml_parser_t *parser, struct error *err)
{
    yaml_document_t document;
    if (!yaml_parser_load(parser, &document)) {
        if (parser->error == YAML_READER_ERROR)
            return error_say(err, EINVAL, "%s: not UTF-8 text: %s at byte %zu", reader->path, parser->problem,
                             parser->problem_offset);
        return error_say(err, EINVAL, "%s:%zu: not valid YAML: %s", reader->path, parser->problem_mark.line + 1,
                         parser->problem ? parser->problem : "out of memory");
    }
    reader->document = &document;
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    int r = 0;
    if (root && root->type == YAML_MAPPING_NODE)
        r = read_mapping(reader, root, "", err);
    else if (root && !is_null(root))
        r = error_say(err, EINVAL, "%s:%zu: expected lines of 'key: value'", reader->path, root->start_mark.line + 1);
    yaml_document_delete(TAKE(reader->document));
    return r < 0 ? r : root != NULL;
}

int config_load(struct config *config, const char *path, struct error *err)
{
    struct stat st;
    cleanup_file FILE *file = fopen(path, "re");
    if (!file || (fstat(fileno(file), &st) == 0 && S_ISDIR(st.st_mode)))
        return error_set(err, file ? EISDIR : errno, "cannot read %s", path);

    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return error_set(err, ENOMEM, "cannot read %s", path);
    yaml_parser_set_input_file(&parser, file);
    struct reader reader = {.config = config, .path = path};
    int r = 1;
    while (r > 0)
        r = read_document(&reader, &parser, err);
    yaml_parser_delete(&parser);
    return r;
}
