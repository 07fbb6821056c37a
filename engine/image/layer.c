/* libarchive only reads: its own extraction knows neither whiteouts nor a root that absolute links stay in. */
#include "engine/image/layer.h"

#include <archive_entry.h>
#include <sys/xattr.h>

#include "common/file.h"
#include "engine/image/tar.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

struct location {
    char *directory;  /* Empty at the top. */
    const char *name; /* Empty for the root itself. */
    char *memory;
};

static void location_done(struct location *location)
{
    free(location->memory);
}
#define cleanup_location __attribute__((cleanup(location_done)))

static int locate(const char *path, struct location *ret, struct error *err)
{
    cleanup_free char *copy = xstrdup(path);
    cleanup_buf struct buf clean = {0};
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (streq(part, ".."))
            return error_say(err, EINVAL, "a path may not have '..'");
        if (!isempty(part) && !streq(part, "."))
            buf_printf(&clean, "/%s", part);
    }
    buf_puts(&clean, clean.size == 0 ? "/" : "");
    char *text = buf_take_string(&clean), *slash = strrchr(text, '/');
    *slash = '\0';
    *ret = (struct location){.directory = slash == text ? text : text + 1, .name = slash + 1, .memory = text};
    return 0;
}

/* The others would speak to the host's kernel: to its overlay, or to its security modules. */
static bool xattr_kept(const char *name)
{
    return streq(name, "security.capability") || (startswith(name, "user.") && !startswith(name, "user.overlay."));
}

/* In this order, since a change of owner clears the set-uid bit and the capabilities. */
static int set_attributes(int fd, struct archive_entry *entry, struct error *err)
{
    if (fchown(fd, (uid_t)archive_entry_uid(entry), (gid_t)archive_entry_gid(entry)) < 0 ||
        fchmod(fd, archive_entry_perm(entry) & ALLPERMS) < 0)
        return error_set(err, errno, "set its owner and mode");
    const char *name;
    const void *value;
    size_t size;
    for (archive_entry_xattr_reset(entry); archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;)
        if (xattr_kept(name) && fsetxattr(fd, name, value, size, 0) < 0)
            return error_set(err, errno, "set its attribute %.100s", name);
    return 0;
}

static int make_file(struct root *root, const char *name, const struct tar *tar, struct archive_entry *entry,
                     struct error *err)
{
    cleanup_close int fd = openat(root->directory.fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "create it");
    const void *data;
    size_t size;
    int64_t offset, end = 0, total = archive_entry_size(entry), holes = total;
    for (int status; (status = archive_read_data_block(tar->entries, &data, &size, &offset)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK || offset < end || offset > total - (int64_t)size)
            return tar_explain(tar, err);
        int r = offset > end && lseek(fd, offset, SEEK_SET) < 0 ? -errno : write_all(fd, data, size);
        if (r < 0)
            return error_set(err, r, "write it");
        end = offset + (int64_t)size;
        holes -= (int64_t)size;
    }
    int r = root_spend(root, 0, holes, err);
    if (r < 0)
        return r;
    if (end < total && ftruncate(fd, total) < 0)
        return error_set(err, errno, "write it");
    return set_attributes(fd, entry, err);
}

static int make_directory(int parent, const char *name, bool exists, struct archive_entry *entry, struct error *err)
{
    cleanup_close int fd = exists || mkdirat(parent, name, 0700) == 0
                               ? openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                               : -1;
    return fd < 0 ? error_set(err, errno, "create it") : set_attributes(fd, entry, err);
}

static int make_symlink_or_fifo(int parent, const char *name, struct archive_entry *entry, struct error *err)
{
    bool fifo = archive_entry_filetype(entry) == AE_IFIFO;
    if ((fifo ? mkfifoat(parent, name, 0600) : symlinkat(archive_entry_symlink(entry) ?: "", parent, name)) < 0 ||
        fchownat(parent, name, (uid_t)archive_entry_uid(entry), (gid_t)archive_entry_gid(entry), AT_SYMLINK_NOFOLLOW) <
            0 ||
        (fifo && fchmodat(parent, name, archive_entry_perm(entry) & ACCESSPERMS, 0) < 0))
        return error_set(err, errno, "create it");
    return 0;
}

static int make_hard_link(const struct root *root, const char *name, const char *target, struct error *err)
{
    cleanup_location struct location from = {0};
    if (locate(target, &from, err) < 0)
        return -EINVAL;
    cleanup_close int directory = root_resolve(root, from.directory);
    if (directory < 0 || linkat(directory, from.name, root->directory.fd, name, 0) < 0)
        return error_set(err, directory < 0 ? directory : errno, "link it to '%.100s'", target);
    return 0;
}

static int make_entry(struct root *root, const char *name, const struct tar *tar, struct archive_entry *entry,
                      struct error *err)
{
    if ((uint64_t)archive_entry_uid(entry) >= UINT32_MAX || (uint64_t)archive_entry_gid(entry) >= UINT32_MAX)
        return error_say(err, EINVAL, "its owner is out of range");
    const char *target = archive_entry_hardlink(entry);
    mode_t type = archive_entry_filetype(entry);
    int parent = root->directory.fd, r = root_make_room(root, name, !target && type == AE_IFDIR, err);
    if (r < 0)
        return r;
    if (target)
        return make_hard_link(root, name, target, err);

    if (type == AE_IFREG)
        r = make_file(root, name, tar, entry, err);
    else if (type == AE_IFDIR)
        r = make_directory(parent, name, r > 0, entry, err);
    else if (type == AE_IFLNK || type == AE_IFIFO)
        r = make_symlink_or_fifo(parent, name, entry, err);
    else
        return 0; /* A device. Guests get a /dev of their own. */
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (r >= 0 && utimensat(parent, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) < 0)
        return error_set(err, errno, "set its time");
    return r;
}

static int apply_entry(struct root *root, const struct tar *tar, struct archive_entry *entry, struct error *err)
{
    cleanup_location struct location at = {0};
    int r = locate(archive_entry_pathname(entry) ?: "", &at, err);
    if (r < 0 || isempty(at.name))
        return r;
    const char *hidden = startswith(at.name, WHITEOUT);
    if (hidden && (isempty(hidden) || streq(hidden, ".") || streq(hidden, "..")))
        return error_say(err, EINVAL, "it is a whiteout of no file");
    if ((r = root_enter(root, at.directory, err)) < 0)
        return r;
    return hidden ? root_white_out(root, streq(at.name, OPAQUE) ? NULL : hidden, err)
                  : make_entry(root, at.name, tar, entry, err);
}

int layer_apply(struct root *root, int fd, struct error *err)
{
    cleanup_tar struct tar tar;
    int r = tar_open(&tar, root, fd, err);
    if (r < 0)
        return r;
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(tar.entries, &entry)) != ARCHIVE_EOF;) {
        /* A warning is of a name beyond ASCII, which is then passed on as the bytes that it is. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return tar_explain(&tar, err);
        if ((r = root_spend(root, 1, 0, err)) < 0)
            return r;
        if ((r = apply_entry(root, &tar, entry, err)) < 0)
            return error_wrap(err, r, "'%.120s'", archive_entry_pathname(entry) ?: "");
    }
    root_end_layer(root);
    return tar.failure.code ? tar_explain(&tar, err) : 0; /* libarchive can take a failure for the end. */
}
