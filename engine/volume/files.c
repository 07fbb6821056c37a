/* Guests can put anything anywhere in a volume, at any moment. So a path is resolved only by the kernel, with the
 * volume as its root, and all else is done to one name in a directory that is open already, without following a link.
 * No open waits, as it would for a FIFO or a lease. */
#include "engine/volume/files.h"

#include <linux/openat2.h>
#include <sys/syscall.h>

#include "common/encoding.h"
#include "common/file.h"

#define DEFAULT_OWNER 1000 /* A template's "user". */
#define DEFAULT_FILE_MODE 0666
#define DEFAULT_DIR_MODE 0777
#define PIECE_SIZE KIB(256)
#define LIST_MAX MIB(32)
#define REMOVE_DEPTH_MAX 256 /* Each level holds a descriptor. */
#define RESOLVE_ATTEMPTS 100
#define OPEN_DIR (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

char *files_clean_path(const char *path)
{
    char *clean = xzalloc(strlen(path) + 2), *end = clean;
    for (size_t size; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        if (size == 2 && startswith(path, "..")) {
            end = memrchr(clean, '/', (size_t)(end - clean)) ?: clean;
        } else if (size > 1 || *path != '.') {
            *end++ = '/';
            end = mempcpy(end, path, size);
        }
    }
    if (end == clean)
        *end++ = '/';
    *end = '\0';
    return clean;
}

static int checked(ssize_t result)
{
    return result < 0 ? -errno : (int)result;
}

/* A rename anywhere on the host makes the kernel give up on a link's "..". */
static int resolve(const struct volume_call *call, const char *path, int flags)
{
    struct open_how how = {.flags = (uint64_t)flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_XDEV};
    int r = -EAGAIN;
    for (int attempt = 0; r == -EAGAIN && attempt < RESOLVE_ATTEMPTS; attempt++)
        r = checked(syscall(SYS_openat2, call->root, path, &how, sizeof(how)));
    return r;
}

static const char *last_name(const struct volume_call *call)
{
    return streq(call->path, "/") ? "." : strrchr(call->path, '/') + 1;
}

/* Takes the path. An empty name means `dir` itself. */
static int add_entry(struct volume_call *call, int dir, const char *name, char *path)
{
    struct volume_entry entry = {.path = path};
    if (fstatat(dir, name, &entry.st, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0) {
        int r = -errno;
        free(path);
        return r;
    }
    char target[PATH_MAX];
    ssize_t size = S_ISLNK(entry.st.st_mode) ? readlinkat(dir, name, target, sizeof(target)) : -1;
    if (size >= 0)
        entry.target = xstrndup(target, (size_t)size);
    if (powerof2(call->entry_count))
        call->entries = xrealloc(call->entries, MAX(call->entry_count * 2, 1) * sizeof(entry));
    call->entries[call->entry_count++] = entry;
    return 0;
}

static int describe(struct volume_call *call, int fd)
{
    return add_entry(call, fd, "", xstrdup(call->path));
}

/* In this order, since a change of owner clears some of the mode. */
static int set_attributes(int fd, int64_t uid, int64_t gid, int64_t mode)
{
    int r = uid < 0 && gid < 0 ? 0 : checked(fchown(fd, (uid_t)uid, (gid_t)gid));
    return r < 0 || mode < 0 ? r : checked(fchmod(fd, (mode_t)mode));
}

static int set_new_attributes(const struct volume_request *request, int fd, int64_t mode)
{
    return set_attributes(fd, request->uid < 0 ? DEFAULT_OWNER : request->uid,
                          request->gid < 0 ? DEFAULT_OWNER : request->gid, mode);
}

static int make_dir_at(const struct volume_request *request, int parent, const char *name, int64_t mode)
{
    cleanup_close int dir = mkdirat(parent, name, 0700) < 0 ? -1 : openat(parent, name, OPEN_DIR | O_NOFOLLOW);
    int r = dir < 0 ? -errno : set_new_attributes(request, dir, mode);
    return r < 0 ? r : checked(fsync(dir));
}

/* With `force`, it makes the directories that are missing. */
static int open_parent(struct volume_call *call)
{
    cleanup_free char *path = xstrdup(call->path);
    int dir = resolve(call, "/", OPEN_DIR);
    for (char *name = path + 1, *end; dir >= 0 && (end = strchr(name, '/')); name = end + 1) {
        cleanup_close int above = dir;
        *end = '\0';
        dir = resolve(call, path, OPEN_DIR);
        if (dir == -ENOENT && call->request.force) {
            int r = make_dir_at(&call->request, above, name, DEFAULT_DIR_MODE);
            dir = r < 0 && r != -EEXIST ? r : resolve(call, path, OPEN_DIR);
        }
        *end = '/';
    }
    return call->parent = dir;
}

/* Fails with -ENXIO, as opening a socket does, for all that is neither a file nor a directory. */
static int open_file(struct volume_call *call, struct stat *ret)
{
    call->file = resolve(call, call->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    int r = call->file < 0 ? call->file : checked(fstat(call->file, ret));
    return r == -EACCES || (r >= 0 && !S_ISREG(ret->st_mode) && !S_ISDIR(ret->st_mode)) ? -ENXIO : r;
}

static int stat_path(struct volume_call *call)
{
    cleanup_close int fd = resolve(call, call->path, O_PATH | O_NOFOLLOW);
    return fd < 0 ? (fd == -ENOTDIR ? -ENOENT : fd) : describe(call, fd);
}

/* Takes the descriptor, which may be a negative errno. Entries that vanish or change meanwhile are passed over. */
static int walk(int fd, int (*visit)(int dir, const char *name, void *data), void *data)
{
    if (fd < 0)
        return fd;
    cleanup_dir DIR *dir = fdopendir(fd);
    if (!dir) {
        close_fd(&fd);
        return -errno;
    }
    for (const struct dirent *entry; (errno = 0, entry = readdir(dir));) {
        int r = streq(entry->d_name, ".") || streq(entry->d_name, "..") ? 0 : visit(fd, entry->d_name, data);
        if (r < 0 && r != -ENOENT && r != -ENOTDIR)
            return r;
    }
    return -errno;
}

struct listing {
    struct volume_call *call;
    const char *path;
    int64_t depth;
};

static int list_entry(int dir, const char *name, void *data)
{
    const struct listing *listing = data;
    struct volume_call *call = listing->call;
    int r = add_entry(call, dir, name, xasprintf("%s/%s", listing->path, name));
    if (r < 0)
        return r;
    const struct volume_entry *entry = &call->entries[call->entry_count - 1];
    call->position += (int64_t)(sizeof(*entry) + strlen(entry->path) + strlen(entry->target ?: ""));
    if (call->position > LIST_MAX)
        return -E2BIG;
    if (!S_ISDIR(entry->st.st_mode) || listing->depth == 1)
        return 0;
    return walk(checked(openat(dir, name, OPEN_DIR | O_NOFOLLOW)), list_entry,
                &(struct listing){call, entry->path, listing->depth - 1});
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct volume_entry *)a)->path, ((const struct volume_entry *)b)->path);
}

