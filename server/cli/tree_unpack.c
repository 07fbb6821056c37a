/* Every path is walked a name at a time from a descriptor, and everything but a directory is made under a temporary
 * name and renamed. So nothing that is already there, from this stream or an earlier one, is ever written through. */
#include <archive_entry.h>

#include "common/encoding.h"
#include "common/file.h"
#include "server/cli/tree.h"

#define DIRECTORY_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

struct unpacking {
    struct archive *in;
    struct archive_entry *entry;
    int root;
    struct progress *progress;
};

/* Where an entry goes. */
struct place {
    int dir;
    char name[NAME_MAX + 1];
    int depth; /* Of `dir`, below the root. */
};

static void place_done(struct place *place)
{
    close_fd(&place->dir);
}

#define cleanup_place __attribute__((cleanup(place_done)))

static int refuse_stream(const struct unpacking *unpacking, struct error *err)
{
    return error_say(err, EPIPE, "the sandbox sent a broken archive: %s",
                     archive_error_string(unpacking->in) ?: "it is empty");
}

static int find_place(int root, const char *path, struct place *place, struct error *err)
{
    *place = (struct place){.dir = openat(root, ".", DIRECTORY_FLAGS)};
    cleanup_free char *names = xstrdup(path ?: "");
    for (char *rest = names, *name; place->dir >= 0 && (name = strsep(&rest, "/"));) {
        if (streq(name, "..") || strlen(name) > NAME_MAX || (name == names && isempty(name)))
            return error_say(err, EPERM, "the sandbox sent a name that leads outside: '%.200s'", path ?: "");
        if (isempty(name) || streq(name, "."))
            continue;
        if (!isempty(place->name)) {
            cleanup_close int above = place->dir;
            place->dir = openat(above, place->name, DIRECTORY_FLAGS);
            place->depth++;
        }
        TEXT_COPY(place->name, name);
    }
    return place->dir < 0 ? error_set(err, errno, "reach %.200s", path) : 0;
}

/* It may climb only at its start, through real directories. After another link, ".." could be anywhere. */
static bool stays_inside(const char *target, int depth)
{
    cleanup_free char *names = xstrdup(target);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));) {
        if (streq(name, "..") && depth-- <= 0)
            return false;
        if (!isempty(name) && !streq(name, ".") && !streq(name, ".."))
            depth = 0;
    }
    return !isempty(target) && target[0] != '/';
}

static int make_directory(const struct unpacking *unpacking, int dir, const char *name, struct error *err)
{
    if (mkdirat(dir, name, (archive_entry_perm(unpacking->entry) & ACCESSPERMS) | S_IRWXU) < 0 && errno != EEXIST)
        return error_set(err, errno, "make the directory %s", name);
    int fd = openat(dir, name, DIRECTORY_FLAGS);
    return fd < 0 ? error_set(err, errno, "enter %s", name) : fd;
}

/* Holes are refused: a few bytes of them could fill the disk. */
static int write_content(const struct unpacking *unpacking, int fd, struct error *err)
{
    for (int64_t written = 0;;) {
        const void *bytes;
        size_t size;
        la_int64_t offset;
        int code = archive_read_data_block(unpacking->in, &bytes, &size, &offset);
        if (code != ARCHIVE_OK && code != ARCHIVE_EOF)
            return refuse_stream(unpacking, err);
        if (code == ARCHIVE_EOF ? written != archive_entry_size(unpacking->entry) : offset != written)
            return error_say(err, EINVAL, "the sandbox sent it with holes");
        if (code == ARCHIVE_EOF)
            return 0;
        int r = write_all(fd, bytes, size);
        if (r < 0)
            return error_set(err, r, "write it");
        written += (int64_t)size;
        progress_add(unpacking->progress, (int64_t)size);
    }
}

static int make_file(const struct unpacking *unpacking, int dir, const char *name, struct error *err)
{
    cleanup_close int fd =
        openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, archive_entry_perm(unpacking->entry) & ACCESSPERMS);
    int r = fd < 0 ? error_set(err, errno, "create it") : write_content(unpacking, fd, err);
    if (r < 0)
        return r;
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = archive_entry_mtime(unpacking->entry)}});
    return close(take_fd(&fd)) < 0 ? error_set(err, errno, "write it") : 0;
}

