#include "server/config.h"

#include <inttypes.h>
#include <libgen.h>
#include <sys/stat.h>
#include <yaml.h>

#include "engine/tenant/keyring.h"
#include "native-api/profiles.h"
#include "server/config_keys.h"
#include "server/config_nearest.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"

void config_init(struct config *config)
{
    *config = (struct config){
        .log_level = LEVEL_INFO,
        .firecracker = {.boot_timeout_seconds = 60},
        .engine =
            {
                .data_dir = DEFAULT_DATA_DIR,
                .cache_dir = "/var/cache/alcove",
                .defaults = {.cpus = 2, .memory_mib = 1024, .disk_mib = 10240, .processes = 4096},
                .max_lifetime_seconds = 30L * 24 * 3600,
                .volume_mib = 10240,
                .memory_reserve_mib = 256,
                .memory_overcommit = 8,
                .queue_seconds = 5,
                .builds =
                    {.at_once = 2, .timeout_seconds = 7200, .cache_seconds = 7L * 24 * 3600, .max_upload_mib = 10240},
                .warm = {.min = 2, .max = 128, .idle_seconds = 3600},
                .audit = {.retention_days = 90, .max_records = 1000000},
                .events = {.retention_days = 7, .max_records = 100000},
                .cluster = CLUSTER_DEFAULTS,
                .sharing = SHARE_TRUST,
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
    json_decref(TAKE(config->sections));
    json_decref(TAKE(config->section_values));
}

struct reader {
    struct config *config;
    const char *path;
    yaml_document_t *document;
    char **seen;
    size_t line; /* Of what is being read. */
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

static int read_choice(const char *const *choices, const char *text, struct error *err)
{
    cleanup_buf struct buf list = {0};
    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(text, choices[i]) == 0)
            return i;
        buf_printf(&list, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    return error_say(err, EINVAL, "must be one of %s, not '%s'", buf_string(&list), text);
}

static int read_path(const struct reader *reader, const char *text, json_t **ret, struct error *err)
{
    if (text[0] == '~')
        return error_say(err, EINVAL, "'~' is not expanded: write the whole path");
    cleanup_free char *copy = xstrdup(reader->path);
    cleanup_free char *path = text[0] == '/' ? xstrdup(text) : xasprintf("%s/%s", dirname(copy), text);
    *ret = json_string_nocheck(path);
    return 0;
}

static int read_scalar(const struct reader *reader, const struct config_key *key, const yaml_node_t *node, json_t **ret,
                       struct error *err)
{
    const char *text = scalar_of(node);
    if (isempty(text) || is_null(node))
        return error_say(err, EINVAL, text ? "has no value" : "must be a single value");
    int r = key->kind == KIND_CHOICE ? read_choice(key->choices, text, err) : key->check ? key->check(text, err) : 0;
    if (r < 0)
        return r;

    int64_t number;
    if (key->kind == KIND_NUMBER && parse_int(text, key->min, key->max, &number) < 0)
        return error_say(err, EINVAL, "must be a whole number from %" PRId64 " to %" PRId64 ", not '%s'", key->min,
                         key->max, text);
    if (key->kind == KIND_FLAG && strcasecmp(text, "true") != 0 && strcasecmp(text, "false") != 0)
        return error_say(err, EINVAL, "must be true or false, not '%s'", text);
    if (key->kind == KIND_PATH || (key->kind == KIND_PROGRAM && !streq(text, "auto") && !streq(text, "none")))
        return read_path(reader, text, ret, err);
    *ret = key->kind == KIND_NUMBER ? json_integer(number)
           : key->kind == KIND_FLAG ? json_boolean(strcasecmp(text, "true") == 0)
                                    : json_text(key->kind == KIND_CHOICE ? key->choices[r] : text);
    return 0;
}

static int read_list(struct reader *reader, const struct config_key *key, const yaml_node_t *node, json_t **ret,
                     struct error *err)
{
    if (node->type == YAML_MAPPING_NODE)
        return error_say(err, EINVAL, "must be a list");
    bool sequence = node->type == YAML_SEQUENCE_NODE;
    ptrdiff_t count = sequence ? node->data.sequence.items.top - node->data.sequence.items.start : !is_null(node);
    *ret = json_array();
    for (ptrdiff_t i = 0; i < count; i++) {
        const yaml_node_t *item =
            sequence ? yaml_document_get_node(reader->document, node->data.sequence.items.start[i]) : node;
        json_t *value;
        reader->line = item->start_mark.line + 1;
        if (read_scalar(reader, key, item, &value, err) < 0)
            return -EINVAL;
        json_array_append_new(*ret, value);
    }
    return 0;
}

/* Takes the next name off a dotted path. A host has dots of its own, and so stands in quotes. */
static char *next_name(char **rest)
{
    if (!*rest || **rest != '"')
        return strsep(rest, ".");
    ++*rest;
    char *name = strsep(rest, "\"");
    strsep(rest, ".");
    return name;
}

/* Returns the object at a dotted path, making what is missing. */
static json_t *section_at(struct config *config, const char *path, size_t size)
{
    if (!config->sections)
        config->sections = json_object();
    json_t *section = config->sections;
    cleanup_free char *copy = xstrndup(path, size);
    for (char *rest = copy, *name; (name = next_name(&rest));) {
        if (!json_object_get(section, name))
            json_object_set_new(section, name, json_object());
        section = json_object_get(section, name);
    }
    return section;
}

static void note_value(struct config *config, const char *name, json_t *value)
{
    if (!config->section_values)
        config->section_values = json_object();
    json_object_set(config->section_values, name, value);
}

/* A thing that is named exists, even if it is empty. */
static void add_named(struct config *config, const char *name)
{
    section_at(config, name, strlen(name));
    note_value(config, name, json_null());
}

static int set_value(struct reader *reader, const struct config_key *key, const char *name, const yaml_node_t *node,
                     struct error *err)
{
    if (strv_contains(reader->seen, name))
        return error_say(err, EINVAL, "is set twice");
    strv_push(&reader->seen, xstrdup(name));
    cleanup_json json_t *value = NULL;
    int r = key->kind == KIND_LIST ? read_list(reader, key, node, &value, err)
                                   : read_scalar(reader, key, node, &value, err);
    if (r < 0)
        return r;

    if (key->offset == IN_SECTION) {
        const char *dot = strrchr(name, '.');
        note_value(reader->config, name, value);
        return json_object_set(section_at(reader->config, name, (size_t)(dot - name)), dot + 1, value);
    }
    void *field = (char *)reader->config + key->offset;
    if (key->kind == KIND_NUMBER)
        *(int64_t *)field = json_integer_value(value);
    else if (key->kind == KIND_FLAG)
        *(int *)field = json_is_true(value);
    else if (key->kind == KIND_CHOICE)
        *(int *)field = read_choice(key->choices, json_string_value(value), NULL);
    else
        strv_push(&reader->config->strings, *(char **)field = xstrdup(json_string_value(value)));
    return 0;
}

/* How much of the names one character of a pattern stands for. */
static size_t match(char pattern, const char *names)
{
    if (pattern == '@') {
        size_t size = *names == '"' ? strspn(names + 1, NAME_CHARACTERS ".:[]") : 0;
        return size > 0 && names[size + 1] == '"' ? size + 2 : 0;
    }
    return pattern == '*' ? strspn(names, NAME_CHARACTERS) : pattern == *names;
}

/* If a key's pattern begins with these whole names, returns the rest of it: nothing, or a dot and more. */
static const char *key_after(const char *pattern, const char *names)
{
    while (*names) {
        size_t size = match(*pattern, names);
        if (size == 0)
            return NULL;
        pattern++;
        names += size;
    }
    return strchr(".", *pattern) ? pattern : NULL;
}

/* Lists the keys or sections that may stand under `prefix`, which is empty or ends in a dot. */
static int refuse_unknown(const char *prefix, const char *word, struct error *err)
{
    cleanup_buf struct buf list = {0};
    cleanup_strv char **names = NULL;
    cleanup_free char *section = xstrndup(prefix, strlen(prefix) - !isempty(prefix));
    for (const struct config_key *key = config_keys; key->name; key++) {
        const char *rest = isempty(prefix) ? key->name : startswith(key_after(key->name, section), ".");
        cleanup_free char *name = rest ? xstrndup(rest, strcspn(rest, ".")) : NULL;
        if (streq(name, "*"))
            return error_say(err, EINVAL, "a name may have only lowercase letters, digits, '-' and '_'");
        if (streq(name, "@"))
            return error_say(err, EINVAL, "must be a host in lowercase, with a port if wanted");
        if (!name || strv_contains(names, name))
            continue;
        buf_printf(&list, "%s%s", names ? ", " : "", name);
        strv_push(&names, TAKE(name));
    }
    cleanup_free char *nearest = config_nearest(strrchr(word, '.') ? strrchr(word, '.') + 1 : word, names);
    if (nearest && strv_contains(names, nearest) && !strchr(word, '.'))
        return error_say(err, EINVAL, "unknown key; did you mean '%s'?", nearest);
    if (nearest)
        return error_say(err, EINVAL, "unknown key here; did you mean '%s'%s?", nearest,
                         strchr(nearest, '.') || strv_contains(names, nearest) ? "" : ", outside any section");
    return error_say(err, EINVAL, "unknown key; expected one of: %s", buf_string(&list));
}

static bool lists_hosts(const char *prefix)
{
    for (const struct config_key *key = config_keys; key->name; key++)
        if (startswith(startswith(key->name, prefix), "@"))
            return true;
    return false;
}

static int read_mapping(struct reader *reader, const yaml_node_t *mapping, const char *prefix, struct error *err);

static int read_entry(struct reader *reader, const yaml_node_pair_t *pair, const char *prefix, struct error *err)
{
    const yaml_node_t *label = yaml_document_get_node(reader->document, pair->key);
    const yaml_node_t *value = yaml_document_get_node(reader->document, pair->value);
    cleanup_free char *name = xasprintf(lists_hosts(prefix) ? "%s\"%s\"" : "%s%s", prefix,
                                        isempty(scalar_of(label)) ? "?" : scalar_of(label));
    cleanup_free char *section = xasprintf("%s.", name);
    reader->line = label->start_mark.line + 1;

    const struct config_key *key = config_keys;
    while (key->name && !key_after(key->name, name))
        key++;
    int r = 0;
    if (!key->name)
        r = refuse_unknown(prefix, name + strlen(prefix), err);
    else if (isempty(key_after(key->name, name)))
        r = set_value(reader, key, name, value, err);
    else if (value->type != YAML_MAPPING_NODE && !is_null(value))
        r = error_say(err, EINVAL, "must be a section of keys");
    else if (strchr("*@", key_after(key->name, name)[-1]))
        add_named(reader->config, name);
    if (r < 0)
        return error_wrap(err, r, "%s:%zu: %s", reader->path, reader->line, name);
    return value->type == YAML_MAPPING_NODE ? read_mapping(reader, value, section, err) : 0;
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
        const char *hint =
            streq(parser->context, "while scanning an alias") ? "; put quotes around a value that begins with *" : "";
        return error_say(err, EINVAL, "%s:%zu: not valid YAML: %s%s", reader->path, parser->problem_mark.line + 1,
                         parser->problem ? parser->problem : "out of memory", hint);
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

/* Neither shows in an editor, and what the parser says of them is of no help. */
static void point_out_blanks(FILE *file, struct error *err)
{
    cleanup_free char *line = NULL;
    size_t size = 0;
    rewind(file);
    for (size_t number = 1; getline(&line, &size, file) > 0; number++) {
        line[strcspn(line, "#")] = '\0';
        size_t indent = strspn(line, " \t");
        bool has_tab = memchr(line, '\t', indent) && !strchr("\r\n", line[indent]);
        if (!has_tab && !strstr(line, "\u00a0"))
            continue;
        cleanup_free char *advice = xasprintf("Line %zu has a %s: write plain spaces", number,
                                              has_tab ? "tab in its indentation" : "no-break space");
        error_add_sentence(err, advice);
        return;
    }
}

int config_load(struct config *config, const char *path, struct error *err)
{
    struct stat st = {0};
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
    if (r < 0 && S_ISREG(st.st_mode))
        point_out_blanks(file, err);
    strv_free(reader.seen);
    config->engine.network = json_object_get(config->sections, "network");
    config->engine.builds.aliases = json_object_get(json_object_get(config->sections, "templates"), "aliases");
    config->engine.images = json_object_get(config->sections, "images");
    config->engine.secrets = json_object_get(config->sections, "secrets");
    return r;
}

static void override(const char **setting, const char *variable)
{
    const char *value = getenv(variable);
    *setting = isempty(value) ? *setting : value;
}

int config_read_environment(struct config *config, struct error *err)
{
    override(&config->engine.initial_key, KEY_VARIABLE);
    override(&config->engine.cluster.database, DATABASE_VARIABLE);
    override(&config->engine.cluster.name, NODE_NAME_VARIABLE);
    override(&config->engine.cluster.advertise, ADVERTISE_VARIABLE);
    const char *profiles = getenv(PROFILES_VARIABLE);
    if (isempty(profiles))
        return 0;
    config->engine.network = section_at(config, "network", strlen("network"));
    return profiles_define(profiles, config->engine.network, err);
}

/* One that cannot be read is for root, and whoever else runs a command is the client of some other server. */
static bool has_default(void)
{
    return access(DEFAULT_CONFIG, R_OK) == 0 || (errno != ENOENT && geteuid() == 0);
}

int config_read(struct config *config, const struct config_source *source, struct error *err)
{
    config_init(config);
    config->source = *source;
    config->file = source->path ?: source->uses_default && has_default() ? DEFAULT_CONFIG : NULL;
    int r = config->file ? config_load(config, config->file, err) : 0;
    if (r >= 0)
        r = config_read_environment(config, err);
    config->engine.data_dir = source->data_dir ?: config->engine.data_dir;
    config->listen = source->listen ?: config->listen;
    config->public_url = source->public_url ?: config->public_url;
    config->behind_proxy |= source->behind_proxy;
    return r;
}
