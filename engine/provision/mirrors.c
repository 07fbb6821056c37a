/* No file of the host's is copied. Each URL passes registry_share(), and the guest's files are written from those. */
#include "engine/provision/mirrors.h"

#include "common/file.h"
#include "engine/provision/files.h"
#include "engine/provision/ini.h"
#include "engine/provision/registry.h"

#define NPMRC "/etc/npmrc"

DEFINE_CLEANUP(FILE *, pclose)

/* Reads files in turn. In their paths, "~/" is the home directory, "~/.config/" is XDG's, and "$NAME" a variable. */
static json_t *read_settings(const char *wanted, const char *const *paths)
{
    const char *home = getenv("HOME") ? getenv("HOME") : "/root", *xdg = getenv("XDG_CONFIG_HOME");
    json_t *settings = json_object();
    for (; *paths; paths++) {
        const char *in_home = startswith(*paths, "~/"), *in_xdg = startswith(*paths, "~/.config/");
        cleanup_free char *path = in_xdg && !isempty(xdg) ? xasprintf("%s/%s", xdg, in_xdg)
                                  : in_home               ? xasprintf("%s/%s", home, in_home)
                                                          : xstrdup(**paths == '$' ? getenv(*paths + 1) : *paths);
        ini_read(settings, path, wanted);
    }
    return settings;
}
#define READ_SETTINGS(wanted, ...) read_settings(wanted, (const char *const[]){__VA_ARGS__, NULL})

static void rename_setting(json_t *settings, const char *from, const char *to)
{
    if (json_object_get(settings, from))
        json_object_set(settings, to, json_object_get(settings, from));
}

static void set_variable(json_t *variables, const char *name, const char *value)
{
    json_object_set_new(variables, name, json_string(value));
}

/* Only apt can tell Debian's archives from other sources, by the Release files that it has fetched. */
static char *find_apt_mirror(const char *label)
{
    cleanup_free char *command =
        xasprintf("apt-get indextargets --format '$(REPO_URI)' 'Label: %s' 'Identifier: Packages' 2>/dev/null", label);
    CLEANUP(pclose) FILE *output = popen(command, "re");
    cleanup_free char *url = NULL, *list = NULL;
    if (!output || getline(&url, &(size_t){0}, output) <= 0)
        return NULL;
    char *end = url + strcspn(url, "\n");
    end[end > url && end[-1] == '/' ? -1 : 0] = '\0';

    const char *path = startswith(url, "mirror+file:");
    if (!path || file_read(AT_FDCWD, path, &list, NULL) < 0)
        return TAKE(url);
    for (char *rest = list, *line; (line = strsep(&rest, "\n"));)
        if (startswith(line, "http"))
            return xstrndup(line, strcspn(line, " \t\r"));
    return NULL;
}

static void give_apt(struct provision *provision, const char *label, const char *list)
{
    cleanup_free char *url = find_apt_mirror(label);
    struct registry mirror;
    if (!registry_share("apt", url, provision->registries, &mirror))
        return;
    /* A line with a priority goes before the image's own, which has none. */
    cleanup_free char *line = xasprintf("%s\tpriority:1\n", mirror.url);
    FILES_ADD(provision->files, line, {.path = list, .how = "append", .needs = list});
}

/* This and the next give "index-url", "extra-index-url" and "trusted-host". */
static json_t *read_pip(void)
{
    static const char *const settings[][2] = {{"index-url", "PIP_INDEX_URL"},
                                              {"extra-index-url", "PIP_EXTRA_INDEX_URL"},
                                              {"trusted-host", "PIP_TRUSTED_HOST"}};
    json_t *pip = READ_SETTINGS("@(global|install).@(?(extra-)index-url|trusted-host)", "/etc/xdg/pip/pip.conf",
                                "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf", "$PIP_CONFIG_FILE");
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        const char *key = settings[i][0];
        cleanup_free char *global = xasprintf("global.%s", key), *install = xasprintf("install.%s", key);
        rename_setting(pip, global, key);
        rename_setting(pip, install, key);
        ini_read_variable(pip, key, settings[i][1]);
    }
    return pip;
}

