#include "engine/image/root.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <xxhash.h>

#include "common/file.h"
#include "engine/image/download.h"
#include "engine/image/room.h"

/* Of a directory, wherever links have led. What packs and removes the tree must be able to walk it. */
#define DEPTH_MAX 100
#define LENGTH_MAX 1536
#define RACES_MAX 100
#define ENTRY_SIZE KIB(4) /* What one may take beyond its bytes. */
#define ROOM_STEP MIB(32)

int root_open(struct root *root, const char *path, struct root_limits limits, const atomic_bool *cancelled,
              struct error *err)
{
    *root = (struct root)ROOT_NONE;
    cleanup_free char *real = mkdir(path, 0755) < 0 ? NULL : realpath(path, NULL);
    if (!real || (root->fd = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(err, errno, "make %s", path);
    root->path_size = strlen(real);
    root->limits = limits;
    root->cancelled = cancelled;
    root->fresh = json_object();
    return 0;
}

static void leave(struct root *root)
{
    if (root->directory.fd >= 0)
        futimens(root->directory.fd, (struct timespec[]){root->directory.changed, root->directory.changed});
    close_fd(&root->directory.fd);
    free(TAKE(root->directory.asked));
    free(TAKE(root->directory.path));
}

void root_end_layer(struct root *root)
{
    leave(root);
    json_object_clear(root->fresh);
}

void root_close(struct root *root)
{
    leave(root);
    close_fd(&root->fd);
    json_decref(TAKE(root->fresh));
}

int root_spend(struct root *root, int64_t entries, int64_t bytes, struct error *err)
{
    if (bytes < 0 || bytes > MIB(root->limits.max_mib) - root->bytes)
        return error_say(err, EFBIG, "it unpacks to more than the %" PRId64 " MiB of images.max_mib",
                         root->limits.max_mib);
    root->bytes += bytes;
    root->entries += entries;
    if (root->entries > root->limits.max_entries)
        return error_say(err, EFBIG, "it has more than the %" PRId64 " entries of images.max_entries",
                         root->limits.max_entries);
    root->room -= bytes + entries * ENTRY_SIZE;
    if (root->room < 0) {
        if (room_check(root->fd, ROOM_STEP, err) < 0)
            return -ENOSPC;
        root->room = ROOM_STEP;
    }
    return check_cancelled(root->cancelled, err);
}

static int open_within(const struct root *root, const char *path, uint64_t flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV};
    /* The kernel gives up on a ".." if anything on the host was renamed or mounted meanwhile. */
    for (int races = 0;; races++) {
        long fd = syscall(SYS_openat2, root->fd, path, &how, sizeof(how));
        if (fd >= 0 || errno != EAGAIN || races == RACES_MAX)
            return fd < 0 ? -errno : (int)fd;
    }
}

int root_resolve(const struct root *root, const char *directory)
{
    return open_within(root, isempty(directory) ? "." : directory, O_RDONLY | O_DIRECTORY);
}

bool root_has(const struct root *root, const char *path)
{
    cleanup_close int fd = open_within(root, path, O_PATH);
    return fd >= 0;
}

/* The set holds hashes, so that long paths cost no memory. A collision could harm only the image itself. */
static bool is_fresh(const struct root *root, const char *path, size_t size)
{
    XXH64_hash_t hash = XXH3_64bits(path, size);
    return json_object_getn(root->fresh, (const char *)&hash, sizeof(hash));
}

static void mark_fresh(struct root *root, const char *path)
{
    for (size_t size = strlen(path); size > root->path_size && !is_fresh(root, path, size);) {
        XXH64_hash_t hash = XXH3_64bits(path, size);
        json_object_setn_new_nocheck(root->fresh, (const char *)&hash, sizeof(hash), json_true());
        while (path[--size] != '/')
            continue;
    }
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* Takes the descriptor. */
static int settle_in(struct root *root, int fd, const char *directory, struct error *err)
{
    cleanup_close int owned = fd;
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t size = readlink(link, path, sizeof(path) - 1);
    struct stat st;
    if (size < (ssize_t)root->path_size || fstat(fd, &st) < 0)
        return error_set(err, errno, "find its directory");
    path[size] = '\0';
    if ((size_t)size - root->path_size > LENGTH_MAX || depth_of(path + root->path_size) > DEPTH_MAX)
        return error_say(err, EINVAL, "its directory lies deeper than %d levels or %d bytes", DEPTH_MAX, LENGTH_MAX);
    root->directory.fd = take_fd(&owned);
    root->directory.asked = xstrdup(directory);
    root->directory.path = xstrdup(path);
    root->directory.changed = st.st_mtim;
    return 0;
}

/* For an archive that leaves out the entries of directories. */
static int make_implied(struct root *root, const char *directory, struct error *err)
{
    const char *slash = strrchr(directory, '/'), *name = slash ? slash + 1 : directory;
    cleanup_free char *parent = xstrndup(directory, slash ? (size_t)(slash - directory) : 0);
    int r = root_spend(root, 1, 0, err);
    if (r >= 0)
        r = root_enter(root, parent, err);
    if (r < 0)
        return r;
    int fd = root->directory.fd;
    if (mkdirat(fd, name, 0755) < 0 || fchownat(fd, name, 0, 0, AT_SYMLINK_NOFOLLOW) < 0 ||
        fchmodat(fd, name, 0755, 0) < 0)
        return errno == EEXIST ? error_say(err, EINVAL, "'%.100s' is a link to nothing in the image", directory)
                               : error_set(err, errno, "make '%.100s'", directory);
    leave(root);
    return 0;
}

int root_enter(struct root *root, const char *directory, struct error *err)
{
    if (streq(root->directory.asked, directory))
        return 0;
    leave(root);
    int fd = depth_of(directory) > DEPTH_MAX ? -ENAMETOOLONG : root_resolve(root, directory);
    if (fd == -ENOENT && !isempty(directory)) {
        int r = make_implied(root, directory, err);
        if (r < 0)
            return r;
        fd = root_resolve(root, directory);
    }
    return fd < 0 ? error_set(err, fd, "open its directory") : settle_in(root, fd, directory, err);
}

static int remove_path(struct root *root, const char *path, struct error *err)
{
    free(TAKE(root->directory.asked)); /* The way here may have led through it. */
    int r = tree_remove(path, NULL);
    return r < 0 ? error_set(err, r, "remove what a lower layer has there") : 0;
}

int root_make_room(struct root *root, const char *name, bool for_directory, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", root->directory.path, name);
    mark_fresh(root, path);
    struct stat st;
    if (fstatat(root->directory.fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    return for_directory && S_ISDIR(st.st_mode) ? 1 : remove_path(root, path, err);
}

static int white_out_below(struct root *root, const char *directory, struct error *err);

/* A whiteout may come after entries of its own layer, and must spare those. */
static int white_out(struct root *root, const char *directory, const char *name, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", directory, name);
    if (!is_fresh(root, path, strlen(path)))
        return remove_path(root, path, err);
    struct stat st;
    int r = root_spend(root, 1, 0, err); /* Or a layer could have the same tree walked without end. */
    return r >= 0 && lstat(path, &st) == 0 && S_ISDIR(st.st_mode) ? white_out_below(root, path, err) : r;
}

static int white_out_below(struct root *root, const char *directory, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++)
        r = white_out(root, directory, names[i], err);
    return r;
}

int root_white_out(struct root *root, const char *name, struct error *err)
{
    mark_fresh(root, root->directory.path);
    return name ? white_out(root, root->directory.path, name, err) : white_out_below(root, root->directory.path, err);
}
