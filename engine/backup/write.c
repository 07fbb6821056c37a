#include <inttypes.h>
#include <libgen.h>
#include <sys/file.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/archive/internal.h"
#include "engine/backup/format.h"
#include "engine/disk/pool.h"
#include "engine/store/copy.h"

static char *name_by_time(const char *directory)
{
    char stamp[32];
    time_t now = time(NULL);
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &(struct tm){0}));
    return xasprintf("%s%salcove-%s.backup", directory, directory[strlen(directory) - 1] == '/' ? "" : "/", stamp);
}

int bundle_create(struct bundle *bundle, const char *path, struct error *err)
{
    *bundle = (struct bundle){.fd = -1};
    if (isempty(path))
        return error_say(err, EINVAL, "a backup needs a name");
    struct stat st;
    bool is_directory = path[strlen(path) - 1] == '/' || (stat(path, &st) == 0 && S_ISDIR(st.st_mode));
    bundle->path = is_directory ? name_by_time(path) : xstrdup(path);
    if (lstat(bundle->path, &st) == 0)
        return error_say(err, EEXIST, "%s exists already", bundle->path);
    cleanup_free char *copy = xstrdup(bundle->path);
    bundle->fd = open(dirname(copy), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (bundle->fd < 0 && errno == EOPNOTSUPP) {
        cleanup_free char *temporary = xasprintf("%s.partial-XXXXXX", bundle->path);
        bundle->fd = mkostemp(temporary, O_CLOEXEC);
        bundle->temporary = bundle->fd < 0 ? NULL : TAKE(temporary);
    }
    return bundle->fd < 0 ? error_set(err, errno, "create %s", bundle->path) : 0;
}

void bundle_close(struct bundle *bundle)
{
    if (bundle->temporary)
        unlink(bundle->temporary);
    free(TAKE(bundle->temporary));
    free(TAKE(bundle->path));
    close_fd(&bundle->fd);
}

static int give_name(const struct bundle *bundle, struct error *err)
{
    cleanup_free char *own = xasprintf("/proc/self/fd/%d", bundle->fd), *copy = xstrdup(bundle->path);
    if (fsync(bundle->fd) < 0)
        return error_set(err, errno, "write %s", bundle->path);
    int r = linkat(AT_FDCWD, bundle->temporary ?: own, AT_FDCWD, bundle->path, AT_SYMLINK_FOLLOW);
    if (r < 0 && errno != EEXIST && bundle->temporary) /* The filesystem has no links. */
        r = rename(bundle->temporary, bundle->path);
    return r < 0 ? error_set(err, errno, "create %s", bundle->path) : file_sync(dirname(copy), err);
}

struct writer {
    struct bundle *bundle;
    struct bundle_watcher watcher;
    json_t *entries, *blocks;
    json_t *numbers; /* Of the blocks, by their digests. */
    char **sources;  /* Of the entries. */
    struct buf bytes;
    int64_t done, total;
};

static void writer_done(struct writer *writer)
{
    json_decref(writer->entries);
    json_decref(writer->blocks);
    json_decref(writer->numbers);
    strv_free(writer->sources);
    buf_done(&writer->bytes);
}

static int append(struct bundle *bundle, const void *data, size_t size, struct error *err)
{
    bundle->size += (int64_t)size;
    int r = write_all(bundle->fd, data, size);
    return r < 0 ? error_set(err, r, "write %s", bundle->path) : 0;
}

static int list_entries(struct writer *writer, const char *directory, const char *prefix, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++) {
        char *source = xasprintf("%s/%s", directory, names[i]);
        strv_push(&writer->sources, source);
        struct stat st;
        if (lstat(source, &st) < 0)
            return error_set(err, errno, "%s", source);
        cleanup_free char *path = xasprintf("%s%s", prefix, names[i]), *below = xasprintf("%s/", path);
        json_t *entry = json_pack("{s:o, s:i}", "path", json_text(path), "mode", (int)(st.st_mode & ACCESSPERMS));
        json_array_append_new(writer->entries, entry);
        if (S_ISDIR(st.st_mode)) {
            r = list_entries(writer, source, below, err);
            continue;
        }
        json_object_update_new(entry,
                               json_pack("{s:I, s:I, s:[]}", "size", (json_int_t)st.st_size, "mtime",
                                         (json_int_t)st.st_mtim.tv_sec * NANOSECONDS + st.st_mtim.tv_nsec, "pieces"));
        writer->total += MIN(st.st_blocks * 512, st.st_size);
    }
    return r;
}