static json_t *read_uv(void)
{
    json_t *uv = READ_SETTINGS("@(?(pip.)?(extra-)index-url|index.*.@(url|default))", "/etc/uv/uv.toml",
                               "~/.config/uv/uv.toml", "$UV_CONFIG_FILE");
    rename_setting(uv, "pip.index-url", "index-url");
    rename_setting(uv, "pip.extra-index-url", "extra-index-url");
    for (size_t i = 0, count = json_object_size(uv); i < count; i++) {
        cleanup_free char *url = xasprintf("index.%zu.url", i), *is_default = xasprintf("index.%zu.default", i);
        if (streq(ini_first(uv, is_default), "true"))
            rename_setting(uv, url, "index-url");
    }
    ini_read_variable(uv, "index-url", "UV_INDEX_URL");
    ini_read_variable(uv, "index-url", "UV_DEFAULT_INDEX");
    ini_read_variable(uv, "extra-index-url", "UV_EXTRA_INDEX_URL");
    return uv;
}

/* pip skips a mirror without TLS unless it is a "trusted" host. */
static bool needs_trusting(const struct registry *mirror, const json_t *trusted)
{
    cleanup_free char *with_port = xasprintf("%s:%u", mirror->endpoint.host, mirror->endpoint.port);
    for (size_t i = 0; i < json_array_size(trusted); i++) {
        const char *host = json_string_value(json_array_get(trusted, i));
        if (streq(host, mirror->endpoint.host) || streq(host, with_port))
            return true;
    }
    return !mirror->secure;
}

static void give_python(struct provision *provision)
{
    cleanup_json json_t *settings = read_uv();
    json_object_update_new(settings, read_pip());

    cleanup_buf struct buf pip = {0}, uv = {0}, trusted = {0};
    static const char *const keys[] = {"index-url", "extra-index-url"};
    for (size_t extra = 0; extra < ARRAY_SIZE(keys); extra++) {
        const json_t *urls = json_object_get(settings, keys[extra]);
        struct registry mirror;
        for (size_t i = 0, count = 0; i < json_array_size(urls) && (extra || i == 0); i++) {
            if (!registry_share("pip and uv", json_string_value(json_array_get(urls, i)), provision->registries,
                                &mirror))
                continue;
            if (count++ == 0)
                buf_printf(&pip, "%s =", keys[extra]);
            buf_printf(&pip, " %s\n", mirror.url);
            buf_printf(&uv, "[[index]]\nurl = \"%s\"\n%s", mirror.url, extra ? "" : "default = true\n");
            if (needs_trusting(&mirror, json_object_get(settings, "trusted-host")))
                buf_printf(&trusted, " %s", mirror.endpoint.host);
        }
    }
    if (pip.size == 0)
        return;
    if (trusted.size > 0)
        buf_printf(&pip, "trusted-host =%s\n", buf_string(&trusted));
    cleanup_free char *pip_conf = xasprintf("[global]\n%s", buf_string(&pip));
    FILES_ADD(provision->files, pip_conf, {.path = "/etc/pip.conf"});
    FILES_ADD(provision->files, buf_string(&uv), {.path = "/etc/uv/uv.toml"});
}

static json_t *read_node(void)
{
    json_t *node = READ_SETTINGS("@(registry|npmRegistryServer)", "~/.yarnrc", "~/.yarnrc.yml");
    ini_read_variable(node, "registry", "YARN_REGISTRY");
    ini_read_variable(node, "npmRegistryServer", "YARN_NPM_REGISTRY_SERVER");
    rename_setting(node, "npmRegistryServer", "registry");
    json_object_del(node, "npmRegistryServer");

    json_object_update_new(node,
                           READ_SETTINGS("?(@+([a-z0-9._-]):)registry", NPMRC, "/usr/etc/npmrc", "/usr/local/etc/npmrc",
                                         "$NPM_CONFIG_GLOBALCONFIG", "~/.npmrc", "$NPM_CONFIG_USERCONFIG"));
    ini_read_variable(node, "registry", "NPM_CONFIG_REGISTRY");
    ini_read_variable(node, "registry", "npm_config_registry");
    return node;
}

