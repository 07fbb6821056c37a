/* All is done to one name in a directory that is open already, and no link is ever followed. */
#include "nfs/caller.h"
#include "nfs/procedures.h"
#include "nfs/settings.h"

#define DEFAULT_MODE 0600
#define LISTING_END_SIZE 8

enum {
    UNCHECKED = 0,
    EXCLUSIVE = 2
};

int nfs_lookup(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1];
    cleanup_node struct node found = NODE_NONE;
    int r = node_get_name(in, name);
    if (r < 0 || (r = node_find(node, name, &found)) < 0)
        return r;
    node_put_handle(out, &found);
    node_put_attributes(out, &found);
    node_put_attributes(out, node);
    return 0;
}

static mode_t take_mode(struct settings *settings)
{
    mode_t mode = settings->has_mode ? settings->mode : DEFAULT_MODE;
    settings->has_mode = false;
    return mode;
}

/* For what has just been made, if `result` is not -1. */
static int finish(int result, const struct node *directory, const char *name, const struct settings *settings,
                  struct buf *out)
{
    cleanup_node struct node made = NODE_NONE;
    int r = result < 0 ? -errno : node_find(directory, name, &made);
    if (r < 0 || (r = settings_apply(settings, &made)) < 0)
        return r;
    if (fstat(made.fd, &made.st) < 0)
        return -errno;
    xdr_put32(out, true);
    node_put_handle(out, &made);
    node_put_attributes(out, &made);
    node_put_change(out, directory);
    return 0;
}

/* The guest takes it for new, and so checks no permission. Of all that was asked, only the size applies to it. */
static int reuse(const struct node *directory, const char *name, const struct settings *asked, struct buf *out)
{
    cleanup_node struct node old = NODE_NONE;
    int r = node_find(directory, name, &old);
    if (r < 0 || !S_ISREG(old.st.st_mode))
        return r < 0 ? r : -EEXIST;
    struct settings settings = SETTINGS_NONE;
    settings.has_size = asked->has_size;
    settings.size = asked->size;
    return caller_rights(&old.st) & W_OK ? finish(0, directory, name, &settings, out) : -EACCES;
}

/* An exclusive create has a verifier in place of its settings. That is for telling a repeat, as rpc.c does already. */
int nfs_create(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1];
    int r = node_get_name(in, name);
    uint32_t how = xdr_get32(in);
    struct settings settings = how == EXCLUSIVE ? SETTINGS_NONE : settings_get(in);
    if (r < 0 || in->failed)
        return r < 0 ? r : -EBADMSG;
    r = finish(mknodat(node->fd, name, S_IFREG | take_mode(&settings), 0), node, name, &settings, out);
    return r == -EEXIST && how == UNCHECKED ? reuse(node, name, &settings, out) : r;
}

int nfs_mkdir(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1];
    int r = node_get_name(in, name);
    struct settings settings = settings_get(in);
    if (r < 0 || in->failed)
        return r < 0 ? r : -EBADMSG;
    return finish(mkdirat(node->fd, name, take_mode(&settings)), node, name, &settings, out);
}

int nfs_symlink(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1], target[PATH_MAX];
    int r = node_get_name(in, name);
    struct settings settings = settings_get(in);
    if (r < 0 || (r = xdr_get_text(in, target, sizeof(target))) < 0)
        return r;
    settings.has_mode = false;
    return finish(symlinkat(target, node->fd, name), node, name, &settings, out);
}

int nfs_mknod(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1];
    int r = node_get_name(in, name);
    uint32_t type = xdr_get32(in);
    struct settings settings = settings_get(in);
    if (r < 0 || in->failed)
        return r < 0 ? r : -EBADMSG;
    if (type != NODE_FIFO && type != NODE_SOCKET)
        return -EPERM;
    mode_t mode = (type == NODE_FIFO ? S_IFIFO : S_IFSOCK) | take_mode(&settings);
    return finish(mknodat(node->fd, name, mode, 0), node, name, &settings, out);
}

