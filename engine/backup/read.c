/* Verifies a backup. Whatever passes can be unpacked without further doubt, and names nothing outside its directory. */
#include "common/file.h"
#include "engine/archive/internal.h"
#include "engine/backup/format.h"
#include "engine/disk/pool.h"
#include "engine/store/copy.h"

#define HEADER_MAX 32
#define MANIFEST_MAX GIB(2)

static int damaged(struct error *err, const char *how)
{
    return error_say(err, EBADMSG, "it is damaged: %s", how);
}

static int too_new(struct error *err)
{
    return error_say(err, ENOTSUP, "it was written by a newer alcove: upgrade this one");
}

static int check_header(int fd, struct error *err)
{
    char header[HEADER_MAX + 1] = "";
    if (pread(fd, header, HEADER_MAX, 0) < 0)
        return error_set(err, errno, "read");
    header[strcspn(header, "\n")] = '\0';
    const char *version = startswith(header, BUNDLE_MAGIC);
    if (parse_int(version, 1, INT32_MAX, &(int64_t){0}) < 0)
        return error_say(err, EINVAL, "it is no backup of alcove's");
    return streq(version, BUNDLE_VERSION) ? 0 : too_new(err);
}

/* Returns where it begins. */
static int64_t read_manifest(struct bundle_reader *reader, struct error *err)
{
    char trailer[TRAILER_SIZE] = "", digest[DIGEST_SIZE];
    int64_t end = lseek(reader->fd, 0, SEEK_END) - TRAILER_SIZE, offset;
    bool whole = end > 0 && pread(reader->fd, trailer, TRAILER_SIZE, end) == TRAILER_SIZE;
    trailer[OFFSET_DIGITS] = trailer[TRAILER_SIZE - 1] = '\0';
    if (!whole || parse_int(trailer + strspn(trailer, "0"), MAX(end - MANIFEST_MAX, 0), end - 1, &offset) < 0)
        return damaged(err, "its end is missing");
    cleanup_buf struct buf text = {0};
    int r = read_range(reader->fd, offset, (size_t)(end - offset), &text, err);
    if (r < 0)
        return r;
    if (streq(digest_of(buf_data(&text), text.size, digest), trailer + OFFSET_DIGITS + 1))
        reader->manifest = json_loadb(buf_data(&text), text.size, 0, NULL);
    return reader->manifest ? offset : damaged(err, "its manifest does not match its checksum");
}

static int check_blocks(struct bundle_reader *reader, int64_t end, struct bundle_watcher watcher, struct error *err)
{
    const json_t *blocks = json_object_get(reader->manifest, "blocks");
    reader->blocks = xzalloc((json_array_size(blocks) + 1) * sizeof(struct block));
    cleanup_buf struct buf bytes = {0};
    int64_t offset = sizeof(BUNDLE_HEADER) - 1;
    while (reader->block_count < json_array_size(blocks)) {
        const json_t *block = json_array_get(blocks, reader->block_count);
        int64_t size = number_in(block, 0);
        if (size < 1 || size > MIN(BLOCK_MAX, end - offset))
            return damaged(err, "its blocks do not add up");
        int r = read_range(reader->fd, offset, (size_t)size, &bytes, err);
        if (r < 0)
            return r;
        if (!streq(digest_of(buf_data(&bytes), bytes.size, (char[DIGEST_SIZE]){0}),
                   json_string_value(json_array_get(block, 1))))
            return damaged(err, "a block does not match its checksum");
        reader->blocks[reader->block_count++] = (struct block){offset, size};
        offset += size;
        watcher.tell(watcher.data, "Verifying", offset, end);
    }
    return offset == end ? 0 : damaged(err, "its blocks do not add up");
}

static bool path_is_ours(const char *path)
{
    static const char *const tops[] = {
        DATA_DATABASE,
        DATA_API_KEY,
        DATA_ENVD,
        DATA_TEMPLATES,
        DATA_NETWORK,
        DATA_SECRETS,
        DATA_TLS,
        (DATA_POOL "/" POOL_DISKS),
        (DATA_POOL "/" POOL_SNAPSHOTS),
        (DATA_POOL "/" POOL_VOLUMES),
    };
    for (size_t i = 0; i < ARRAY_SIZE(tops); i++) {
        const char *rest = startswith(path, tops[i]);
        if (rest && strchr("/", *rest))
            return !strstr(rest, "/.");
    }
    return false;
}

static bool entry_is_sound(const struct bundle_reader *reader, const json_t *entry)
{
    const json_t *pieces = json_object_get(entry, "pieces");
    int64_t size = json_integer_value(json_object_get(entry, "size"));
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        int64_t offset = number_in(json_array_get(pieces, i), 0), number = number_in(json_array_get(pieces, i), 1);
        if ((uint64_t)number >= reader->block_count || offset < 0 || offset > size ||
            reader->blocks[number].size > size - offset)
            return false;
    }
    return size >= 0 && path_is_ours(json_get_string(entry, "path"));
}

static int check_entries(const struct bundle_reader *reader, struct error *err)
{
    bool has_database = false;
    size_t i;
    const json_t *entry;
    json_array_foreach(json_object_get(reader->manifest, "entries"), i, entry) {
        if (!entry_is_sound(reader, entry))
            return damaged(err, "its manifest has an entry that no backup can have");
        has_database |= streq(json_get_string(entry, "path"), DATA_DATABASE);
    }
    return has_database ? 0 : damaged(err, "it has no database");
}

static int verify(struct bundle_reader *reader, struct bundle_watcher watcher, struct error *err)
{
    int64_t end = check_header(reader->fd, err);
    if (end >= 0)
        end = read_manifest(reader, err);
    if (end < 0)
        return (int)end;
    if (json_integer_value(json_object_get(reader->manifest, "layout")) > LAYOUT_VERSION ||
        json_integer_value(json_object_get(reader->manifest, "database")) > store_own_version())
        return too_new(err);
    int r = check_blocks(reader, end, watcher, err);
    return r < 0 ? r : check_entries(reader, err);
}

int reader_open(struct bundle_reader *reader, const char *path, struct bundle_watcher watcher, struct error *err)
{
    *reader = (struct bundle_reader){.fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (reader->fd < 0)
        return error_set(err, errno, "open %s", path);
    int r = verify(reader, watcher, err);
    return r < 0 ? error_wrap(err, r, "%s", path) : 0;
}

void reader_close(struct bundle_reader *reader)
{
    close_fd(&reader->fd);
    json_decref(reader->manifest);
    free(reader->blocks);
}

int bundle_verify(const char *path, struct bundle_watcher watcher, struct error *err)
{
    cleanup_reader struct bundle_reader reader;
    return reader_open(&reader, path, watcher, err);
}