/* Neither reads npm's files, nor any for the whole system. */
static void give_yarn_and_corepack(json_t *variables, const struct registry *mirror)
{
    size_t size = strlen(mirror->url);
    cleanup_free char *url = xstrndup(mirror->url, size - (mirror->url[size - 1] == '/'));
    set_variable(variables, "COREPACK_NPM_REGISTRY", url);
    set_variable(variables, "YARN_NPM_REGISTRY_SERVER", url);
    if (!mirror->secure)
        set_variable(variables, "YARN_UNSAFE_HTTP_WHITELIST", mirror->endpoint.host);
}

static void give_node(struct provision *provision, json_t *variables)
{
    cleanup_json json_t *settings = read_node();
    cleanup_buf struct buf npmrc = {0};
    for (void *entry = json_object_iter(settings); entry; entry = json_object_iter_next(settings, entry)) {
        const char *key = json_object_iter_key(entry);
        struct registry mirror;
        if (!registry_share("npm and yarn", ini_first(settings, key), provision->registries, &mirror))
            continue;
        buf_printf(&npmrc, "%s=%s\n", key, mirror.url);
        if (streq(key, "registry"))
            give_yarn_and_corepack(variables, &mirror);
    }
    if (npmrc.size == 0)
        return;
    FILES_ADD(provision->files, buf_string(&npmrc), {.path = NPMRC});
    set_variable(variables, "NPM_CONFIG_GLOBALCONFIG", NPMRC); /* Else each build of Node looks under its own prefix. */
}

static void give_go(struct provision *provision, json_t *variables)
{
    cleanup_json json_t *settings = READ_SETTINGS("GO@(PROXY|SUMDB)", "~/.config/go/env", "$GOENV");
    ini_read_variable(settings, "GOPROXY", "GOPROXY");
    ini_read_variable(settings, "GOSUMDB", "GOSUMDB");
    if (streq(ini_first(settings, "GOSUMDB"), "off"))
        set_variable(variables, "GOSUMDB", "off");

    /* After a "," Go moves on only if a module is not found, and after a "|" on any failure. */
    cleanup_buf struct buf list = {0};
    for (const char *next = ini_first(settings, "GOPROXY"); !isempty(next);) {
        size_t size = strcspn(next, ",|");
        cleanup_free char *item = xstrndup(next, size);
        struct registry mirror;
        if (words_contain("direct off", item))
            buf_printf(&list, "%s%.1s", item, next + size);
        else if (registry_share("Go", item, provision->registries, &mirror))
            buf_printf(&list, "%s%.1s", mirror.url, next + size);
        next += size + (next[size] != '\0');
    }
    if (list.size > 0)
        set_variable(variables, "GOPROXY", buf_string(&list));
}

void mirrors_give(struct provision *provision)
{
    cleanup_json json_t *variables = json_object();
    give_apt(provision, "Debian", "/etc/apt/mirrors/debian.list");
    give_apt(provision, "Debian-Security", "/etc/apt/mirrors/debian-security.list");
    give_python(provision);
    give_node(provision, variables);
    give_go(provision, variables);

    cleanup_buf struct buf names = {0};
    for (void *entry = json_object_iter(variables); entry; entry = json_object_iter_next(variables, entry))
        buf_printf(&names, "%s%s", names.size > 0 ? " " : "", json_object_iter_key(entry));
    if (names.size > 0)
        files_keep_variables(provision->files, "alcove-mirrors", buf_string(&names));
    json_object_update(provision->variables, variables);
}
