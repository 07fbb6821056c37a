/* The back end that keeps each object as a file. A file is written under its final name: until it is finished no
 * receipt names it, so one that a crash cuts short is garbage like any other. */
#include <inttypes.h>
#include <libgen.h>

#include "common/file.h"
#include "engine/archive/backend.h"

struct directory {
    struct backend backend;
    char *path;
    atomic_bool anchored; /* Every directory on the way to our files has been synced. */
};

struct file_upload {
    struct upload upload;
    char *path;
    int fd; /* Open until it is finished. */
};

static char *path_of(struct backend *backend, const char *name)
{
    return xasprintf("%s/%s", ((struct directory *)backend)->path, name);
}

static int directory_begin(struct backend *backend, const char *name, int64_t size_max, struct upload **ret,
                           struct error *err)
{
    cleanup_free char *path = path_of(backend, name), *copy = xstrdup(path);
    const char *folder = dirname(copy);
    if (access(folder, F_OK) < 0)
        ((struct directory *)backend)->anchored = false;
    int r = dir_make(folder, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set(err, errno, "create %s", path);

    struct file_upload *file = xzalloc(sizeof(*file));
    *file = (struct file_upload){{backend}, TAKE(path), fd};
    *ret = &file->upload;
    return 0;
}

static int directory_append(struct upload *upload, const void *data, size_t size, struct error *err)
{
    struct file_upload *file = (struct file_upload *)upload;
    int r = write_all(file->fd, data, size);
    if (r < 0)
        return error_set(err, r, "write %s", file->path);
    /* Writing back as we go keeps the final sync, which cannot be cancelled, short. */
    sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return 0;
}

/* Syncs the directory that holds `path`, and with `all` those above it on the same filesystem. */
static int sync_parents(const char *path, bool all, struct error *err)
{
    cleanup_free char *real = realpath(path, NULL);
    struct stat file, st;
    if (!real || stat(real, &file) < 0)
        return error_set(err, errno, "%s", path);
    char *parent = real;
    do {
        parent = dirname(parent);
        cleanup_close int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &st) < 0)
            return error_set(err, errno, "open %s", parent);
        if (fsync(fd) < 0 && st.st_dev == file.st_dev)
            return error_set(err, errno, "sync %s", parent);
    } while (all && st.st_dev == file.st_dev && !streq(parent, "/"));
    return 0;
}

static int directory_finish(struct upload *upload, struct error *err)
{
    struct file_upload *file = (struct file_upload *)upload;
    struct directory *directory = (struct directory *)upload->backend;
    if (fsync(file->fd) < 0)
        return error_set(err, errno, "sync %s", file->path);
    int r = sync_parents(file->path, !directory->anchored, err);
    if (r < 0)
        return r;
    directory->anchored = true;
    close_fd(&file->fd);
    return 0;
}

static void directory_end(struct upload *upload)
{
    struct file_upload *file = (struct file_upload *)upload;
    if (file->fd >= 0)
        unlink(file->path);
    close_fd(&file->fd);
    free(file->path);
    free(file);
}

static int directory_probe(struct backend *backend, const char *name, struct error *err)
{
    struct upload *upload = NULL;
    int r = directory_begin(backend, name, 1, &upload, err);
    if (r < 0)
        return r;
    r = directory_append(upload, "\n", 1, err);
    directory_end(upload);
    return r;
}

static int directory_status(struct backend *backend, const char *name, struct object_status *ret, struct error *err)
{
    cleanup_free char *path = path_of(backend, name);
    struct stat st;
    if (stat(path, &st) < 0)
        return error_set(err, errno, "%s", path);
    ret->size = st.st_size;
    snprintf(ret->stamp, sizeof(ret->stamp), "%" PRId64 ".%09ld", (int64_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);
    return 0;
}

static int directory_read(struct backend *backend, const char *name, int64_t offset, size_t size, struct buf *out,
                          struct error *err)
{
    cleanup_free char *path = path_of(backend, name);
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    buf_clear(out);
    while (out->size < size) {
        size_t left = size - out->size;
        ssize_t got = TEMP_FAILURE_RETRY(pread(fd, buf_reserve(out, left), left, offset + (int64_t)out->size));
        if (got < 0)
            return error_set(err, errno, "read %s", path);
        if (got == 0)
            break;
        out->size += (size_t)got;
    }
    return 0;
}

static int directory_list(struct backend *backend, const char *folder, char ***ret, struct error *err)
{
    cleanup_free char *path = path_of(backend, folder);
    *ret = NULL;
    return access(path, F_OK) < 0 && errno == ENOENT ? 0 : dir_list(AT_FDCWD, path, ret, err);
}

static int directory_remove(struct backend *backend, const char *name, struct error *err)
{
    cleanup_free char *path = path_of(backend, name);
    return unlink(path) < 0 && errno != ENOENT ? error_set(err, errno, "remove %s", path) : 0;
}

static void directory_close(struct backend *backend)
{
    free(((struct directory *)backend)->path);
    free(backend);
}

static const struct backend_type directory_type = {
    .close = directory_close,
    .probe = directory_probe,
    .begin = directory_begin,
    .append = directory_append,
    .finish = directory_finish,
    .end = directory_end,
    .status = directory_status,
    .read = directory_read,
    .list = directory_list,
    .remove = directory_remove,
};

int backend_open_directory(const struct archive_options *options, struct backend **ret, struct error *err)
{
    if (isempty(options->directory))
        return error_say(err, EINVAL, "object storage needs a directory or a bucket");
    struct directory *directory = xzalloc(sizeof(*directory));
    directory->backend.type = &directory_type;
    directory->path = xstrdup(options->directory);
    *ret = &directory->backend;
    return 0;
}
