/* Stores a directory in one pass. Each chunk is read and hashed; one that is known, from the previous copy or from
 * earlier in this one, is referred to, and any other is appended to this put's pack. The index goes last. What a failed
 * put leaves behind is for the next sweep.
 *
 * A chunk that the origin has in the same place is only noted. While the two still share its blocks, it is not read. */
#include <inttypes.h>

#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "engine/archive/extents.h"
#include "engine/archive/internal.h"

#define NO_PACK SIZE_MAX

struct put {
    struct archive *archive;
    struct archive_usage usage;
    struct codec codec;
    struct buf content, record;

    struct index old, index;
    json_t *old_chunks, *new_chunks; /* From a digest to a position among the chunks of `old`, and of `index`. */
    size_t adopted[PACKS_MAX];       /* Where each pack of `old` is in `index`, or NO_PACK. */

    struct origin origin; /* If it is open, index.origin says for which file. */
    bool may_share;       /* The file being stored is on the same btrfs. */

    struct upload *upload; /* Of the new pack, from its first chunk on. */
    size_t pack;
    int64_t pack_size_max;
};

static void put_done(struct put *put)
{
    upload_end(put->upload);
    json_decref(put->old_chunks);
    json_decref(put->new_chunks);
    origin_done(&put->origin);
    index_done(&put->old);
    index_done(&put->index);
    buf_done(&put->content);
    buf_done(&put->record);
    codec_done(&put->codec);
}

static void remember(json_t *chunks, const char *digest, size_t position)
{
    json_object_set_new(chunks, digest, json_integer((json_int_t)position));
}

static const struct chunk *recall(const json_t *chunks, const struct index *index, const char *digest)
{
    const json_t *position = json_object_get(chunks, digest);
    return position ? &index->chunks[json_integer_value(position)] : NULL;
}

static bool pack_intact(struct archive *archive, const struct pack *pack)
{
    cleanup_free char *name = object_name(archive->node, pack->leaf);
    struct object_status now;
    return archive->backend->type->status(archive->backend, name, &now, NULL) >= 0 && now.size == pack->status.size &&
           streq(now.stamp, pack->status.stamp);
}

/* Forgets the chunks of packs that are not worth keeping alive, or cannot be trusted. What is still wanted of them is
 * then sent again, and a sweep takes the pack once the older copies have gone. */
static void choose_old_chunks(struct put *put)
{
    const struct index *old = &put->old;
    int64_t live[PACKS_MAX] = {0};
    for (size_t i = 0; i < old->chunk_count; i++) {
        if (!json_object_get(put->old_chunks, old->chunks[i].digest))
            live[old->chunks[i].pack] += old->chunks[i].size;
        remember(put->old_chunks, old->chunks[i].digest, i);
    }

    size_t kept = 0, smallest = 0;
    for (size_t i = 0; i < old->pack_count; i++) {
        if (2 * live[i] < old->packs[i].status.size || !pack_intact(put->archive, &old->packs[i]))
            live[i] = 0;
        kept += live[i] > 0;
        smallest = live[i] < live[smallest] ? i : smallest;
    }
    if (kept == PACKS_MAX)
        live[smallest] = 0; /* The new pack needs a place. */

    for (size_t i = 0; i < old->chunk_count; i++)
        if (live[old->chunks[i].pack] == 0)
            json_object_del(put->old_chunks, old->chunks[i].digest);
}

static void learn_previous(struct put *put, const char *previous)
{
    struct archive *archive = put->archive;
    struct receipt receipt;
    struct error err = {0};
    cleanup_codec struct codec codec = {0};
    int r = receipt_parse(previous, &receipt, &err);
    /* Another node's sweep would not know that we need its packs. And a copy has one key. */
    if (r >= 0 && (!streq(receipt.node, archive->node) || !streq(receipt.fingerprint, archive->key.fingerprint)))
        return;
    if (r >= 0)
        r = archive_load_index(archive, &receipt, &codec, &put->old, &err);
    if (r >= 0)
        choose_old_chunks(put);
    else if (r != -ECANCELED)
        log_info("storing a snapshot in full, since the previous one cannot be read: %s", err.message);
}

static int begin_object(struct put *put, const char *leaf, int64_t size_max, struct upload **ret, struct error *err)
{
    struct backend *backend = put->archive->backend;
    cleanup_free char *name = object_name(put->archive->node, leaf);
    return backend->type->begin(backend, name, size_max, ret, err);
}

static int send_record(struct put *put, struct upload *upload, struct error *err)
{
    put->usage.uploaded_bytes += (int64_t)put->record.size;
    return upload->backend->type->append(upload, buf_data(&put->record), put->record.size, err);
}

