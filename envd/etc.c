#include "envd/etc.h"

#include <libgen.h>

#include "common/file.h"

#define CONTENT_MAX MIB(4)

int etc_read(const char *path, struct buf *out)
{
    /* Without O_NONBLOCK, a FIFO would hold the start up for ever. */
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0)
        return -errno;
    if (!S_ISREG(st.st_mode) || st.st_size > CONTENT_MAX)
        return -EINVAL;
    ssize_t size = read(fd, buf_reserve(out, (size_t)st.st_size), (size_t)st.st_size);
    if (size != st.st_size)
        return size < 0 ? -errno : -EIO;
    out->size += (size_t)size;
    return 0;
}

static int create(const char *path, mode_t mode, const struct buf *content)
{
    cleanup_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return -errno;
    int r = write_all(fd, buf_data(content), content->size);
    if (r < 0)
        unlink(path);
    return r;
}

static int replace(const char *path, mode_t mode, const struct buf *content)
{
    cleanup_free char *temporary = xasprintf("%s.envd", path);
    unlink(temporary);
    int r = create(temporary, mode, content);
    if (r >= 0 && rename(temporary, path) < 0) {
        r = -errno;
        unlink(temporary);
    }
    return r;
}

/* A file of the same size needs no room, so nothing can be lost; and this is much quicker than replacing it. */
static bool overwrite(const char *path, mode_t mode, const struct buf *content)
{
    struct stat st;
    if (lstat(path, &st) < 0 || st.st_mode != (S_IFREG | mode) || st.st_nlink != 1 ||
        (size_t)st.st_size != content->size)
        return false;
    cleanup_close int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);
    return fd >= 0 && write_all(fd, buf_data(content), content->size) >= 0;
}

int etc_write(const char *path, mode_t mode, const struct buf *content)
{
    if (overwrite(path, mode, content))
        return 0;
    int r = create(path, mode, content);
    if (r == -EEXIST)
        return replace(path, mode, content);
    if (r != -ENOENT)
        return r;
    cleanup_free char *copy = xstrdup(path);
    r = dir_make(dirname(copy), 0755, (uid_t)-1, (gid_t)-1, NULL);
    return r < 0 ? r : create(path, mode, content);
}
