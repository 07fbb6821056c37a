/* The restored directory is a new node. It has every snapshot in its own pool and knows of no stored object, and each
 * node keeps to its own name in object storage, so it can share that with the server that it came from. */
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "common/file.h"
#include "engine/archive/internal.h"
#include "engine/backup/format.h"
#include "engine/disk/pool.h"
#include "engine/engine.h"
#include "engine/store/copy.h"
#include "engine/template/recipe.h"

#define STRIDE MIB(256) /* How much is written between two looks at the pool's room. */

/* Where a block was first written in the pool. Later files share it, as they did. */
struct place {
    const char *path; /* NULL if nowhere yet. */
    int64_t offset;
};

struct restorer {
    struct bundle_reader reader;
    struct bundle_watcher watcher;
    const char *cache_dir;
    struct datadir datadir;
    struct pool pool;
    struct place *places;
    struct buf bytes;
    int64_t done, total, room;
};

static const struct block *block_of(const struct restorer *restorer, const json_t *piece)
{
    return &restorer->reader.blocks[number_in(piece, 1)];
}

static int64_t content_size(const struct restorer *restorer, const json_t *entry)
{
    const json_t *pieces = json_object_get(entry, "pieces");
    int64_t size = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++)
        size += block_of(restorer, json_array_get(pieces, i))->size;
    return size;
}

static bool share_block(const struct restorer *restorer, const struct place *place, int fd, int64_t offset,
                        int64_t size)
{
    cleanup_close int from = place->path ? openat(restorer->datadir.lock, place->path, O_RDONLY | O_CLOEXEC) : -1;
    struct file_clone_range range = {from, (uint64_t)place->offset, (uint64_t)size, (uint64_t)offset};
    return from >= 0 && ioctl(fd, FICLONERANGE, &range) == 0;
}

static int make_room(struct restorer *restorer, int fd, int64_t size, struct error *err)
{
    restorer->room -= size;
    if (restorer->room >= 0)
        return 0;
    restorer->room = STRIDE;
    return syncfs(fd) < 0 ? error_set(err, errno, "write") : pool_maintain(&restorer->pool, STRIDE, err);
}

static int write_piece(struct restorer *restorer, const char *path, int fd, const json_t *piece, struct error *err)
{
    const struct block *block = block_of(restorer, piece);
    struct place *place = &restorer->places[number_in(piece, 1)];
    int64_t offset = number_in(piece, 0);
    restorer->done += block->size;
    restorer->watcher.tell(restorer->watcher.data, "Restoring", restorer->done, restorer->total);
    bool pooled = startswith(path, DATA_POOL "/");
    if (pooled && share_block(restorer, place, fd, offset, block->size))
        return 0;
    if (pooled)
        *place = (struct place){path, offset};
    int r = pooled ? make_room(restorer, fd, block->size, err) : 0;
    if (r >= 0)
        r = read_range(restorer->reader.fd, block->offset, (size_t)block->size, &restorer->bytes, err);
    if (r < 0)
        return r;
    r = lseek(fd, offset, SEEK_SET) < 0 ? -errno : write_all(fd, buf_data(&restorer->bytes), restorer->bytes.size);
    return r < 0 ? error_set(err, r, "write") : 0;
}

/* An image is named by its content, so the host's cache may have the very same, and its pages in memory. */
static bool link_from_cache(const struct restorer *restorer, const char *path)
{
    const char *name = startswith(path, DATA_TEMPLATES "/");
    cleanup_free char *digest = name ? xstrndup(name, strcspn(name, ".")) : NULL;
    cleanup_free char *cached = digest ? recipe_image_path(restorer->cache_dir, digest) : NULL;
    return cached && linkat(AT_FDCWD, cached, restorer->datadir.lock, path, 0) == 0;
}