static int list_dir(struct volume_call *call)
{
    int r = walk(resolve(call, call->path, OPEN_DIR), list_entry,
                 &(struct listing){call, streq(call->path, "/") ? "" : call->path, call->request.depth});
    if (call->entries)
        qsort(call->entries, call->entry_count, sizeof(*call->entries), compare_entries);
    return r;
}

static int make_dir(struct volume_call *call)
{
    const struct volume_request *request = &call->request;
    int r = open_parent(call);
    if (r >= 0)
        r = make_dir_at(request, call->parent, last_name(call), request->mode < 0 ? DEFAULT_DIR_MODE : request->mode);
    if (r < 0 && !(r == -EEXIST && request->force))
        return r;
    cleanup_close int dir = resolve(call, call->path, OPEN_DIR);
    return dir >= 0 ? describe(call, dir) : r < 0 ? r : dir;
}

static int change(struct volume_call *call)
{
    struct stat st;
    int r = open_file(call, &st);
    if (r >= 0)
        r = set_attributes(call->file, call->request.uid, call->request.gid, call->request.mode);
    if (r >= 0)
        r = checked(fsync(call->file));
    return r < 0 ? r : describe(call, call->file);
}

static int remove_entry(int dir, const char *name, void *data)
{
    int depth = *(const int *)data + 1, r = checked(unlinkat(dir, name, 0));
    if (r != -EISDIR)
        return r;
    if (depth > REMOVE_DEPTH_MAX)
        return -EMLINK;
    r = walk(checked(openat(dir, name, OPEN_DIR | O_NOFOLLOW)), remove_entry, &depth);
    return r < 0 ? r : checked(unlinkat(dir, name, AT_REMOVEDIR));
}

static int remove_path(struct volume_call *call)
{
    int r = streq(call->path, "/") ? -EXDEV : open_parent(call);
    if (r >= 0)
        r = remove_entry(call->parent, last_name(call), &(int){0});
    return r < 0 ? r : checked(fsync(call->parent));
}

