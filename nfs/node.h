/* Files as NFS names and describes them. A file handle is the filesystem's own, which lasts as long as the file, with a
 * signature: a guest can name only what it was given, and cannot have the host's kernel look for inodes at random. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "common/error.h"
#include "nfs/xdr.h"

#define NODE_HANDLE_MAX 64

enum node_type {
    NODE_FILE = 1,
    NODE_DIRECTORY,
    NODE_BLOCK_DEVICE,
    NODE_CHARACTER_DEVICE,
    NODE_LINK,
    NODE_SOCKET,
    NODE_FIFO
};

struct node {
    int fd;         /* O_PATH */
    struct stat st; /* When it was opened. */
    char handle[NODE_HANDLE_MAX];
    size_t handle_size;
};

#define NODE_NONE ((struct node){.fd = -1})

void node_done(struct node *node);
#define cleanup_node __attribute__((cleanup(node_done)))

/* The volume's root must be the working directory, and stay so. */
int nodes_init(const char *secret, struct error *err);
const struct node *node_root(void);

/* From a file handle. Fails with -ESTALE unless that is one of ours, of a file that still exists. */
int node_get(struct xdr *in, struct node *node);
/* Follows no link. Fails with -EACCES for what is not just a name. */
int node_find(const struct node *directory, const char *name, struct node *node);
/* Reads the name of an entry, and refuses the same. */
int node_get_name(struct xdr *in, char name[static NAME_MAX + 1]);
/* Whatever its mode says: the guest's kernel checked that when its program opened the file. */
int node_open(const struct node *node, int flags);

void node_put_handle(struct buf *out, const struct node *node);
/* These three write the RFC's fattr3, its post_op_attr, and its wcc_data: how it was when opened, and how it is now. */
void node_put_status(struct buf *out, const struct stat *st);
void node_put_attributes(struct buf *out, const struct node *node);
void node_put_change(struct buf *out, const struct node *node);
