#include "envd/identity.h"

#include <limits.h>

#include "common/file.h"
#include "envd/etc.h"
#include "envd/protocol.h"
#include "envd/provision.h"

#define OWN_ADDRESS "127.0.1.1\t"

static json_t *variables;
static char user[LOGIN_NAME_MAX] = "root";
static char workdir[PATH_MAX];

static void renew_boot_id(void)
{
    cleanup_free char *uuid = NULL;
    if (file_read(AT_FDCWD, "/proc/sys/kernel/random/uuid", &uuid, NULL) < 0)
        return;
    cleanup_close int fd = open(ENVD_BOOT_ID, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);
    if (fd >= 0)
        dprintf(fd, "%s\n", uuid);
}

static void write_hostname(const char *hostname)
{
    cleanup_buf struct buf line = {0};
    buf_printf(&line, "%s\n", hostname);
    etc_write("/etc/hostname", 0644, &line);
}

/* sudo looks the host name up, and complains on every use if it cannot. */
static void write_hosts(const char *hostname)
{
    cleanup_buf struct buf old = {0}, hosts = {0};
    int r = etc_read("/etc/hosts", &old);
    if (r < 0 && r != -ENOENT)
        return;
    if (old.size == 0)
        buf_puts(&old, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n");
    for (char *rest = buf_string(&old), *line; !isempty(rest) && (line = strsep(&rest, "\n"));)
        if (!startswith(line, OWN_ADDRESS))
            buf_printf(&hosts, "%s\n", line);
    buf_printf(&hosts, OWN_ADDRESS "%s\n", hostname);
    etc_write("/etc/hosts", 0644, &hosts);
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
    /* No file may fail the claim: a sandbox with a full disk or a ruined /etc must start, or nobody could mend it. */
    write_hostname(hostname);
    write_hosts(hostname);
    renew_boot_id();
    provision_install(json_object_get(request, "files"));
    return 0;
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