/* It gives as much as the file had at first. */
static int read_piece(struct volume_call *call)
{
    if (call->file < 0) {
        struct stat st;
        int r = open_file(call, &st);
        if (r >= 0)
            r = S_ISDIR(st.st_mode) ? -EISDIR : describe(call, call->file);
        if (r < 0)
            return r;
    }
    int64_t left = call->entries->st.st_size - call->position;
    size_t wanted = (size_t)MIN(left, PIECE_SIZE);
    int size = checked(read(call->file, buf_reserve(&call->data, wanted), wanted));
    if (size < 0 || (size == 0 && left > 0))
        return size < 0 ? size : -ENODATA;
    call->data.size += (size_t)size;
    call->position += size;
    call->last = size == left;
    return 0;
}

/* The file has no name until it is whole, so nobody sees a part of it, and a crash leaves nothing. */
static int begin_write(struct volume_call *call)
{
    int r = open_parent(call);
    if (r < 0)
        return r;
    struct stat st;
    if (fstatat(call->parent, last_name(call), &st, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != ENOENT)
            return -errno;
    } else if (S_ISDIR(st.st_mode) || !call->request.replace) {
        return S_ISDIR(st.st_mode) ? -EISDIR : -EEXIST;
    }
    return call->file = checked(openat(call->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
}

static int give_name(const struct volume_call *call)
{
    int r = checked(linkat(call->file, "", call->parent, last_name(call), AT_EMPTY_PATH));
    if (r != -EEXIST || !call->request.replace)
        return r;
    char digits[17];
    cleanup_free char *temporary = xasprintf(".upload-%s", hex_random(digits, sizeof(digits)));
    r = checked(linkat(call->file, "", call->parent, temporary, AT_EMPTY_PATH));
    if (r >= 0 && (r = checked(renameat(call->parent, temporary, call->parent, last_name(call)))) < 0)
        unlinkat(call->parent, temporary, 0);
    return r;
}

static int end_write(struct volume_call *call)
{
    const struct volume_request *request = &call->request;
    int r = set_new_attributes(request, call->file, request->mode < 0 ? DEFAULT_FILE_MODE : request->mode);
    if (r >= 0)
        r = checked(fsync(call->file));
    if (r >= 0)
        r = give_name(call);
    if (r >= 0)
        r = checked(fsync(call->parent));
    return r < 0 ? r : describe(call, call->file);
}

static int write_piece(struct volume_call *call)
{
    int r = call->file < 0 ? begin_write(call) : 0;
    if (r >= 0)
        r = write_all(call->file, buf_data(&call->data), call->data.size);
    buf_clear(&call->data);
    if (r < 0)
        return r;
    /* What stays dirty is room that the pool does not know to be taken. */
    return call->last ? end_write(call) : checked(sync_file_range(call->file, 0, 0, SYNC_FILE_RANGE_WRITE));
}

static const struct failure {
    int cause, code;
    const char *text;
} failures[] = {
    {ENOENT, ENOENT, "no such file or directory"},
    {EEXIST, EEXIST, "it exists already"},
    {ENOSPC, ENOSPC, "the volume is full"},
    {EISDIR, EINVAL, "it is a directory"},
    {ENOTDIR, EINVAL, "not a directory"},
    {ENXIO, EINVAL, "it is neither a file nor a directory"},
    {ELOOP, EINVAL, "too many levels of symbolic links"},
    {ENAMETOOLONG, EINVAL, "the name is too long"},
    {EXDEV, EINVAL, "the volume's root cannot be removed"},
    {EMLINK, EINVAL, "the tree is too deep or too wide: take it in parts"},
    {E2BIG, EINVAL, "the listing is too large: ask for less depth"},
    {EAGAIN, EBUSY, "a sandbox holds a lease on it"},
    {ENOTEMPTY, EBUSY, "a sandbox is adding to it"},
    {ENODATA, EBUSY, "it was cut short while it was being read"},
};

int files_step(struct volume_call *call)
{
    static int (*const verbs[])(struct volume_call *) = {
        [VOLUME_STAT] = stat_path,    [VOLUME_LIST] = list_dir,      [VOLUME_MAKE_DIR] = make_dir,
        [VOLUME_CHANGE] = change,     [VOLUME_REMOVE] = remove_path, [VOLUME_READ] = read_piece,
        [VOLUME_WRITE] = write_piece,
    };
    enum volume_verb verb = call->request.verb;
    call->last |= verb != VOLUME_READ && verb != VOLUME_WRITE;
    int r = strlen(call->path) < PATH_MAX ? verbs[verb](call) : -ENAMETOOLONG;
    if (r >= 0)
        return 0;
    const struct failure *failure = failures;
    while (failure < failures + ARRAY_SIZE(failures) && failure->cause != -r)
        failure++;
    if (failure == failures + ARRAY_SIZE(failures))
        return error_say(&call->error, EIO, "%.300s: %s", call->path, strerrordesc_np(-r));
    return error_say(&call->error, failure->code, "%.300s: %s", call->path, failure->text);
}
