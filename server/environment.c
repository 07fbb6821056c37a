#include "server/environment.h"

#include "common/file.h"
#include "engine/datadir.h"

/* The values go unquoted into a shell. */
#define PLAIN "abcdefghijklmnopqrstuvwxyz0123456789_.:[]"

int environment_publish(const char *data_dir, const char *address, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" DATA_ADDRESS, data_dir), *line = xasprintf("%s\n", address);
    return file_replace(path, 0600, line, strlen(line), err);
}

char *environment_domain(const char *address)
{
    return xasprintf("localhost%s", strrchr(address, ':'));
}

static int read_value(const char *data_dir, const char *name, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", data_dir, name);
    int r = file_read(AT_FDCWD, path, ret, err);
    if (r == -EACCES)
        return error_say(err, r, "only root may read %s: run this with sudo", path);
    if (r == -ENOENT)
        return error_say(err, r, "no server has started in %s: run 'alcove serve', or give its --data-dir", data_dir);
    if (r >= 0 && (*ret)[strspn(*ret, PLAIN)])
        return error_say(err, EINVAL, "%s is damaged", path);
    return r;
}

int environment_read(const char *data_dir, char ***ret, struct error *err)
{
    cleanup_free char *address = NULL, *key = NULL;
    int r = read_value(data_dir, DATA_ADDRESS, &address, err);
    if (r >= 0)
        r = read_value(data_dir, DATA_API_KEY, &key, err);
    if (r < 0)
        return r;
    if (!strchr(address, ':'))
        return error_say(err, EINVAL, "%s/" DATA_ADDRESS " is damaged", data_dir);

    cleanup_free char *url = xasprintf("http://%s", address), *domain = environment_domain(address);
    const char *const variables[] = {
        "E2B_API_URL", url, "E2B_SANDBOX_URL", url, "E2B_VOLUME_API_URL",   url, "E2B_DOMAIN",      domain,
        "E2B_API_KEY", key, "SPACE_API_URL",   url, "SPACE_DATA_PLANE_URL", url, "SPACE_API_TOKEN", key,
    };
    *ret = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
        strv_push(ret, xstrdup(variables[i]));
    return 0;
}

int environment_print(const char *data_dir, struct error *err)
{
    cleanup_strv char **variables = NULL;
    int r = environment_read(data_dir, &variables, err);
    for (char **pair = variables; pair && *pair; pair += 2) {
        const char *quote = strchr(pair[1], '[') ? "'" : "";
        printf("export %s=%s%s%s\n", pair[0], quote, pair[1], quote);
    }
    fflush(stdout);
    return r;
}
