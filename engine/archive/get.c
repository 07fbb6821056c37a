/* Writes a stored copy into a directory. Chunks are fetched in the order in which they lie in their packs, whatever
 * files they belong to, so that one read brings many. None is written before its digest has been checked.
 *
 * Every file starts as one hole, and gets from its origin only the spans that it still has in common with that. So what
 * has become zeroes needs no punching out, and no mistake can leave the origin's bytes in its place. */
#include "common/file.h"
#include "common/log.h"
#include "engine/archive/internal.h"

#define READ_MAX MIB(16)
#define GAP_MAX KIB(256) /* Unwanted bytes that cost less than another request. */

struct get {
    struct archive *archive;
    struct receipt receipt;
    struct index index;
    struct origin origin;
    struct codec codec;
    struct buf records, content;
    int dir, fd;
    size_t open_file; /* The one that `fd` is for. */
};

static void get_done(struct get *get)
{
    close_fd(&get->fd);
    close_fd(&get->dir);
    buf_done(&get->records);
    buf_done(&get->content);
    origin_done(&get->origin);
    codec_done(&get->codec);
    index_done(&get->index);
}

static int read_exactly(struct backend *backend, const char *node, const char *leaf, int64_t offset, int64_t size,
                        struct buf *out, struct error *err)
{
    cleanup_free char *name = object_name(node, leaf);
    int r = backend_check_cancelled(backend, err);
    if (r >= 0)
        r = backend->type->read(backend, name, offset, (size_t)size, out, err);
    if (r == -ENOENT)
        return error_say(err, EBADMSG, "object %s is missing", leaf);
    if (r >= 0 && out->size != (size_t)size)
        return error_say(err, EBADMSG, "object %s was cut short", leaf);
    return r;
}

int archive_load_index(struct archive *archive, const struct receipt *receipt, struct codec *codec, struct index *index,
                       struct error *err)
{
    const char *wanted = receipt->fingerprint, *held = archive->key.fingerprint;
    if (*wanted && !*held)
        return error_say(err, ENOKEY, "the snapshot is encrypted, and no key file is configured");
    if (*wanted && !streq(wanted, held))
        return error_say(err, EKEYREJECTED,
                         "the snapshot is encrypted under another key: its fingerprint is %s, and the key file's is %s",
                         wanted, held);
    codec->key = *wanted ? &archive->key : NULL;

    cleanup_buf struct buf record = {0}, text = {0};
    char digest[DIGEST_SIZE];
    int r = read_exactly(archive->backend, receipt->node, receipt->index, 0, receipt->size, &record, err);
    if (r < 0)
        return r;
    if (!streq(digest_of(buf_data(&record), record.size, digest), receipt->digest))
        return error_say(err, EBADMSG, "object %s was altered: its digest differs", receipt->index);
    r = codec_decode(codec, receipt->index, buf_data(&record), record.size, INDEX_SIZE_MAX, &text, err);
    return r < 0 ? r : index_parse(buf_data(&text), text.size, index, err);
}

static int open_file(struct get *get, size_t position, int flags, struct error *err)
{
    const char *name = get->index.files[position].name;
    close_fd(&get->fd);
    get->fd = openat(get->dir, name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | flags, 0600);
    get->open_file = position;
    return get->fd < 0 ? error_set(err, errno, "open %s", name) : 0;
}

static void keep_chunks_of(struct index *index, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < index->chunk_count; i++)
        if (streq(index->files[index->chunks[i].file].name, name))
            index->chunks[kept++] = index->chunks[i];
    index->chunk_count = kept;
}

/* Makes each file one hole of the right size. */
static int create_files(struct get *get, const char *only, struct error *err)
{
    for (size_t i = 0; i < get->index.file_count; i++) {
        if (only && !streq(get->index.files[i].name, only))
            continue;
        int r = open_file(get, i, O_CREAT, err);
        if (r < 0)
            return r;
        /* Not O_TRUNC, after which btrfs and ext4 flush a file when it is closed. */
        struct stat st;
        if (fstat(get->fd, &st) < 0 || (st.st_size > 0 && ftruncate(get->fd, 0) < 0) ||
            ftruncate(get->fd, get->index.files[i].size) < 0)
            return error_set(err, errno, "set the size of %s", get->index.files[i].name);
    }
    return 0;
}

static int write_sparsely(int fd, off_t offset, const char *data, size_t size)
{
    for (size_t start = 0, end; start < size; start = end + HOLE_SIZE) {
        for (end = start; end < size && !block_is_zero(data, size, end);)
            end += HOLE_SIZE;
        if (end == start)
            continue;
        int r = lseek(fd, offset + (off_t)start, SEEK_SET) < 0 ? -errno
                                                               : write_all(fd, data + start, MIN(end, size) - start);
        if (r < 0)
            return r;
    }
    return 0;
}

static int write_chunk(struct get *get, const struct chunk *chunk, const char *record, struct error *err)
{
    const char *leaf = get->index.packs[chunk->pack].leaf;
    size_t length = chunk_length(&get->index, chunk);
    int r = backend_check_cancelled(get->archive->backend, err);
    if (r >= 0)
        r = codec_decode(&get->codec, leaf, record, (size_t)chunk->size, length, &get->content, err);
    if (r < 0)
        return r;
    char digest[DIGEST_SIZE];
    if (get->content.size != length || !streq(digest_of(buf_data(&get->content), length, digest), chunk->digest))
        return error_say(err, EBADMSG, "object %s was altered: a chunk's digest differs", leaf);

    r = get->open_file == chunk->file ? 0 : open_file(get, chunk->file, 0, err);
    if (r < 0)
        return r;
    r = write_sparsely(get->fd, chunk->number * CHUNK_SIZE, buf_data(&get->content), length);
    return r < 0 ? error_set(err, r, "write %s", get->index.files[chunk->file].name) : 0;
}

