#include "nfs/node.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "nfs/caller.h"

#define SIGNATURE_SIZE 16
#define OWN_HANDLE_MAX (NODE_HANDLE_MAX - SIGNATURE_SIZE)

union own_handle {
    struct file_handle head;
    char bytes[OWN_HANDLE_MAX];
};

static const char *signing_secret;
static struct node root;

static void sign(const char *bytes, size_t size, char signature[static SIGNATURE_SIZE])
{
    unsigned char mac[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), signing_secret, (int)strlen(signing_secret), (const unsigned char *)bytes, size, mac, NULL))
        abort(); /* Only for lack of memory. */
    memcpy(signature, mac, SIGNATURE_SIZE);
}

static int open_at(int directory, const char *name, struct node *node)
{
    union own_handle own = {.head.handle_bytes = sizeof(own) - sizeof(own.head)};
    node->fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (node->fd < 0 || fstat(node->fd, &node->st) < 0 ||
        name_to_handle_at(node->fd, "", &own.head, &(int){0}, AT_EMPTY_PATH) < 0)
        return -errno;
    size_t size = sizeof(own.head) + own.head.handle_bytes;
    sign(own.bytes, size, mempcpy(node->handle, own.bytes, size));
    node->handle_size = size + SIGNATURE_SIZE;
    return 0;
}

void node_done(struct node *node)
{
    close_fd(&node->fd);
}

int nodes_init(const char *secret, struct error *err)
{
    signing_secret = secret;
    int r = open_at(AT_FDCWD, ".", &root);
    node_done(&root);
    return r < 0 ? error_set(err, r, "make a file handle") : 0;
}

const struct node *node_root(void)
{
    return &root;
}

int node_open(const struct node *node, int flags)
{
    union own_handle own;
    memcpy(own.bytes, node->handle, node->handle_size - SIGNATURE_SIZE);
    caller_raise(true);
    int fd = open_by_handle_at(AT_FDCWD, &own.head, flags | O_NONBLOCK | O_CLOEXEC);
    caller_raise(false);
    return fd < 0 ? -errno : fd;
}

int node_get(struct xdr *in, struct node *node)
{
    struct xdr handle = xdr_get_bytes(in, NODE_HANDLE_MAX);
    if (handle.left <= SIGNATURE_SIZE)
        return handle.failed ? -EBADMSG : -ESTALE;
    char signature[SIGNATURE_SIZE];
    size_t size = handle.left - SIGNATURE_SIZE;
    sign(handle.at, size, signature);
    if (CRYPTO_memcmp(signature, handle.at + size, SIGNATURE_SIZE) != 0)
        return -ESTALE;

    memcpy(node->handle, handle.at, handle.left);
    node->handle_size = handle.left;
    node->fd = node_open(node, O_PATH);
    if (node->fd < 0)
        return node->fd == -ENOENT ? -ESTALE : node->fd;
    return fstat(node->fd, &node->st) < 0 ? -errno : 0;
}

/* The guest's kernel resolves "." and ".." by itself. */
static bool is_name(const char *name)
{
    return !isempty(name) && !strchr(name, '/') && !streq(name, ".") && !streq(name, "..");
}

int node_find(const struct node *directory, const char *name, struct node *node)
{
    return is_name(name) ? open_at(directory->fd, name, node) : -EACCES;
}

int node_get_name(struct xdr *in, char name[static NAME_MAX + 1])
{
    int r = xdr_get_text(in, name, NAME_MAX + 1);
    return r < 0 || is_name(name) ? r : -EACCES;
}

void node_put_handle(struct buf *out, const struct node *node)
{
    xdr_put_bytes(out, node->handle, node->handle_size);
}

static void put_time(struct buf *out, struct timespec time)
{
    xdr_put_words(out, (uint32_t)MIN(MAX(time.tv_sec, 0), UINT32_MAX), (uint32_t)time.tv_nsec);
}

void node_put_status(struct buf *out, const struct stat *st)
{
    static const uint32_t types[IFTODT(S_IFMT) + 1] = {
        [DT_REG] = NODE_FILE, [DT_DIR] = NODE_DIRECTORY, [DT_BLK] = NODE_BLOCK_DEVICE, [DT_CHR] = NODE_CHARACTER_DEVICE,
        [DT_LNK] = NODE_LINK, [DT_SOCK] = NODE_SOCKET,   [DT_FIFO] = NODE_FIFO,
    };
    xdr_put_words(out, types[IFTODT(st->st_mode)], st->st_mode & ALLPERMS, (uint32_t)st->st_nlink, st->st_uid,
                  st->st_gid);
    xdr_put64(out, (uint64_t)st->st_size);
    xdr_put64(out, (uint64_t)st->st_blocks * DEV_BSIZE);
    xdr_put64(out, 0); /* No device can be made here. */
    xdr_put64(out, 1); /* The filesystem's id. Unlike its device's number, this is the same after a restore. */
    xdr_put64(out, st->st_ino);
    put_time(out, st->st_atim);
    put_time(out, st->st_mtim);
    put_time(out, st->st_ctim);
}

void node_put_attributes(struct buf *out, const struct node *node)
{
    xdr_put32(out, true);
    node_put_status(out, &node->st);
}

void node_put_change(struct buf *out, const struct node *node)
{
    xdr_put32(out, true);
    xdr_put64(out, (uint64_t)node->st.st_size);
    put_time(out, node->st.st_mtim);
    put_time(out, node->st.st_ctim);

    struct stat now;
    bool known = fstat(node->fd, &now) == 0;
    xdr_put32(out, known);
    if (known)
        node_put_status(out, &now);
}