/* Also checks that the object is there, with the size in `status`, to which it adds the stamp. */
static int finish_object(struct put *put, struct upload *upload, const char *leaf, struct object_status *status,
                         struct error *err)
{
    struct backend *backend = upload->backend;
    cleanup_free char *name = object_name(put->archive->node, leaf);
    int64_t sent = status->size;
    int r = backend->type->finish(upload, err);
    if (r >= 0)
        r = backend->type->status(backend, name, status, err);
    if (r >= 0 && status->size != sent)
        return error_say(err, EIO, "object %s has %" PRId64 " bytes, but %" PRId64 " were sent", leaf, status->size,
                         sent);
    return r;
}

static int send_chunk(struct put *put, struct chunk *chunk, struct error *err)
{
    int r = 0;
    if (!put->upload) {
        put->pack = put->index.pack_count++;
        r = begin_object(put, leaf_new("pack", put->index.packs[put->pack].leaf), put->pack_size_max, &put->upload,
                         err);
    }
    struct pack *pack = &put->index.packs[put->pack];
    if (r >= 0)
        r = codec_encode(&put->codec, pack->leaf, buf_data(&put->content), put->content.size, &put->record, err);
    if (r < 0)
        return r;
    chunk->pack = put->pack;
    chunk->offset = pack->status.size;
    chunk->size = (int64_t)put->record.size;
    pack->status.size += chunk->size;
    remember(put->new_chunks, chunk->digest, put->index.chunk_count);
    return send_record(put, put->upload, err);
}

static size_t adopt_pack(struct put *put, size_t old)
{
    if (put->adopted[old] == NO_PACK) {
        put->adopted[old] = put->index.pack_count++;
        put->index.packs[put->adopted[old]] = put->old.packs[old];
    }
    return put->adopted[old];
}

/* Stores put->content. */
static int store_content(struct put *put, struct chunk *chunk, struct error *err)
{
    digest_of(buf_data(&put->content), put->content.size, chunk->digest);
    const struct chunk *old = recall(put->old_chunks, &put->old, chunk->digest);
    const struct chunk *twin = old ? old : recall(put->new_chunks, &put->index, chunk->digest);
    if (twin) {
        chunk->pack = old ? adopt_pack(put, old->pack) : twin->pack;
        chunk->offset = twin->offset;
        chunk->size = twin->size;
    }
    int r = twin ? 0 : send_chunk(put, chunk, err);
    if (r >= 0)
        index_add_chunk(&put->index, chunk);
    return r;
}

static size_t count_filled(const char *data, size_t size)
{
    size_t filled = 0;
    for (size_t offset = 0; offset < size; offset += HOLE_SIZE)
        filled += block_is_zero(data, size, offset) ? 0 : MIN(HOLE_SIZE, size - offset);
    return filled;
}

static int leave_to_origin(struct put *put, const struct chunk *chunk)
{
    index_add_span(&put->index, (struct span){chunk->number, 1});
    return 0;
}

static int store_chunk(struct put *put, int fd, struct chunk *chunk, struct error *err)
{
    struct origin *origin = &put->origin;
    size_t length = chunk_length(&put->index, chunk);
    int64_t offset = chunk->number * CHUNK_SIZE;
    bool over_origin = chunk->file == put->index.origin.file && offset < origin->size;
    if (over_origin && put->may_share && offset + (int64_t)length <= origin->size &&
        extents_shared(fd, origin->fd, offset, (int64_t)length))
        return leave_to_origin(put, chunk);

    int r = read_range(fd, offset, length, &put->content, err);
    if (r < 0)
        return r;
    size_t filled = count_filled(buf_data(&put->content), length);
    if (filled == 0)
        return 0;
    if (over_origin) {
        r = origin_read(origin, offset, length, err);
        if (r < 0)
            return r;
        if (memcmp(buf_data(&origin->content), buf_data(&put->content), length) == 0)
            return leave_to_origin(put, chunk);
    }
    put->usage.content_bytes += (int64_t)filled;
    return store_content(put, chunk, err);
}

static int store_file(struct put *put, int dir, size_t position, struct error *err)
{
    const struct index_file *file = &put->index.files[position];
    cleanup_close int fd = openat(dir, file->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "open");
    put->may_share = put->origin.fd >= 0 && extents_comparable(fd, put->origin.fd);
    for (int64_t next = 0; next < file->size;) {
        off_t data = lseek(fd, next, SEEK_DATA);
        if (data < 0 && errno != ENXIO)
            return error_set(err, errno, "look for data");
        if (data < 0 || data >= file->size)
            break;
        struct chunk chunk = {.file = position, .number = data / CHUNK_SIZE};
        int r = backend_check_cancelled(put->archive->backend, err);
        if (r >= 0)
            r = store_chunk(put, fd, &chunk, err);
        if (r < 0)
            return r;
        next = (chunk.number + 1) * CHUNK_SIZE;
    }
    return 0;
}