static int restore_entry(struct restorer *restorer, const json_t *entry, struct error *err)
{
    const char *path = json_get_string(entry, "path");
    const json_t *pieces = json_object_get(entry, "pieces");
    mode_t mode = (mode_t)json_integer_value(json_object_get(entry, "mode")) & ACCESSPERMS;
    if (!pieces)
        return mkdirat(restorer->datadir.lock, path, mode) < 0 && errno != EEXIST ? error_set(err, errno, "create") : 0;
    if (link_from_cache(restorer, path)) {
        restorer->done += content_size(restorer, entry);
        return 0;
    }

    cleanup_close int fd = openat(restorer->datadir.lock, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || ftruncate(fd, json_integer_value(json_object_get(entry, "size"))) < 0)
        return error_set(err, errno, "create");
    int r = 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(pieces); i++)
        r = write_piece(restorer, path, fd, json_array_get(pieces, i), err);
    int64_t mtime = json_integer_value(json_object_get(entry, "mtime"));
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {mtime / NANOSECONDS, mtime % NANOSECONDS}};
    if (r >= 0 && (futimens(fd, times) < 0 || fsync(fd) < 0))
        return error_set(err, errno, "write");
    return r;
}

static int restore_entries(struct restorer *restorer, struct error *err)
{
    const json_t *entries = json_object_get(restorer->reader.manifest, "entries"), *entry;
    size_t i;
    json_array_foreach(entries, i, entry)
        restorer->total += content_size(restorer, entry);
    json_array_foreach(entries, i, entry) {
        int r = restore_entry(restorer, entry, err);
        if (r >= 0)
            continue;
        return error_wrap(err, r, "%s/%s", restorer->datadir.path, json_get_string(entry, "path"));
    }
    return 0;
}

static int adopt_database(const struct datadir *datadir, struct error *err)
{
    cleanup_free char *path = datadir_path(datadir, DATA_DATABASE);
    struct store *store = NULL;
    int r = store_open(path, &store, err);
    if (r >= 0)
        r = store_give_to_node(store, datadir->node, err);
    store_close(store);
    return r;
}

/* Unmounting makes the pool durable. */
static int fill(struct restorer *restorer, const struct engine_options *options, struct error *err)
{
    const struct datadir *datadir = &restorer->datadir;
    cleanup_free char *mark = datadir_path(datadir, DATA_RESTORING);
    int r = file_replace(mark, 0600, "", 0, err);
    if (r >= 0)
        r = pool_open(&restorer->pool, datadir, MIB(options->max_pool_mib), err);
    if (r >= 0)
        r = restore_entries(restorer, err);
    if (r >= 0)
        r = adopt_database(datadir, err);
    if (r >= 0)
        r = pool_unmount(datadir, err);
    if (r >= 0 && (syncfs(datadir->lock) < 0 || unlink(mark) < 0 || fsync(datadir->lock) < 0))
        r = error_set(err, errno, "finish %s", datadir->path);
    return r;
}

static int check_empty(const char *path, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, path, &names, err);
    if (r >= 0 && strv_length(names) > strv_contains(names, "lost+found"))
        return error_say(err, ENOTEMPTY, "%s is not empty: restore into a new directory", path);
    return r == -ENOENT ? 0 : r;
}

static int restore(struct restorer *restorer, const char *path, const struct engine_options *options, struct error *err)
{
    int r = check_empty(options->data_dir, err);
    if (r >= 0)
        r = reader_open(&restorer->reader, path, restorer->watcher, err);
    if (r >= 0) /* That has taken a while. */
        r = check_empty(options->data_dir, err);
    if (r >= 0)
        r = datadir_open(&restorer->datadir, options->data_dir, true, err);
    if (r < 0)
        return r;
    restorer->places = xzalloc((restorer->reader.block_count + 1) * sizeof(struct place));
    r = fill(restorer, options, err);
    if (r < 0 && pool_unmount(&restorer->datadir, NULL) >= 0)
        datadir_remove(&restorer->datadir, NULL);
    return r;
}

int bundle_restore(const char *path, const struct engine_options *options, struct bundle_watcher watcher,
                   struct error *err)
{
    struct restorer restorer = {
        .reader.fd = -1, .watcher = watcher, .cache_dir = options->cache_dir, .datadir.lock = -1};
    mode_t mask = umask(022); /* As the server's. */
    int r = restore(&restorer, path, options, err);
    umask(mask);
    free(restorer.places);
    buf_done(&restorer.bytes);
    pool_close(&restorer.pool);
    datadir_close(&restorer.datadir);
    reader_close(&restorer.reader);
    return r;
}
