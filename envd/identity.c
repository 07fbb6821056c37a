#include "envd/identity.h"

#include <limits.h>

#include "common/file.h"
#include "envd/protocol.h"

#define OWN_ADDRESS "127.0.1.1\t"

static json_t *variables;
static char user[LOGIN_NAME_MAX] = "root";
static char workdir[PATH_MAX];

/* A new file and a rename: writing in place would make overlayfs copy the old one up, and wait for the disk. */
static int replace(const char *path, const char *text, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s.envd", path);
    int r = file_write(AT_FDCWD, temporary, 0644, text, err);
    if (r >= 0 && rename(temporary, path) < 0)
        r = error_set(err, errno, "replace %s", path);
    if (r < 0)
        unlink(temporary);
    return r == -ENOSPC ? 0 : r; /* A sandbox whose disk is full must still start, or nobody could make room. */
}

static int renew_boot_id(struct error *err)
{
    cleanup_free char *uuid = NULL;
    if (access(ENVD_BOOT_ID, F_OK) < 0 || file_read(AT_FDCWD, "/proc/sys/kernel/random/uuid", &uuid, NULL) < 0)
        return 0;
    return file_set(AT_FDCWD, ENVD_BOOT_ID, err, "%s\n", uuid);
}

/* sudo looks the host name up, and complains on every use if it cannot. */
static int write_hosts(const char *hostname, struct error *err)
{
    cleanup_free char *old = NULL;
    if (file_read(AT_FDCWD, "/etc/hosts", &old, NULL) < 0 || isempty(old)) {
        free(old);
        old = xstrdup("127.0.0.1\tlocalhost\n::1\tlocalhost");
    }
    cleanup_buf struct buf hosts = {0};
    for (char *rest = old, *line; (line = strsep(&rest, "\n"));)
        if (!startswith(line, OWN_ADDRESS))
            buf_printf(&hosts, "%s\n", line);
    buf_printf(&hosts, OWN_ADDRESS "%s\n", hostname);
    return replace("/etc/hosts", buf_string(&hosts), err);
}

int identity_claim(const json_t *request, struct error *err)
{
    const char *hostname = json_get_string(request, "hostname");
    json_t *claimed = json_object_get(request, "variables");
    if (!hostname || !json_is_object(claimed) || !json_get_string(request, "user"))
        return error_say(err, EINVAL, "incomplete claim");

    json_decref(variables);
    variables = json_incref(claimed);
    TEXT_COPY(user, json_get_string(request, "user"));
    TEXT_COPY(workdir, json_get_string(request, "workdir"));

    if (sethostname(hostname, strlen(hostname)) < 0)
        return error_set(err, errno, "set the host name");
    cleanup_free char *line = xasprintf("%s\n", hostname);
    int r = replace("/etc/hostname", line, err);
    if (r >= 0)
        r = write_hosts(hostname, err);
    return r < 0 ? r : renew_boot_id(err);
}

json_t *identity_variables(void)
{
    if (!variables)
        variables = json_object();
    return variables;
}

const char *identity_user(void)
{
    return user;
}

const char *identity_workdir(void)
{
    return workdir;
}