static int list_files(struct put *put, int dir, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(dir, ".", &names, err);
    if (r < 0)
        return r;
    for (char **name = names; *name; name++) {
        struct stat st;
        if (fstatat(dir, *name, &st, AT_SYMLINK_NOFOLLOW) < 0)
            return error_set(err, errno, "%s", *name);
        if (S_ISDIR(st.st_mode) || st.st_size > FILE_SIZE_MAX)
            return error_set(err, S_ISDIR(st.st_mode) ? EISDIR : EFBIG, "store %s", *name);
        if (!S_ISREG(st.st_mode))
            continue;
        index_add_file(&put->index, *name, st.st_size);
        put->pack_size_max += howmany(st.st_size, CHUNK_SIZE) * RECORD_SIZE_MAX(MIN(st.st_size, CHUNK_SIZE));
    }
    return 0;
}

static int open_origin(struct put *put, const struct archive_origin *source, struct error *err)
{
    for (size_t i = 0; i < put->index.file_count; i++) {
        if (!streq(put->index.files[i].name, source->file))
            continue;
        put->index.origin.file = i;
        TEXT_COPY(put->index.origin.digest, source->digest);
        return origin_open(put->archive, source, source->digest, &put->origin, err);
    }
    return error_set(err, ENOENT, "store %s", source->file);
}

static int store_index(struct put *put, char **ret_receipt, struct error *err)
{
    struct receipt receipt = {.pack_count = put->index.pack_count};
    TEXT_COPY(receipt.node, put->archive->node);
    TEXT_COPY(receipt.fingerprint, put->archive->key.fingerprint);
    leaf_new("index", receipt.index);
    for (size_t i = 0; i < receipt.pack_count; i++)
        TEXT_COPY(receipt.packs[i], put->index.packs[i].leaf);

    cleanup_buf struct buf text = {0};
    int r = index_format(&put->index, &text, err);
    if (r >= 0)
        r = codec_encode(&put->codec, receipt.index, buf_data(&text), text.size, &put->record, err);
    if (r < 0)
        return r;
    receipt.size = (int64_t)put->record.size;
    digest_of(buf_data(&put->record), put->record.size, receipt.digest);

    CLEANUP(upload_end) struct upload *upload = NULL;
    r = begin_object(put, receipt.index, receipt.size, &upload, err);
    if (r >= 0)
        r = send_record(put, upload, err);
    if (r >= 0)
        r = finish_object(put, upload, receipt.index, &(struct object_status){.size = receipt.size}, err);

    /* Reading it back shows that a get would be allowed, and would understand it. */
    cleanup_index struct index stored = {0};
    if (r >= 0)
        r = archive_load_index(put->archive, &receipt, &put->codec, &stored, err);
    if (r >= 0)
        *ret_receipt = receipt_format(&receipt);
    return r;
}

int archive_put(struct archive *archive, const char *directory, const char *previous,
                const struct archive_origin *origin, char **ret_receipt, struct archive_usage *ret_usage,
                struct error *err)
{
    __attribute__((cleanup(put_done))) struct put put = {
        .archive = archive,
        .codec.key = *archive->key.fingerprint ? &archive->key : NULL,
        .origin.fd = -1,
        .old_chunks = json_object(),
        .new_chunks = json_object(),
    };
    for (size_t i = 0; i < PACKS_MAX; i++)
        put.adopted[i] = NO_PACK;

    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return error_set(err, errno, "open %s", directory);
    int r = backend_check_cancelled(archive->backend, err);
    if (r >= 0)
        r = list_files(&put, dir, err);
    if (r >= 0 && origin)
        r = open_origin(&put, origin, err);
    if (r < 0)
        return r;
    if (previous)
        learn_previous(&put, previous);

    for (size_t i = 0; i < put.index.file_count; i++) {
        r = store_file(&put, dir, i, err);
        if (r < 0)
            return error_wrap(err, r, "store %s", put.index.files[i].name);
    }
    struct pack *pack = &put.index.packs[put.pack];
    if (put.upload)
        r = finish_object(&put, put.upload, pack->leaf, &pack->status, err);
    if (r >= 0)
        r = store_index(&put, ret_receipt, err);
    if (r >= 0 && ret_usage)
        *ret_usage = put.usage;
    return r;
}
