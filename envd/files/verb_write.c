/* The verbs that change files. Each runs with the user's rights, so what it makes is the user's from the start. */
#include <libgen.h>

#include "common/encoding.h"
#include "common/file.h"
#include "envd/files/verb.h"
#include "envd/files/watcher.h"

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* Readers see the old content or the new. `old` is the file that is there, or NULL. */
static int replace(const char *path, const struct stat *old, const struct buf *content)
{
    cleanup_free char *copy = xstrdup(path);
    cleanup_free char *temporary =
        xasprintf("%s%s", old ? TEMPORARY_OVER : TEMPORARY_NEW, hex_random((char[17]){0}, 17));
    cleanup_close int directory = open(dirname(copy), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return -errno;
    cleanup_close int fd = openat(directory, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? 0600 : 0644);
    if (fd < 0)
        return -errno;

    int r = write_all(fd, buf_data(content), content->size);
    if (r >= 0 && old && (fchown(fd, (uid_t)-1, old->st_gid) < 0 || fchmod(fd, old->st_mode & ACCESSPERMS) < 0))
        r = -errno;
    /* Closed first, since a program that is open for writing cannot be run. */
    if (r >= 0 && (close(take_fd(&fd)) < 0 || renameat(directory, temporary, directory, strrchr(path, '/') + 1) < 0))
        r = -errno;
    if (r < 0)
        unlinkat(directory, temporary, 0);
    return r;
}

/* Takes back the part of an append that fitted, unless another has written behind it. */
static void undo_append(int fd, off_t old_size)
{
    struct stat st;
    if (fstat(fd, &st) == 0 && st.st_size > old_size && st.st_size == lseek(fd, 0, SEEK_CUR))
        (void)!ftruncate(fd, old_size);
}

static int write_in_place(const char *path, bool append, const struct buf *content, struct error *err)
{
    cleanup_close int fd = open_regular(path, O_WRONLY | O_CREAT | (append ? O_APPEND : O_TRUNC), err);
    if (fd < 0)
        return fd;
    /* One call, so that appends do not mingle. If it falls short, the next says why. */
    ssize_t first = write(fd, buf_data(content), content->size);
    if (first < 0)
        return error_set(err, errno, "write %s", path);
    off_t start = lseek(fd, 0, SEEK_CUR) - first;
    int r = write_all(fd, buf_data(content) + first, content->size - (size_t)first);
    if (r < 0 && append)
        undo_append(fd, start);
    if (r >= 0 && fsync(fd) < 0 && errno != EINVAL) /* The kernel's own files have nothing to sync. */
        r = -errno;
    return r < 0 ? error_set(err, r, "write %s", path) : 0;
}

/* Whether a new file in its place would differ in nothing but its content. */
static bool is_replaceable(const struct stat *st, const struct user *user)
{
    return S_ISREG(st->st_mode) && st->st_nlink == 1 && st->st_uid == user->uid && (st->st_mode & S_IWUSR);
}

static int write_entry(const struct verb_call *call, const json_t *entry, struct error *err)
{
    const json_t *encoded = json_object_get(entry, "data_base64");
    cleanup_buf struct buf content = {0};
    if (base64_decode(&content, json_string_value(encoded), json_string_length(encoded)) < 0)
        return error_say(err, EINVAL, "the data is not base64");
    cleanup_free char *path = NULL;
    int r = verb_path(call, entry, "path", &path, err);
    if (r >= 0 && is_set(call->request, "parents"))
        r = user_make_parents(&call->user, path, err);
    if (r < 0)
        return r;

    struct stat st;
    bool append = is_set(entry, "append"), exists = lstat(path, &st) == 0;
    if (!append && (!exists || is_replaceable(&st, &call->user))) {
        r = replace(path, exists ? &st : NULL, &content);
        if (r >= 0)
            return 0;
        /* A file may be open to the user though its directory is not, or be a mount. But a full disk must not cost
         * the old content. */
        if (!exists || r == -ENOSPC || r == -EDQUOT)
            return error_set(err, r, "write %s", path);
    }
    return write_in_place(path, append, &content, err);
}

int verb_write(struct verb_call *call, struct error *err)
{
    return write_entry(call, call->request, err);
}

int verb_write_batch(struct verb_call *call, struct error *err)
{
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(call->request, "entries"), i, entry) {
        int r = write_entry(call, entry, err);
        if (r < 0)
            return error_wrap(err, r, "entry %zu", i);
    }
    return 0;
}

int verb_mkdir(struct verb_call *call, struct error *err)
{
    cleanup_free char *path = NULL;
    int r = verb_path(call, call->request, "path", &path, err);
    if (r >= 0 && is_set(call->request, "parents"))
        r = user_make_parents(&call->user, path, err);
    if (r < 0 || mkdir(path, 0755) == 0)
        return r;
    r = -errno;
    struct stat st;
    return stat(path, &st) == 0 && S_ISDIR(st.st_mode) ? 0 : error_set(err, r, "make directory %s", path);
}

int verb_remove(struct verb_call *call, struct error *err)
{
    cleanup_free char *path = NULL;
    int r = verb_path(call, call->request, "path", &path, err);
    if (r < 0)
        return r;
    if (is_set(call->request, "recursive"))
        r = tree_remove(path, err);
    else if (remove(path) < 0)
        r = error_set(err, errno, "remove %s", path);
    return r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

int verb_rename(struct verb_call *call, struct error *err)
{
    cleanup_free char *from = NULL, *to = NULL;
    int r = verb_path(call, call->request, "old_path", &from, err);
    if (r >= 0)
        r = verb_path(call, call->request, "new_path", &to, err);
    if (r < 0)
        return r;
    struct stat st;
    if (lstat(from, &st) < 0)
        return error_set(err, errno == ENOTDIR ? ENOENT : errno, "%s", from);
    if (rename(from, to) == 0)
        return 0;
    if (errno == EISDIR || errno == ENOTDIR)
        return error_say(err, EEXIST, "rename %s to %s: %s", from, to, strerrordesc_np(errno));
    return error_set(err, errno, "rename %s to %s", from, to);
}
