#include "nfs/settings.h"

enum {
    TIME_STAYS,
    TIME_OF_SERVER,
    TIME_OF_CLIENT
};

static struct timespec get_time(struct xdr *in)
{
    uint32_t how = xdr_get32(in);
    if (how != TIME_OF_CLIENT)
        return (struct timespec){0, how == TIME_OF_SERVER ? UTIME_NOW : UTIME_OMIT};
    uint32_t seconds = xdr_get32(in);
    return (struct timespec){seconds, xdr_get32(in)};
}

struct settings settings_get(struct xdr *in)
{
    struct settings settings = SETTINGS_NONE;
    if ((settings.has_mode = xdr_get32(in)))
        settings.mode = xdr_get32(in) & ALLPERMS;
    if (xdr_get32(in))
        settings.uid = xdr_get32(in);
    if (xdr_get32(in))
        settings.gid = xdr_get32(in);
    if ((settings.has_size = xdr_get32(in)))
        settings.size = xdr_get64(in);
    settings.times[0] = get_time(in);
    settings.times[1] = get_time(in);
    return settings;
}

static int set_size(const struct node *node, uint64_t size)
{
    cleanup_close int fd = S_ISREG(node->st.st_mode) ? node_open(node, O_WRONLY) : -EINVAL;
    return fd < 0 ? fd : ftruncate(fd, (off_t)size) < 0 ? -errno : 0;
}

/* Before Linux 6.6 this takes an open file, which a socket cannot be. */
static int set_mode(const struct node *node, mode_t mode)
{
    cleanup_close int fd =
        S_ISLNK(node->st.st_mode) || S_ISSOCK(node->st.st_mode) ? -ENOTSUP : node_open(node, O_RDONLY);
    return fd < 0 ? fd : fchmod(fd, mode) < 0 ? -errno : 0;
}

/* In this order, since a change of owner clears some of the mode, and one of size sets the time. */
int settings_apply(const struct settings *settings, const struct node *node)
{
    int r = settings->has_size ? set_size(node, settings->size) : 0;
    if (r >= 0 && (settings->uid != (uid_t)-1 || settings->gid != (gid_t)-1) &&
        fchownat(node->fd, "", settings->uid, settings->gid, AT_EMPTY_PATH) < 0)
        r = -errno;
    if (r >= 0 && settings->has_mode)
        r = set_mode(node, settings->mode);

    /* Whoever may write may truncate, but only the owner could set that time once more. */
    struct timespec times[] = {settings->times[0], settings->times[1]};
    if (settings->has_size && times[1].tv_nsec == UTIME_NOW)
        times[1].tv_nsec = UTIME_OMIT;
    return r >= 0 && utimensat(node->fd, "", times, AT_EMPTY_PATH) < 0 ? -errno : r;
}
