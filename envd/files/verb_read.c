/* The verbs that change nothing: stat, list and read. */
#include "common/file.h"
#include "envd/files/entry.h"
#include "envd/files/verb.h"

static int refuse_irregular(const char *path, mode_t mode, struct error *err)
{
    return error_say(err, EINVAL, "%s is %s", path, S_ISDIR(mode) ? "a directory" : "not a regular file");
}

int open_regular(const char *path, int flags, struct error *err)
{
    struct stat st;
    bool exists = stat(path, &st) == 0;
    if (exists && !S_ISREG(st.st_mode))
        return refuse_irregular(path, st.st_mode, err);
    /* Under fs.protected_regular, O_CREAT fails on another user's file in a sticky directory. */
    cleanup_close int fd = open(path, (exists ? flags & ~O_CREAT : flags) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0644);
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(err, errno, "open %s", path);
    return S_ISREG(st.st_mode) ? take_fd(&fd) : refuse_irregular(path, st.st_mode, err);
}

static const char *name_type(mode_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "directory";
    return S_ISLNK(mode) ? "symlink" : "other";
}

static json_t *read_target(const char *path)
{
    cleanup_free char *target = xrealloc(NULL, PATH_MAX);
    ssize_t size = readlink(path, target, PATH_MAX);
    return size < 0 ? NULL : json_text_sized(target, (size_t)size);
}

static json_t *describe(const char *path, const struct stat *st)
{
    int64_t seconds = MIN(MAX(st->st_mtim.tv_sec, 0), INT64_MAX / SECONDS(2));
    return json_pack("{s:o, s:s, s:I, s:i, s:I, s:I, s:I, s:I, s:o*}", "path", json_text(path), "type",
                     name_type(st->st_mode), "size", (json_int_t)st->st_size, "mode", (int)(st->st_mode & ALLPERMS),
                     "time", (json_int_t)(SECONDS(seconds) + st->st_mtim.tv_nsec / 1000000), "uid",
                     (json_int_t)st->st_uid, "gid", (json_int_t)st->st_gid, "links", (json_int_t)st->st_nlink, "target",
                     S_ISLNK(st->st_mode) ? read_target(path) : NULL);
}

/* Nothing lies below a file, so such a path is simply missing. */
static int find_path(const struct verb_call *call, char **ret, struct stat *ret_st, struct error *err)
{
    int r = verb_path(call, call->request, "path", ret, err);
    if (r >= 0 && lstat(*ret, ret_st) < 0)
        return error_set(err, errno == ENOTDIR ? ENOENT : errno, "%s", *ret);
    return r;
}

int verb_stat(struct verb_call *call, struct error *err)
{
    struct stat st;
    cleanup_free char *path = NULL;
    int r = find_path(call, &path, &st, err);
    return r < 0 ? r : verb_reply_line(call, describe(path, &st), err);
}

static int list(struct verb_call *call, const char *directory, int64_t depth, size_t *count, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++) {
        struct stat st;
        cleanup_free char *path = entry_join(directory, names[i]);
        if (lstat(path, &st) < 0)
            continue; /* Removed since we read the directory. */
        if (++*count > ENVD_FILES_ENTRIES_MAX)
            return error_say(err, E2BIG, "the listing has more than %d entries", ENVD_FILES_ENTRIES_MAX);
        r = verb_reply_line(call, describe(path, &st), err);
        /* A subdirectory that is closed to the user looks empty. */
        if (r >= 0 && depth > 1 && S_ISDIR(st.st_mode) && list(call, path, depth - 1, count, err) == -E2BIG)
            return -E2BIG;
    }
    return r;
}

int verb_list(struct verb_call *call, struct error *err)
{
    struct stat st;
    cleanup_free char *path = NULL;
    int r = find_path(call, &path, &st, err);
    return r < 0 ? r : list(call, path, json_integer_value(json_object_get(call->request, "depth")), &(size_t){0}, err);
}

int verb_read(struct verb_call *call, struct error *err)
{
    struct stat st;
    cleanup_free char *path = NULL;
    int r = find_path(call, &path, &st, err);
    cleanup_close int fd = r < 0 ? r : open_regular(path, O_RDONLY, err);
    if (fd < 0)
        return fd;

    int64_t offset = json_integer_value(json_object_get(call->request, "offset"));
    int64_t left = MIN(json_integer_value(json_object_get(call->request, "length")), INT64_MAX - offset);
    /* The size is not to be trusted (/proc, /sys): only a read finds the end. */
    for (ssize_t size = 1; left > 0 && size > 0; offset += size, left -= size) {
        size_t room = MIN((size_t)left, TRANSFER_CHUNK);
        size = pread(fd, buf_reserve(&call->reply, room), room, offset);
        if (size < 0)
            return error_set(err, errno == EAGAIN ? EINVAL : errno, "read %s", path);
        call->reply.size += (size_t)size;
    }
    return 0;
}
