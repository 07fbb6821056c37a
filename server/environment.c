/* The data directory's "address" has the URL, the domain and perhaps the directory of trust, a line each. Earlier
 * releases wrote only "host:port", and one of them may still be running. */
#include "server/environment.h"

#include "common/file.h"
#include "engine/datadir.h"
#include "server/trust.h"

#define UNQUOTED "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:/"

struct published {
    char *url, *domain, *trust, *key;
};

static void published_done(struct published *published)
{
    free(published->url);
    free(published->domain);
    free(published->trust);
    free(published->key);
}

#define cleanup_published __attribute__((cleanup(published_done)))

int environment_publish(const char *data_dir, const char *url, const char *domain, const char *trust, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" DATA_ADDRESS, data_dir);
    cleanup_free char *text = xasprintf("%s\n%s\n%s%s", url, domain, trust ? trust : "", trust ? "\n" : "");
    return file_replace(path, 0600, text, strlen(text), err);
}

static int read_entry(const char *data_dir, const char *name, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", data_dir, name);
    int r = file_read(AT_FDCWD, path, ret, err);
    if (r == -EACCES)
        return error_say(err, r, "only root may read %s: run this with sudo", path);
    if (r == -ENOENT)
        return error_say(err, r, "no server has started in %s: run 'alcove serve', or give its --data-dir", data_dir);
    return r;
}

static bool is_plain(const char *text)
{
    return !isempty(text) && !text[strspn(text, UNQUOTED "[]")];
}

static int read_address(const char *data_dir, struct published *published, struct error *err)
{
    cleanup_free char *text = NULL;
    int r = read_entry(data_dir, DATA_ADDRESS, &text, err);
    if (r < 0)
        return r;
    char *rest = text, *first = strsep(&rest, "\n");
    if (!rest && strchr(first, ':')) {
        published->url = xasprintf("http://%s", first);
        published->domain = xasprintf("localhost%s", strrchr(first, ':'));
    } else {
        published->url = xstrdup(first);
        published->domain = xstrdup(strsep(&rest, "\n"));
        published->trust = xstrdup(rest);
    }
    if (!is_plain(published->url) || !is_plain(published->domain))
        return error_say(err, EINVAL, "%s/" DATA_ADDRESS " is damaged", data_dir);
    return 0;
}

static int read_published(const char *data_dir, struct published *published, struct error *err)
{
    int r = read_address(data_dir, published, err);
    if (r >= 0)
        r = read_entry(data_dir, DATA_API_KEY, &published->key, err);
    if (r >= 0 && !is_plain(published->key))
        return error_say(err, EINVAL, "%s/" DATA_API_KEY " is damaged", data_dir);
    return r;
}

/* Scripts read up to SPACE_API_TOKEN, so that comes last. */
static char **variables_of(const struct published *published, bool with_trust)
{
    char **variables = NULL;
    for (const char *const *name = trust_variables; with_trust && published->trust && *name; name++) {
        strv_push(&variables, xstrdup(*name));
        strv_push(&variables, xasprintf("%s/" TRUST_BUNDLE, published->trust));
    }
    const char *url = published->url, *key = published->key;
    const char *const pairs[] = {
        "E2B_API_URL", url, "E2B_SANDBOX_URL", url, "E2B_VOLUME_API_URL",   url, "E2B_DOMAIN",      published->domain,
        "E2B_API_KEY", key, "SPACE_API_URL",   url, "SPACE_DATA_PLANE_URL", url, "SPACE_API_TOKEN", key,
    };
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++)
        strv_push(&variables, xstrdup(pairs[i]));
    return variables;
}

int environment_read(const char *data_dir, char ***ret, struct error *err)
{
    cleanup_published struct published published = {0};
    int r = read_published(data_dir, &published, err);
    if (r >= 0)
        *ret = variables_of(&published, true);
    return r;
}

static void print_export(const char *name, const char *value)
{
    const char *quote = value[strspn(value, UNQUOTED)] ? "'" : "";
    printf("export %s=%s", name, quote);
    for (; *value; value++) {
        if (*value == '\'')
            fputs("'\\'", stdout);
        putchar(*value);
    }
    puts(quote);
}

int environment_print(const char *data_dir, bool remote, struct error *err)
{
    cleanup_published struct published published = {0};
    int r = read_published(data_dir, &published, err);
    if (r >= 0 && remote && published.trust)
        r = trust_print_installer(published.trust, err);
    if (r < 0)
        return r;
    cleanup_strv char **variables = variables_of(&published, !remote);
    for (char **pair = variables; *pair; pair += 2)
        print_export(pair[0], pair[1]);
    fflush(stdout);
    return 0;
}

char *environment_trust(const char *data_dir)
{
    cleanup_published struct published published = {0};
    return read_address(data_dir, &published, NULL) < 0 ? NULL : TAKE(published.trust);
}
