/* The procedures of NFS, under their names in RFC 1813. Each gets the file whose handle its arguments begin with, reads
 * the rest of them, and writes what follows the status in its result. If it fails, that is discarded. -EBADMSG means
 * that the arguments are malformed, and then nothing has been done. */
#pragma once

#include "nfs/node.h"

#define NFS_TRANSFER_MAX ((uint32_t)KIB(256))

typedef int procedure(const struct node *node, struct xdr *in, struct buf *out);

/* files.c */
procedure nfs_getattr, nfs_setattr, nfs_access, nfs_readlink, nfs_read, nfs_write, nfs_commit;
procedure nfs_fsstat, nfs_fsinfo, nfs_pathconf;

/* directories.c */
procedure nfs_lookup, nfs_create, nfs_mkdir, nfs_symlink, nfs_mknod, nfs_remove, nfs_rmdir, nfs_rename, nfs_link;
procedure nfs_readdir, nfs_readdirplus;
