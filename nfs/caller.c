#include "nfs/caller.h"

#include <grp.h>
#include <sys/fsuid.h>

#define NOBODY 65534
#define GROUPS_MAX 16
#define HOST_NAME_SIZE_MAX 255

static struct caller {
    uid_t uid;
    gid_t groups[1 + GROUPS_MAX]; /* Its own comes first. */
    size_t group_count;
} caller;

static bool read_credential(struct xdr *in)
{
    xdr_get32(in); /* A time stamp. */
    xdr_get_bytes(in, HOST_NAME_SIZE_MAX);
    caller.uid = xdr_get32(in);
    caller.groups[0] = xdr_get32(in);
    caller.group_count = 1 + (size_t)xdr_get32(in);
    if (caller.group_count > ARRAY_SIZE(caller.groups))
        return false;
    for (size_t i = 1; i < caller.group_count; i++)
        caller.groups[i] = xdr_get32(in);
    return !in->failed && caller.uid != (uid_t)-1;
}

int caller_become(struct xdr *credential)
{
    if (!credential || !read_credential(credential))
        caller = (struct caller){NOBODY, {NOBODY}, 1};
    setfsuid(caller.uid);
    setfsgid(caller.groups[0]);
    return setgroups(caller.group_count, caller.groups) < 0 ? -errno : 0;
}

void caller_raise(bool on)
{
    setfsuid(on ? 0 : caller.uid);
}

unsigned caller_rights(const struct stat *st)
{
    if (caller.uid == 0)
        return R_OK | W_OK | (S_ISDIR(st->st_mode) || (st->st_mode & 0111) ? X_OK : 0);
    if (caller.uid == st->st_uid)
        return st->st_mode >> 6 & 7;
    for (size_t i = 0; i < caller.group_count; i++)
        if (caller.groups[i] == st->st_gid)
            return st->st_mode >> 3 & 7;
    return st->st_mode & 7;
}
