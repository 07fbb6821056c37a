#include "common/file.h"

#include <libgen.h>
#include <linux/fs.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

#define SMALL_FILE_MAX MIB(16)
#define TREE_DEPTH_MAX 900 /* Each level holds a descriptor. */

int write_all(int fd, const void *data, size_t size)
{
    for (const char *next = data; size > 0;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, next, size));
        if (written < 0)
            return -errno;
        next += written;
        size -= (size_t)written;
    }
    return 0;
}

int file_read(int dir, const char *path, char **ret, struct error *err)
{
    cleanup_close int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);

    cleanup_buf struct buf content = {0};
    for (;;) {
        ssize_t size = TEMP_FAILURE_RETRY(read(fd, buf_reserve(&content, 4096), 4096));
        if (size < 0 || content.size > SMALL_FILE_MAX)
            return error_set(err, size < 0 ? errno : EFBIG, "read %s", path);
        if (size == 0)
            break;
        content.size += (size_t)size;
    }
    if (content.size > 0 && buf_data(&content)[content.size - 1] == '\n')
        content.size--;
    *ret = buf_take_string(&content);
    return 0;
}

int file_read_number(int dir, const char *path, const char *key, int64_t *ret)
{
    cleanup_free char *content = NULL;
    int r = file_read(dir, path, &content, NULL);
    if (r < 0)
        return r;
    for (char *rest = content, *line; (line = strsep(&rest, "\n"));) {
        const char *value = startswith(line, key);
        if (!value)
            continue;
        char *end;
        int64_t number = strtoll(value, &end, 10);
        if (end == value)
            return -EINVAL;
        *ret = number;
        return 0;
    }
    return -ENODATA;
}

int file_set(int dir, const char *path, struct error *err, const char *format, ...)
{
    char value[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof(value), format, arguments);
    va_end(arguments);

    cleanup_close int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    if (write(fd, value, strlen(value)) < 0)
        return error_set(err, errno, "write '%s' to %s", value, path);
    return 0;
}

static int create(int dir, const char *path, mode_t mode, const void *data, size_t size, struct error *err)
{
    cleanup_close int fd = openat(dir, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, mode);
    int r = fd < 0 ? -errno : write_all(fd, data, size);
    return r < 0 ? error_set(err, r, "write %s", path) : 0;
}

int file_write(int dir, const char *path, mode_t mode, const char *text, struct error *err)
{
    return create(dir, path, mode, text, strlen(text), err);
}

int file_sync(const char *path, struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? error_set(err, errno, "sync %s", path) : 0;
}

int file_commit(const char *temporary, const char *path, struct error *err)
{
    int r = file_sync(temporary, err);
    if (r < 0)
        return r;
    if (rename(temporary, path) < 0)
        return error_set(err, errno, "rename %s", temporary);
    cleanup_free char *copy = xstrdup(path);
    return file_sync(dirname(copy), err);
}

int file_replace(const char *path, mode_t mode, const void *data, size_t size, struct error *err)
{
    cleanup_free char *temporary = xasprintf("%s.new", path);
    unlink(temporary); /* A leftover would keep its old mode. */
    int r = create(AT_FDCWD, temporary, mode, data, size, err);
    if (r >= 0)
        r = file_commit(temporary, path, err);
    if (r < 0)
        unlink(temporary);
    return r;
}

int file_reflink(const char *source, const char *path, struct error *err)
{
    cleanup_close int from = open(source, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return error_set(err, errno, "open %s", source);
    cleanup_close int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0)
        return error_set(err, errno, "create %s", path);
    if (ioctl(to, FICLONE, from) < 0) {
        int r = error_set(err, errno, "reflink %s", source);
        unlink(path);
        return r;
    }
    return 0;
}

int file_copy(const char *source, const char *path, struct error *err)
{
    if (file_reflink(source, path, NULL) >= 0)
        return 0;
    cleanup_close int from = open(source, O_RDONLY | O_CLOEXEC);
    cleanup_close int to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    off_t size = to < 0 ? -1 : lseek(from, 0, SEEK_END);
    if (size < 0 || ftruncate(to, size) < 0)
        return error_set(err, errno, "copy %s", source);
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        while (at < end && lseek(to, at, SEEK_SET) >= 0 && sendfile(to, from, &at, (size_t)(end - at)) > 0)
            continue;
        if (at != end)
            break;
    }
    return errno == ENXIO ? 0 : error_set(err, errno, "copy %s", source);
}

int dir_make(const char *path, mode_t mode, uid_t uid, gid_t gid, struct error *err)
{
    struct stat st;
    if (stat(path, &st) == 0)
        return S_ISDIR(st.st_mode) ? 0 : error_set(err, ENOTDIR, "%s", path);
    if (errno != ENOENT || isempty(path))
        return error_set(err, errno, "%s", path);

    cleanup_free char *copy = xstrdup(path);
    int r = dir_make(dirname(copy), mode, uid, gid, err);
    if (r < 0)
        return r;
    if (mkdir(path, mode) < 0)
        return errno == EEXIST ? 0 : error_set(err, errno, "make directory %s", path);
    if (uid != (uid_t)-1 && lchown(path, uid, gid) < 0)
        return error_set(err, errno, "change the owner of %s", path);
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

int dir_list(int dir, const char *path, char ***ret, struct error *err)
{
    cleanup_close int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    cleanup_dir DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream)
        return error_set(err, errno, "open directory %s", path);
    take_fd(&fd);

    size_t count = 0, capacity = 16;
    char **names = xzalloc(capacity * sizeof(char *));
    for (struct dirent *entry; (entry = readdir(stream));) {
        if (streq(entry->d_name, ".") || streq(entry->d_name, ".."))
            continue;
        if (count + 1 == capacity) {
            capacity *= 2;
            names = xrealloc(names, capacity * sizeof(char *));
        }
        names[count++] = xstrdup(entry->d_name);
    }
    names[count] = NULL;
    qsort(names, count, sizeof(char *), compare_names);
    *ret = names;
    return 0;
}

static int remove_at(int parent, const char *name, int depth)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    /* On a mount this fails with EBUSY, before anything inside is touched. */
    if (unlinkat(parent, name, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != ENOTEMPTY)
        return -errno;
    if (depth == TREE_DEPTH_MAX)
        return -ENAMETOOLONG;

    cleanup_close int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    cleanup_strv char **names = NULL;
    int r = fd < 0 ? -errno : dir_list(fd, ".", &names, NULL);
    for (size_t i = 0; r >= 0 && names && names[i]; i++)
        r = remove_at(fd, names[i], depth + 1);
    if (r < 0)
        return r;
    return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

int tree_remove(const char *path, struct error *err)
{
    int r = remove_at(AT_FDCWD, path, 0);
    return r < 0 ? error_set(err, r, "remove %s", path) : 0;
}
