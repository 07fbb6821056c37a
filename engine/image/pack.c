#include "engine/image/pack.h"

#include <fts.h>
#include <inttypes.h>
#include <sys/xattr.h>

#include "common/command.h"
#include "common/file.h"
#include "engine/image/room.h"

#define COMPLAINT_SIZE 256
#define BLOCK 4096
#define INODE 256
#define GROUP MIB(128)
#define INODES_PER_GROUP 8192 /* At the least. A VM's disk grows by groups like the image's own. */

DEFINE_CLEANUP(FTS *, fts_close)

static const struct {
    const char *name;
    mode_t mode;
} directories[] = {
    {"dev", 0755}, {"etc", 0755}, {"proc", 0555}, {"root", 0700}, {"run", 0755}, {"sys", 0555}, {"tmp", 01777},
};

static int furnish(const char *tree, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(directories); i++) {
        cleanup_free char *path = xasprintf("%s/%s", tree, directories[i].name);
        if (mkdir(path, 0700) == 0 ? chmod(path, directories[i].mode) < 0 : errno != EEXIST)
            return error_set(err, errno, "make /%s", directories[i].name);
    }
    cleanup_free char *reserved = xasprintf("%s/lost+found", tree);
    return tree_remove(reserved, err);
}

/* By ext4's reckoning, since the host's filesystem may compress. */
static int measure(const char *tree, int64_t *bytes, int64_t *inodes, struct error *err)
{
    CLEANUP(fts_close) FTS *walk = fts_open((char *[]){(char *)tree, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return error_set(err, errno, "measure %s", tree);
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_errno != 0)
            return error_set(err, entry->fts_errno, "measure %s", tree);
        if (entry->fts_info == FTS_DP)
            continue;
        const struct stat *st = entry->fts_statp;
        int64_t own = S_ISDIR(st->st_mode) ? BLOCK : roundup(st->st_size, BLOCK) / (int64_t)MAX(st->st_nlink, 1);
        *bytes += own + 2L * entry->fts_namelen + (llistxattr(entry->fts_path, NULL, 0) > 0 ? BLOCK : 0);
        *inodes += 1;
    }
    return 0;
}

static void keep_line(void *data, const char *line)
{
    text_copy(data, COMPLAINT_SIZE, line);
}

int pack_tree(const char *tree, const char *image, const atomic_bool *cancelled, struct error *err)
{
    int64_t bytes = 0, inodes = 0;
    int r = furnish(tree, err);
    if (r >= 0)
        r = measure(tree, &bytes, &inodes, err);
    if (r < 0)
        return r;

    cleanup_close int fd = open(tree, O_PATH | O_CLOEXEC);
    if (room_check(fd, bytes, err) < 0)
        return -ENOSPC;

    inodes = inodes * 5 / 4;
    bytes = bytes * 17 / 16 + inodes * INODE + MIB(16);
    /* A group has at most one inode for each of its blocks. */
    bytes = MAX(bytes, inodes * BLOCK);
    cleanup_free char *count = xasprintf("%" PRId64, MAX(inodes, howmany(bytes, GROUP) * INODES_PER_GROUP));
    cleanup_free char *size = xasprintf("%" PRId64 "M", howmany(bytes, MIB(1)));
    char complaint[COMPLAINT_SIZE] = "";
    r = command_run_followed((const char *[]){"mkfs.ext4", "-q", "-b", "4096", "-I", "256", "-m", "0", "-N", count,
                                              "-O", "^has_journal", "-d", tree, image, size, NULL},
                             keep_line, complaint, cancelled, err);
    if (r < 0)
        return r == -EIO ? error_advise(err, r, complaint) : r;
    return chmod(image, 0444) < 0 ? error_set(err, errno, "protect %s", image) : 0;
}
