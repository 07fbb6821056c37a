#include "server/presence.h"

#include "common/file.h"
#include "engine/datadir.h"

/* A host can have [::] without ::1, and that listener takes IPv4 too. */
static char *nearest_address(const struct address *listener)
{
    if (listener->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&listener->v6.sin6_addr))
        return xasprintf("127.0.0.1:%u", ntohs(listener->v6.sin6_port));
    return address_for_clients(listener);
}

/* The lock ends with the server however that dies, and unlike flock() it can be tested without being taken. */
int presence_announce(const char *data_dir, const struct address *listener, bool tls, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" DATA_LISTENER, data_dir), *address = nearest_address(listener);
    cleanup_free char *url = xasprintf("%s://%s\n", tls ? "https" : "http", address);
    int r = file_replace(path, 0600, url, strlen(url), err);
    if (r < 0)
        return r;
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_set(err, errno, "lock %s", path);
    return take_fd(&fd);
}

int presence_find(const char *data_dir, char **ret, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/" DATA_LISTENER, data_dir);
    struct flock lock = {.l_type = F_RDLCK};
    *ret = NULL;
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return errno == ENOENT ? 0 : error_set(err, errno, "read %s", path);
    if (lock.l_type == F_UNLCK)
        return error_say(err, ECONNREFUSED, "cannot reach the server of %s. Is 'alcove serve' running?", data_dir);
    return file_read(AT_FDCWD, path, ret, err);
}
