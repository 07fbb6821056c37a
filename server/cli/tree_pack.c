#include <archive_entry.h>
#include <fcntl.h>
#include <fts.h>

#include "server/cli/output.h"
#include "server/cli/tree.h"

DEFINE_CLEANUP(FTS *, fts_close)
DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

void tree_leave_out(struct progress *progress, const char *path, const char *why)
{
    cleanup_free char *message = xasprintf("left out %.500s: %s", path, why);
    progress_clear(progress);
    output_complaint(LEVEL_WARN, message);
}

static FTS *walk_begin(const char *path)
{
    return fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
}

/* Returns 1 with each thing in turn, and a directory before what is in it. */
static int walk_next(FTS *walk, const char *path, FTSENT **ret, struct error *err)
{
    FTSENT *item = NULL;
    while (walk && (item = fts_read(walk)) && item->fts_info == FTS_DP)
        ;
    if (!item)
        return errno == 0 ? 0 : error_set(err, errno, "read %s", path);
    if (item->fts_info == FTS_NS || item->fts_info == FTS_DNR || item->fts_info == FTS_ERR)
        return error_set(err, item->fts_errno, "read %s", item->fts_path);
    if (item->fts_level == FTS_ROOTLEVEL && item->fts_info != FTS_F && item->fts_info != FTS_D)
        return error_say(err, EINVAL, "%s is neither a file nor a directory", path);
    *ret = item;
    return 1;
}

int tree_measure(const char *path, int64_t *ret, struct error *err)
{
    CLEANUP(fts_close) FTS *walk = walk_begin(path);
    int r;
    *ret = 0;
    for (FTSENT *item; (r = walk_next(walk, path, &item, err)) > 0;)
        *ret += item->fts_info == FTS_F ? item->fts_statp->st_size : 0;
    return r;
}

static int refuse_stream(struct archive *out, struct error *err)
{
    return error_say(err, EPIPE, "%s", archive_error_string(out) ?: "the sandbox takes no more");
}

static int pack_content(const FTSENT *item, int fd, struct archive *out, struct progress *progress, struct error *err)
{
    static char bytes[KIB(64)];
    for (int64_t left = item->fts_statp->st_size; left > 0;) {
        ssize_t size = read(fd, bytes, (size_t)MIN(left, (int64_t)sizeof(bytes)));
        if (size < 0)
            return error_set(err, errno, "read %s", item->fts_path);
        if (size == 0)
            return error_say(err, EIO, "%s shrank while it was read", item->fts_path);
        if (archive_write_data(out, bytes, (size_t)size) < 0)
            return refuse_stream(out, err);
        progress_add(progress, size);
        left -= size;
    }
    return 0;
}

static int pack_item(const FTSENT *item, const char *name, struct archive *out, struct progress *progress,
                     struct error *err)
{
    const struct stat *status = item->fts_statp;
    CLEANUP(archive_entry_free) struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, name);
    archive_entry_set_mode(entry, status->st_mode & (S_IFMT | ACCESSPERMS));
    archive_entry_set_mtime(entry, status->st_mtime, 0);
    archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);

    cleanup_close int fd = -1;
    if (S_ISREG(status->st_mode)) {
        fd = open(item->fts_path, O_RDONLY | O_CLOEXEC | (item->fts_level == FTS_ROOTLEVEL ? 0 : O_NOFOLLOW));
        if (fd < 0)
            return error_set(err, errno, "open %s", item->fts_path);
    } else if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX + 1] = "";
        if (readlink(item->fts_path, target, PATH_MAX) < 0)
            return error_set(err, errno, "read %s", item->fts_path);
        archive_entry_copy_symlink(entry, target);
    } else if (!S_ISDIR(status->st_mode)) {
        tree_leave_out(progress, item->fts_path, "it is no file, directory or link");
        return 0;
    }
    if (archive_write_header(out, entry) < ARCHIVE_WARN)
        return refuse_stream(out, err);
    return fd < 0 ? 0 : pack_content(item, fd, out, progress, err);
}

int tree_pack(const char *path, const char *name, struct archive *out, struct progress *progress, struct error *err)
{
    CLEANUP(fts_close) FTS *walk = walk_begin(path);
    int r;
    for (FTSENT *item; (r = walk_next(walk, path, &item, err)) > 0;) {
        const char *below = item->fts_path + strlen(path);
        cleanup_free char *whole = xasprintf("%s%s%s", name, isempty(below) || below[0] == '/' ? "" : "/", below);
        if (!streq(whole, ".") && (r = pack_item(item, whole, out, progress, err)) < 0)
            return r;
    }
    return r < 0 || archive_write_close(out) == ARCHIVE_OK ? r : refuse_stream(out, err);
}