static int write_piece(struct writer *writer, json_t *pieces, int64_t offset, struct error *err)
{
    const char *bytes = buf_data(&writer->bytes);
    size_t size = writer->bytes.size;
    writer->done += (int64_t)size;
    writer->watcher.tell(writer->watcher.data, "Writing", writer->done, writer->total);
    if (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0)
        return 0;
    char digest[DIGEST_SIZE];
    bool is_new = !json_object_get(writer->numbers, digest_of(bytes, size, digest));
    if (is_new) {
        json_object_set_new(writer->numbers, digest, json_integer((json_int_t)json_array_size(writer->blocks)));
        json_array_append_new(writer->blocks, json_pack("[I, s]", (json_int_t)size, digest));
    }
    json_array_append_new(pieces, json_pack("[I, O]", (json_int_t)offset, json_object_get(writer->numbers, digest)));
    return is_new ? append(writer->bundle, bytes, size, err) : 0;
}

/* Pieces end at multiples of their greatest size, so that two copies of a disk are cut alike. */
static int write_file(struct writer *writer, const char *source, json_t *pieces, struct error *err)
{
    cleanup_close int fd = open(source, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    for (off_t at = 0, end; fd >= 0 && (at = lseek(fd, at, SEEK_DATA)) >= 0 && (end = lseek(fd, at, SEEK_HOLE)) >= 0;) {
        for (off_t size; at < end; at += size) {
            size = MIN(end - at, BLOCK_MAX - at % BLOCK_MAX);
            int r = read_range(fd, at, (size_t)size, &writer->bytes, err);
            if (r < 0)
                return error_wrap(err, r, "%s", source);
            r = write_piece(writer, pieces, at, err);
            if (r < 0)
                return r;
        }
    }
    return errno == ENXIO ? 0 : error_set(err, errno, "read %s", source);
}

static int write_manifest(struct writer *writer, int64_t database_version, struct error *err)
{
    cleanup_json json_t *manifest =
        json_pack("{s:i, s:I, s:o, s:O, s:O}", "layout", LAYOUT_VERSION, "database", (json_int_t)database_version,
                  "created_at", json_time(clock_wall()), "blocks", writer->blocks, "entries", writer->entries);
    struct buf *text = &writer->bytes;
    buf_clear(text);
    json_write(text, manifest);
    char digest[DIGEST_SIZE];
    digest_of(buf_data(text), text->size, digest);
    buf_printf(text, "%0*" PRId64 " %s\n", OFFSET_DIGITS, writer->bundle->size, digest);
    return append(writer->bundle, buf_data(text), text->size, err);
}

static char *staged_path(const char *data_dir, const char *id)
{
    return xasprintf("%s/" DATA_STAGING "/%s", data_dir, id);
}

static char *staged_pool_path(const char *data_dir, const char *id)
{
    return xasprintf("%s/" DATA_POOL "/" POOL_STAGING "/%s", data_dir, id);
}

static int write_staged(struct writer *writer, const char *data_dir, const char *id, struct error *err)
{
    cleanup_free char *own = staged_path(data_dir, id), *pooled = staged_pool_path(data_dir, id);
    cleanup_free char *database = xasprintf("%s/" DATA_DATABASE, own);
    int64_t version = store_peek_version(database);
    int r = version > 0 ? list_entries(writer, own, "", err) : error_say(err, EIO, "cannot read %s", database);
    if (r >= 0)
        r = list_entries(writer, pooled, DATA_POOL "/", err);
    if (r >= 0)
        r = append(writer->bundle, BUNDLE_HEADER, strlen(BUNDLE_HEADER), err);
    for (size_t i = 0; r >= 0 && writer->sources && writer->sources[i]; i++) {
        json_t *pieces = json_object_get(json_array_get(writer->entries, i), "pieces");
        r = pieces ? write_file(writer, writer->sources[i], pieces, err) : 0;
    }
    return r < 0 ? r : write_manifest(writer, version, err);
}

int bundle_write(struct bundle *bundle, const char *data_dir, const char *id, struct bundle_watcher watcher,
                 struct error *err)
{
    cleanup_free char *directory = staged_path(data_dir, id);
    cleanup_close int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0) {
        int r = error_set(err, errno, "open %s", directory);
        return error_advise(err, r, "Make a backup as root, on the server's own host");
    }
    struct writer writer = {bundle, watcher, json_array(), json_array(), .numbers = json_object()};
    int r = write_staged(&writer, data_dir, id, err);
    writer_done(&writer);
    bundle_discard_staged(data_dir, id, NULL); /* Else the server will. */
    return r < 0 ? r : give_name(bundle, err);
}

int bundle_discard_staged(const char *data_dir, const char *id, struct error *err)
{
    cleanup_free char *own = staged_path(data_dir, id), *pooled = staged_pool_path(data_dir, id);
    int r = tree_remove(pooled, err);
    return r < 0 ? r : tree_remove(own, err);
}