static int remove_entry(const struct node *node, struct xdr *in, int flags, struct buf *out)
{
    char name[NAME_MAX + 1];
    int r = node_get_name(in, name);
    if (r < 0 || unlinkat(node->fd, name, flags) < 0)
        return r < 0 ? r : -errno;
    node_put_change(out, node);
    return 0;
}

int nfs_remove(const struct node *node, struct xdr *in, struct buf *out)
{
    return remove_entry(node, in, 0, out);
}

int nfs_rmdir(const struct node *node, struct xdr *in, struct buf *out)
{
    return remove_entry(node, in, AT_REMOVEDIR, out);
}

static int get_place(struct xdr *in, struct node *directory, char name[static NAME_MAX + 1])
{
    int r = node_get(in, directory);
    return r < 0 ? r : node_get_name(in, name);
}

int nfs_rename(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1], new_name[NAME_MAX + 1];
    cleanup_node struct node directory = NODE_NONE;
    int r = node_get_name(in, name);
    if (r < 0 || (r = get_place(in, &directory, new_name)) < 0)
        return r;
    if (renameat(node->fd, name, directory.fd, new_name) < 0)
        return -errno;
    node_put_change(out, node);
    node_put_change(out, &directory);
    return 0;
}

/* Only root can link a file that it has no path to. */
int nfs_link(const struct node *node, struct xdr *in, struct buf *out)
{
    char name[NAME_MAX + 1];
    cleanup_node struct node directory = NODE_NONE;
    int r = get_place(in, &directory, name);
    if (r < 0 || (~caller_rights(&directory.st) & (W_OK | X_OK)))
        return r < 0 ? r : -EACCES;
    struct stat st;
    caller_raise(true);
    r = linkat(node->fd, "", directory.fd, name, AT_EMPTY_PATH);
    caller_raise(false);
    if (r < 0 || fstat(node->fd, &st) < 0)
        return -errno;
    xdr_put32(out, true);
    node_put_status(out, &st);
    node_put_change(out, &directory);
    return 0;
}

static void put_entry(struct buf *out, const struct node *directory, const struct dirent *entry, bool plus)
{
    xdr_put32(out, true);
    xdr_put64(out, entry->d_ino);
    xdr_put_bytes(out, entry->d_name, strlen(entry->d_name));
    xdr_put64(out, (uint64_t)entry->d_off);

    cleanup_node struct node node = NODE_NONE;
    if (plus && node_find(directory, entry->d_name, &node) >= 0) {
        node_put_attributes(out, &node);
        xdr_put32(out, true);
        node_put_handle(out, &node);
    } else if (plus) {
        xdr_put_words(out, false, false);
    }
}

/* A cookie is the filesystem's own position, which stays good while entries come and go. So it needs no verifier. */
static int list(const struct node *node, struct xdr *in, bool plus, struct buf *out)
{
    long position = (long)xdr_get64(in);
    xdr_get64(in);
    if (plus)
        xdr_get32(in); /* How much of the room should go to names. */
    size_t room = xdr_get32(in), limit = out->size + MIN(room, NFS_TRANSFER_MAX);
    cleanup_close int fd = in->failed ? -EBADMSG : node_open(node, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    cleanup_dir DIR *directory = fdopendir(fd);
    if (!directory)
        return -errno;
    take_fd(&fd);
    seekdir(directory, position);

    node_put_attributes(out, node);
    xdr_put64(out, 0);
    const struct dirent *entry;
    for (size_t first = out->size; (errno = 0, entry = readdir(directory));) {
        size_t start = out->size;
        put_entry(out, node, entry, plus);
        if (out->size + LISTING_END_SIZE <= limit)
            continue;
        if (start == first)
            return -EMSGSIZE;
        out->size = start;
        break;
    }
    if (!entry && errno != 0)
        return -errno;
    xdr_put_words(out, false, !entry);
    return 0;
}

int nfs_readdir(const struct node *node, struct xdr *in, struct buf *out)
{
    return list(node, in, false, out);
}

int nfs_readdirplus(const struct node *node, struct xdr *in, struct buf *out)
{
    return list(node, in, true, out);
}
