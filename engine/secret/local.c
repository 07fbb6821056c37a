/* The sources on this host: files, and the server's environment. */
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "common/file.h"
#include "engine/secret/backend.h"

#define READ_FLAGS (O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) /* A FIFO would make open() wait. */

/* Links are followed, since Kubernetes mounts secrets as links; but not out of the directory that was granted. */
static int open_granted(const struct source *source)
{
    const char *path = source->place;
    if (!path[source->granted])
        return open(path, READ_FLAGS);
    const char *slash = memrchr(path, '/', source->granted + 1);
    cleanup_free char *directory = xstrndup(path, (size_t)(slash - path) + 1);
    cleanup_close int root = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct open_how how = {.flags = READ_FLAGS, .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    return root < 0 ? -1 : (int)syscall(SYS_openat2, root, slash + 1, &how, sizeof(how));
}

static int read_file(void *state, const struct source *source, int64_t deadline, char **ret, struct error *err)
{
    struct stat st;
    cleanup_close int fd = open_granted(source);
    if (fd < 0 && errno == EXDEV)
        return error_say(err, EXDEV, "a link leads out of what secrets.allow_sources allows");
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(err, errno, "open");
    if (!S_ISREG(st.st_mode) || st.st_size > SECRET_VALUE_MAX + 2)
        return error_say(err, EINVAL, "not a regular file of at most 64 KiB");

    cleanup_wiped_buf struct buf content = {0};
    char *text = buf_reserve(&content, (size_t)st.st_size + 1);
    ssize_t size = TEMP_FAILURE_RETRY(read(fd, text, (size_t)st.st_size + 1));
    if (size < 0)
        return error_set(err, errno, "read");
    if (size != st.st_size)
        return error_say(err, EAGAIN, "the file changed while it was read");
    if (memchr(text, '\0', (size_t)size))
        return error_say(err, EINVAL, "the file holds a NUL");
    if (size > 0 && text[size - 1] == '\n')
        size -= size > 1 && text[size - 2] == '\r' ? 2 : 1;
    *ret = xstrndup(text, (size_t)size);
    return 0;
}

static int read_variable(void *state, const struct source *source, int64_t deadline, char **ret, struct error *err)
{
    *ret = xstrdup(getenv(source->place));
    return *ret ? 0 : error_say(err, ENOENT, "the server's environment has no such variable");
}

const struct secret_backend file_backend = {.read = read_file};
const struct secret_backend env_backend = {.read = read_variable};