/* Only to a file: a symbolic link would mean something else at another depth. */
static int make_hard_link(const struct unpacking *unpacking, int dir, const char *name, struct error *err)
{
    cleanup_place struct place first = {.dir = -1};
    struct stat status;
    int r = find_place(unpacking->root, archive_entry_hardlink(unpacking->entry), &first, err);
    if (r < 0)
        return r;
    if (fstatat(first.dir, first.name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return error_say(err, EINVAL, "it is a hard link to something other than a file");
    return linkat(first.dir, first.name, dir, name, 0) < 0 ? error_set(err, errno, "link it") : 0;
}

static int make_symlink(const struct unpacking *unpacking, int dir, const char *name, struct error *err)
{
    return symlinkat(archive_entry_symlink(unpacking->entry), dir, name) < 0 ? error_set(err, errno, "link it") : 0;
}

static int replace(const struct unpacking *unpacking, int dir, const char *name,
                   int (*make)(const struct unpacking *, int dir, const char *name, struct error *), struct error *err)
{
    cleanup_free char *temporary = xasprintf(".alcove-%s", hex_random((char[17]){0}, 17));
    int r = make(unpacking, dir, temporary, err);
    if (r >= 0 && renameat(dir, temporary, dir, name) < 0)
        r = error_set(err, errno, "replace it");
    if (r < 0 || make == make_hard_link) /* A rename onto the same file leaves both names. */
        unlinkat(dir, temporary, 0);
    return r < 0 ? error_wrap(err, r, "%s", name) : 0;
}

static int unpack_entry(const struct unpacking *unpacking, struct error *err)
{
    const char *path = archive_entry_pathname(unpacking->entry);
    mode_t type = archive_entry_filetype(unpacking->entry);
    cleanup_place struct place place = {.dir = -1};
    int r = find_place(unpacking->root, path, &place, err);
    if (r < 0 || isempty(place.name))
        return r;
    if (archive_entry_hardlink(unpacking->entry))
        return replace(unpacking, place.dir, place.name, make_hard_link, err);
    if (type == AE_IFREG)
        return replace(unpacking, place.dir, place.name, make_file, err);
    if (type == AE_IFLNK && stays_inside(archive_entry_symlink(unpacking->entry), place.depth))
        return replace(unpacking, place.dir, place.name, make_symlink, err);
    if (type == AE_IFDIR) {
        cleanup_close int made = make_directory(unpacking, place.dir, place.name, err);
        return MIN(made, 0);
    }
    tree_leave_out(unpacking->progress, path,
                   type == AE_IFLNK ? "it is a link that may lead outside" : "it is no file, directory or link");
    return 0;
}

/* Returns 0 at the end. */
static int next_entry(struct unpacking *unpacking, struct error *err)
{
    int code = archive_read_next_header(unpacking->in, &unpacking->entry);
    return code == ARCHIVE_EOF ? 0 : code == ARCHIVE_OK || code == ARCHIVE_WARN ? 1 : refuse_stream(unpacking, err);
}

int tree_unpack(struct archive *in, int dir, const char *name, struct progress *progress, struct error *err)
{
    struct unpacking unpacking = {.in = in, .root = -1, .progress = progress};
    if (next_entry(&unpacking, err) <= 0)
        return refuse_stream(&unpacking, err);
    if (archive_entry_filetype(unpacking.entry) == AE_IFREG) {
        progress->total = archive_entry_size(unpacking.entry);
        return replace(&unpacking, dir, name, make_file, err);
    }
    if (archive_entry_filetype(unpacking.entry) != AE_IFDIR)
        return error_say(err, EINVAL, "the sandbox sent neither a file nor a directory");

    cleanup_close int root = unpacking.root = make_directory(&unpacking, dir, name, err);
    int r = root;
    while (r >= 0 && (r = next_entry(&unpacking, err)) > 0)
        r = unpack_entry(&unpacking, err);
    return r;
}
