/* The image is two magic numbers, and then entries: each a 32-bit size and a Protocol Buffers message. CRIU has no
 * option that leaves the sizes out. */
#include "container/criu_files.h"

#include "common/file.h"

#define MAGIC_SIZE 8

/* Fields of CRIU's images/fdinfo.proto and images/regfile.proto. */
enum {
    ENTRY_REGULAR = 3,
    REGULAR_NAME = 6,
    REGULAR_SIZE = 8,
    REGULAR_MODE = 10
};

enum {
    WIRE_VARINT = 0,
    WIRE_BYTES = 2
};

struct span {
    const char *at, *end;
};

struct field {
    uint64_t number;
    struct span whole, bytes;
};

static int read_image(const char *path, struct buf *image, struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t size = 1; size > 0; image->size += (size_t)size)
        if ((size = read(fd, buf_reserve(image, KIB(64)), KIB(64))) < 0)
            return error_set(err, errno, "read %s", path);
    return 0;
}

/* For a file that is open under a name that was removed, but has another, CRIU makes a temporary link and removes it
 * after the dump. In /dev/shm the image has it by then. On the disk it would be missing, and the restore would fail. */
int criu_files_check(const char *directory, struct error *err)
{
    static const char link[] = "/link_remap.", safe[] = "dev/shm";
    cleanup_free char *path = xasprintf("%s/files.img", directory);
    cleanup_buf struct buf files = {0};
    int r = read_image(path, &files, err);
    if (r < 0)
        return r;

    const char *start = buf_data(&files), *end = start + files.size;
    for (const char *at = start; (at = memmem(at, (size_t)(end - at), link, strlen(link))); at++)
        if ((size_t)(at - start) < strlen(safe) || memcmp(at - strlen(safe), safe, strlen(safe)) != 0)
            return error_say(err, EIO, "a process has a file open under a name that was removed, while it has another");
    return 0;
}

static size_t span_size(struct span span)
{
    return (size_t)(span.end - span.at);
}

static bool take_varint(struct span *in, uint64_t *ret)
{
    *ret = 0;
    for (unsigned shift = 0; shift < 64 && in->at < in->end; shift += 7) {
        uint8_t byte = (uint8_t)*in->at++;
        *ret |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

static void put_varint(struct buf *out, uint64_t value)
{
    for (; value > 0x7f; value >>= 7)
        buf_append(out, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    buf_append(out, &(uint8_t){(uint8_t)value}, 1);
}

/* At the end, or at a field of a kind that these messages do not have, it returns false and takes nothing. */
static bool take_field(struct span *in, struct field *ret)
{
    struct span rest = *in;
    uint64_t key, value;
    if (!take_varint(&rest, &key) || !take_varint(&rest, &value))
        return false;
    uint64_t size = key % 8 == WIRE_BYTES ? value : 0;
    if ((key % 8 != WIRE_VARINT && key % 8 != WIRE_BYTES) || size > span_size(rest))
        return false;
    *ret = (struct field){key / 8, {in->at, rest.at + size}, {rest.at, rest.at + size}};
    in->at = ret->whole.end;
    return true;
}

static bool lies_below(struct span regular, char *const *paths)
{
    for (struct field field; take_field(&regular, &field);) {
        if (field.number != REGULAR_NAME)
            continue;
        cleanup_free char *name = xstrndup(field.bytes.at, span_size(field.bytes));
        for (; *paths; paths++)
            if (startswith(name, *paths) && strchr("/", name[strlen(*paths)]))
                return true;
    }
    return false;
}

static void loosen_regular(struct span regular, struct buf *out)
{
    cleanup_buf struct buf kept = {0};
    for (struct field field; take_field(&regular, &field);)
        if (field.number != REGULAR_SIZE && field.number != REGULAR_MODE)
            buf_append(&kept, field.whole.at, span_size(field.whole));
    buf_append(&kept, regular.at, span_size(regular));
    put_varint(out, ENTRY_REGULAR * 8 + WIRE_BYTES);
    put_varint(out, kept.size);
    buf_append(out, buf_data(&kept), kept.size);
}

static void loosen_entry(struct span entry, char *const *paths, struct buf *out)
{
    cleanup_buf struct buf changed = {0};
    for (struct field field; take_field(&entry, &field);) {
        if (field.number == ENTRY_REGULAR && lies_below(field.bytes, paths))
            loosen_regular(field.bytes, &changed);
        else
            buf_append(&changed, field.whole.at, span_size(field.whole));
    }
    buf_append(&changed, entry.at, span_size(entry));
    buf_append(out, &(uint32_t){(uint32_t)changed.size}, sizeof(uint32_t));
    buf_append(out, buf_data(&changed), changed.size);
}

int criu_files_loosen(const char *directory, char *const *paths, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/files.img", directory);
    cleanup_buf struct buf old = {0}, new = {0};
    int r = read_image(path, &old, err);
    if (r < 0)
        return r;

    struct span rest = {buf_data(&old) + MIN(old.size, MAGIC_SIZE), buf_data(&old) + old.size};
    buf_append(&new, buf_data(&old), MIN(old.size, MAGIC_SIZE));
    for (uint32_t size; span_size(rest) >= sizeof(size); rest.at += size) {
        memcpy(&size, rest.at, sizeof(size));
        rest.at += sizeof(size);
        if (size > span_size(rest))
            return error_say(err, EIO, "%s is not as expected", path);
        loosen_entry((struct span){rest.at, rest.at + size}, paths, &new);
    }
    return file_replace(path, 0644, buf_data(&new), new.size, err);
}