static int copy_from_origin(struct get *get, int64_t start, int64_t end, struct error *err)
{
    for (int64_t offset = start; offset < end; offset += CHUNK_SIZE) {
        size_t length = (size_t)MIN(CHUNK_SIZE, end - offset);
        int r = backend_check_cancelled(get->archive->backend, err);
        if (r >= 0)
            r = origin_read(&get->origin, offset, length, err);
        if (r < 0)
            return r;
        r = write_sparsely(get->fd, offset, buf_data(&get->origin.content), length);
        if (r < 0)
            return error_set(err, r, "write %s", get->index.files[get->open_file].name);
    }
    return 0;
}

static int write_spans(struct get *get, struct error *err)
{
    const struct index_origin *origin = &get->index.origin;
    const struct index_file *file = &get->index.files[origin->file];
    bool copied = false;
    int r = open_file(get, origin->file, 0, err);
    for (size_t i = 0; r >= 0 && i < origin->span_count; i++) {
        int64_t start = origin->spans[i].first * CHUNK_SIZE;
        int64_t end = MIN(start + origin->spans[i].count * CHUNK_SIZE, MIN(file->size, get->origin.size));
        /* A reflink cannot end within a block, so a last, short chunk is always copied. */
        int64_t whole = (end - start) / CHUNK_SIZE * CHUNK_SIZE;
        bool shared = origin_share(&get->origin, get->fd, start, whole);
        copied |= whole > 0 && !shared;
        r = copy_from_origin(get, shared ? start + whole : start, end, err);
    }
    if (r >= 0 && copied)
        log_info("a snapshot's %s got a copy of its origin, since the two cannot share blocks", file->name);
    return r;
}

/* Leaves it closed unless a file that is wanted needs it. */
static int open_origin(struct get *get, const struct archive_origin *source, const char *only, struct error *err)
{
    const struct index_origin *origin = &get->index.origin;
    if (origin->span_count == 0 || (only && !streq(get->index.files[origin->file].name, only)))
        return 0;
    return origin_open(get->archive, source, origin->digest, &get->origin, err);
}

static int compare_places(const void *left, const void *right)
{
    const struct chunk *a = left, *b = right;
    if (a->pack != b->pack)
        return a->pack < b->pack ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

/* Fetches and writes the chunk at *next with its neighbours, and moves *next past them. */
static int fetch_run(struct get *get, size_t *next, struct error *err)
{
    const struct chunk *first = &get->index.chunks[*next];
    int64_t end = first->offset + first->size;
    size_t count = 1;
    for (; *next + count < get->index.chunk_count; count++) {
        const struct chunk *chunk = &first[count];
        if (chunk->pack != first->pack || chunk->offset > end + GAP_MAX ||
            chunk->offset + chunk->size > first->offset + READ_MAX)
            break;
        end = MAX(end, chunk->offset + chunk->size);
    }
    *next += count;

    int r = read_exactly(get->archive->backend, get->receipt.node, get->index.packs[first->pack].leaf, first->offset,
                         end - first->offset, &get->records, err);
    for (size_t i = 0; r >= 0 && i < count; i++)
        r = write_chunk(get, &first[i], buf_data(&get->records) + (first[i].offset - first->offset), err);
    return r;
}

int archive_get(struct archive *archive, const char *receipt, const struct archive_origin *origin, const char *only,
                const char *directory, struct error *err)
{
    __attribute__((cleanup(get_done))) struct get get = {.archive = archive, .origin.fd = -1, .dir = -1, .fd = -1};
    int r = receipt_parse(receipt, &get.receipt, err);
    if (r >= 0)
        r = archive_load_index(archive, &get.receipt, &get.codec, &get.index, err);
    if (r >= 0)
        r = open_origin(&get, origin, only, err);
    if (r < 0)
        return r;
    get.dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (get.dir < 0)
        return error_set(err, errno, "open %s", directory);

    r = create_files(&get, only, err);
    if (r >= 0 && get.origin.fd >= 0)
        r = write_spans(&get, err);
    if (only)
        keep_chunks_of(&get.index, only);
    if (get.index.chunk_count > 0)
        qsort(get.index.chunks, get.index.chunk_count, sizeof(struct chunk), compare_places);
    for (size_t next = 0; r >= 0 && next < get.index.chunk_count;)
        r = fetch_run(&get, &next, err);
    return r;
}

int archive_verify(struct archive *archive, const char *receipt, const struct archive_origin *origin, struct error *err)
{
    __attribute__((cleanup(get_done))) struct get get = {.archive = archive, .origin.fd = -1, .dir = -1, .fd = -1};
    int r = receipt_parse(receipt, &get.receipt, err);
    if (r >= 0)
        r = archive_load_index(archive, &get.receipt, &get.codec, &get.index, err);
    for (size_t i = 0; r >= 0 && i < get.index.pack_count; i++) {
        const struct pack *pack = &get.index.packs[i];
        cleanup_free char *name = object_name(get.receipt.node, pack->leaf);
        struct object_status now;
        r = archive->backend->type->status(archive->backend, name, &now, err);
        if (r == -ENOENT || (r >= 0 && now.size != pack->status.size))
            r = error_say(err, EBADMSG, "%s is missing or cut short", name);
    }
    return r < 0 ? r : open_origin(&get, origin, NULL, err);
}
