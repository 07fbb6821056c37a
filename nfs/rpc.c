#include "nfs/rpc.h"

#include "nfs/caller.h"
#include "nfs/procedures.h"

#define RPC_VERSION 2
#define NFS_PROGRAM 100003
#define MOUNT_PROGRAM 100005
#define PROGRAM_VERSION 3
#define MOUNT_PROCEDURE 1
#define AUTH_NONE 0
#define AUTH_SYS 1
#define AUTH_SIZE_MAX 400
#define REPLIES_KEPT 256

enum {
    MESSAGE_CALL = 0,
    MESSAGE_REPLY = 1,
    MESSAGE_ACCEPTED = 0
};

enum {
    SUCCESS = 0,
    PROGRAM_UNAVAILABLE = 1,
    PROCEDURE_UNAVAILABLE = 3,
    GARBAGE_ARGUMENTS = 4
};

/* By number. A failure's result has the attributes of some files too, each of which can be left out with a zero. */
static const struct entry {
    procedure *run;
    size_t zeroes;
    bool once; /* To carry it out again would do harm, or give another result. */
} procedures[] = {
    [1] = {nfs_getattr, 0, false}, {nfs_setattr, 2, true}, {nfs_lookup, 1, false}, {nfs_access, 1, false},
    {nfs_readlink, 1, false},      {nfs_read, 1, false},   {nfs_write, 2, true},   {nfs_create, 2, true},
    {nfs_mkdir, 2, true},          {nfs_symlink, 2, true}, {nfs_mknod, 2, true},   {nfs_remove, 2, true},
    {nfs_rmdir, 2, true},          {nfs_rename, 4, true},  {nfs_link, 3, true},    {nfs_readdir, 1, false},
    {nfs_readdirplus, 1, false},   {nfs_fsstat, 1, false}, {nfs_fsinfo, 1, false}, {nfs_pathconf, 1, false},
    {nfs_commit, 2, false},
};

/* A guest sends a call again when it has lost its connection, or when its clock has leapt over a pause. */
static struct kept {
    uint32_t id, number;
    struct buf result;
} kept[REPLIES_KEPT];

static uint32_t status_of(int code)
{
    static const uint32_t statuses[] = {
        [EPERM] = 1,         [ENOENT] = 2,     [EACCES] = 13, [EEXIST] = 17,     [EXDEV] = 18,       [ENOTDIR] = 20,
        [EISDIR] = 21,       [EINVAL] = 22,    [EFBIG] = 27,  [ENOSPC] = 28,     [EROFS] = 30,       [EMLINK] = 31,
        [ENAMETOOLONG] = 63, [ENOTEMPTY] = 66, [ESTALE] = 70, [ENOTSUP] = 10004, [EMSGSIZE] = 10005,
    };
    return ((size_t)code < ARRAY_SIZE(statuses) ? statuses[code] : 0) ?: EIO;
}

static void run(const struct entry *entry, struct xdr *credential, struct xdr *in, struct buf *out)
{
    size_t start = out->size;
    xdr_put_words(out, SUCCESS, 0);
    cleanup_node struct node node = NODE_NONE;
    int r = caller_become(credential);
    if (r >= 0)
        r = node_get(in, &node);
    if (r >= 0)
        r = entry->run(&node, in, out);
    if (r >= 0)
        return;

    out->size = start;
    if (in->failed) {
        xdr_put32(out, GARBAGE_ARGUMENTS);
        return;
    }
    xdr_put_words(out, SUCCESS, status_of(-r));
    for (size_t i = 0; i < entry->zeroes; i++)
        xdr_put32(out, 0);
}

static const struct buf *run_once(uint32_t id, uint32_t number, struct xdr *credential, struct xdr *in)
{
    static size_t turn;
    for (const struct kept *old = kept; old < kept + REPLIES_KEPT; old++)
        if (old->id == id && old->number == number)
            return &old->result;
    struct kept *new = &kept[turn++ % REPLIES_KEPT];
    new->id = id;
    new->number = number;
    buf_clear(&new->result);
    run(&procedures[number], credential, in, &new->result);
    return &new->result;
}

int rpc_answer(struct xdr call, struct buf *reply)
{
    uint32_t id = xdr_get32(&call), kind = xdr_get32(&call), rpc_version = xdr_get32(&call);
    uint32_t program = xdr_get32(&call), version = xdr_get32(&call), number = xdr_get32(&call);
    uint32_t flavour = xdr_get32(&call);
    struct xdr body = xdr_get_bytes(&call, AUTH_SIZE_MAX), *credential = flavour == AUTH_SYS ? &body : NULL;
    xdr_get32(&call); /* The verifier, in which neither flavour has anything. */
    xdr_get_bytes(&call, AUTH_SIZE_MAX);
    if (call.failed || kind != MESSAGE_CALL || rpc_version != RPC_VERSION)
        return -EPROTO;

    xdr_put_words(reply, id, MESSAGE_REPLY, MESSAGE_ACCEPTED, AUTH_NONE, 0);
    if ((program != NFS_PROGRAM && program != MOUNT_PROGRAM) || version != PROGRAM_VERSION) {
        xdr_put32(reply, PROGRAM_UNAVAILABLE);
    } else if (number == 0) { /* A ping. */
        xdr_put32(reply, SUCCESS);
    } else if (program == MOUNT_PROGRAM && number == MOUNT_PROCEDURE) {
        xdr_put_words(reply, SUCCESS, 0);
        node_put_handle(reply, node_root());
        xdr_put_words(reply, 1, AUTH_SYS);
    } else if (program == MOUNT_PROGRAM || number >= ARRAY_SIZE(procedures)) {
        xdr_put32(reply, PROCEDURE_UNAVAILABLE);
    } else if (procedures[number].once) {
        const struct buf *result = run_once(id, number, credential, &call);
        buf_append(reply, buf_data(result), result->size);
    } else {
        run(&procedures[number], credential, &call, reply);
    }
    return 0;
}
