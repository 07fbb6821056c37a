#include <sys/statfs.h>

#include "nfs/caller.h"
#include "nfs/procedures.h"
#include "nfs/settings.h"

/* A new one would make the guest send again what it has not committed, over what others have written since. None is
 * ever lost to it: a VM outlives its host's kernel only as a snapshot, for which the volume was synced. */
#define WRITE_VERIFIER 0

#define BLOCK_SIZE 4096
#define LINKS_MAX 65000
#define LISTING_SIZE 32768

enum {
    UNSTABLE = 0,
    FILE_SYNC = 2
};

enum {
    ACCESS_READ = 0x01,
    ACCESS_LOOKUP = 0x02,
    ACCESS_MODIFY = 0x04,
    ACCESS_EXTEND = 0x08,
    ACCESS_DELETE = 0x10,
    ACCESS_EXECUTE = 0x20
};

enum {
    CAN_LINK = 0x01,
    CAN_SYMLINK = 0x02,
    IS_HOMOGENEOUS = 0x08,
    CAN_SET_TIME = 0x10
};

int nfs_getattr(const struct node *node, struct xdr *in, struct buf *out)
{
    node_put_status(out, &node->st);
    return 0;
}

int nfs_setattr(const struct node *node, struct xdr *in, struct buf *out)
{
    struct settings settings = settings_get(in);
    bool guarded = xdr_get32(in); /* Linux never asks for that. */
    int r = in->failed ? -EBADMSG : guarded ? -ENOTSUP : settings_apply(&settings, node);
    node_put_change(out, node);
    return r;
}

int nfs_access(const struct node *node, struct xdr *in, struct buf *out)
{
    unsigned rights = caller_rights(&node->st);
    uint32_t granted = (rights & R_OK ? ACCESS_READ : 0) | (rights & X_OK ? ACCESS_LOOKUP | ACCESS_EXECUTE : 0) |
                       (rights & W_OK ? ACCESS_MODIFY | ACCESS_EXTEND | ACCESS_DELETE : 0);
    node_put_attributes(out, node);
    xdr_put32(out, granted & xdr_get32(in));
    return in->failed ? -EBADMSG : 0;
}

int nfs_readlink(const struct node *node, struct xdr *in, struct buf *out)
{
    char target[PATH_MAX];
    if (!S_ISLNK(node->st.st_mode))
        return -EINVAL;
    ssize_t size = readlinkat(node->fd, "", target, sizeof(target));
    if (size < 0)
        return -errno;
    node_put_attributes(out, node);
    xdr_put_bytes(out, target, (size_t)size);
    return 0;
}

static int open_content(const struct node *node, const struct xdr *in, int flags)
{
    return in->failed ? -EBADMSG : S_ISREG(node->st.st_mode) ? node_open(node, flags) : -EINVAL;
}

int nfs_read(const struct node *node, struct xdr *in, struct buf *out)
{
    static char data[NFS_TRANSFER_MAX];
    off_t offset = (off_t)xdr_get64(in);
    size_t wanted = xdr_get32(in);
    cleanup_close int fd = open_content(node, in, O_RDONLY);
    if (fd < 0)
        return fd;
    ssize_t size = pread(fd, data, MIN(wanted, sizeof(data)), offset);
    if (size < 0)
        return -errno;
    node_put_attributes(out, node);
    xdr_put_words(out, (uint32_t)size, size == 0 || size >= node->st.st_size - offset);
    xdr_put_bytes(out, data, (size_t)size);
    return 0;
}

int nfs_write(const struct node *node, struct xdr *in, struct buf *out)
{
    off_t offset = (off_t)xdr_get64(in);
    xdr_get32(in); /* The size, which the data has too. */
    bool stable = xdr_get32(in) != UNSTABLE;
    struct xdr data = xdr_get_bytes(in, NFS_TRANSFER_MAX);
    cleanup_close int fd = open_content(node, in, O_WRONLY | (stable ? O_SYNC : 0));
    if (fd < 0)
        return fd;
    ssize_t size = pwrite(fd, data.at, data.left, offset);
    if (size < 0)
        return -errno;
    node_put_change(out, node);
    xdr_put_words(out, (uint32_t)size, stable ? FILE_SYNC : UNSTABLE);
    xdr_put64(out, WRITE_VERIFIER);
    return 0;
}

int nfs_commit(const struct node *node, struct xdr *in, struct buf *out)
{
    cleanup_close int fd = open_content(node, in, O_RDONLY);
    if (fd < 0 || fsync(fd) < 0)
        return fd < 0 ? fd : -errno;
    node_put_change(out, node);
    xdr_put64(out, WRITE_VERIFIER);
    return 0;
}

int nfs_fsstat(const struct node *node, struct xdr *in, struct buf *out)
{
    struct statfs st;
    if (fstatfs(node->fd, &st) < 0)
        return -errno;
    uint64_t block = (uint64_t)st.f_frsize;
    uint64_t figures[] = {st.f_blocks * block, st.f_bfree * block, st.f_bavail * block,
                          st.f_files,          st.f_ffree,         st.f_ffree};
    node_put_attributes(out, node);
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        xdr_put64(out, figures[i]);
    xdr_put32(out, 0); /* For how long they hold. */
    return 0;
}

int nfs_fsinfo(const struct node *node, struct xdr *in, struct buf *out)
{
    node_put_attributes(out, node);
    xdr_put_words(out, NFS_TRANSFER_MAX, NFS_TRANSFER_MAX, BLOCK_SIZE); /* A read's greatest and best size, and unit. */
    xdr_put_words(out, NFS_TRANSFER_MAX, NFS_TRANSFER_MAX, BLOCK_SIZE); /* A write's. */
    xdr_put32(out, LISTING_SIZE);
    xdr_put64(out, INT64_MAX);
    xdr_put_words(out, 0, 1); /* Times are kept to a nanosecond. */
    xdr_put32(out, CAN_LINK | CAN_SYMLINK | IS_HOMOGENEOUS | CAN_SET_TIME);
    return 0;
}

int nfs_pathconf(const struct node *node, struct xdr *in, struct buf *out)
{
    node_put_attributes(out, node);
    xdr_put_words(out, LINKS_MAX, NAME_MAX);
    xdr_put_words(out, true, true);  /* A long name is refused, and only root can give a file away. */
    xdr_put_words(out, false, true); /* Case is not ignored, and is kept. */
    return 0;
}
