#include "engine/archive/format.h"

#include <limits.h>

#include "common/encoding.h"
#include "common/json.h"

#define VERSION 1
#define VERSION_WITH_ORIGIN 2

char *leaf_new(const char *kind, char leaf[static LEAF_SIZE])
{
    char id[ID_SIZE];
    snprintf(leaf, LEAF_SIZE, "%s.%s", hex_random(id, sizeof(id)), kind);
    return leaf;
}

bool leaf_is(const char *leaf, const char *kind)
{
    return leaf && strspn(leaf, "0123456789abcdef") == ID_SIZE - 1 && streq(startswith(leaf + ID_SIZE - 1, "."), kind);
}

/* Makes room for one more item. The capacity is the next power of two. */
static void *grow(void *items, size_t count, size_t item_size)
{
    return (count & (count - 1)) == 0 ? xrealloc(items, MAX(2 * count, 1) * item_size) : items;
}

void index_add_file(struct index *index, const char *name, int64_t size)
{
    index->files = grow(index->files, index->file_count, sizeof(*index->files));
    index->files[index->file_count++] = (struct index_file){xstrdup(name), size};
}

void index_add_chunk(struct index *index, const struct chunk *chunk)
{
    index->chunks = grow(index->chunks, index->chunk_count, sizeof(*index->chunks));
    index->chunks[index->chunk_count++] = *chunk;
}

void index_add_span(struct index *index, struct span span)
{
    struct index_origin *origin = &index->origin;
    struct span *last = origin->span_count > 0 ? &origin->spans[origin->span_count - 1] : NULL;
    if (last && last->first + last->count == span.first) {
        last->count += span.count;
        return;
    }
    origin->spans = grow(origin->spans, origin->span_count, sizeof(*origin->spans));
    origin->spans[origin->span_count++] = span;
}

void index_done(struct index *index)
{
    for (size_t i = 0; i < index->file_count; i++)
        free(index->files[i].name);
    free(index->files);
    free(index->chunks);
    free(index->origin.spans);
    *index = (struct index){0};
}

static json_t *format_origin(const struct index_origin *origin)
{
    json_t *spans = json_array();
    for (const struct span *span = origin->spans; span < origin->spans + origin->span_count; span++)
        json_array_append_new(spans, json_pack("[II]", (json_int_t)span->first, (json_int_t)span->count));
    return json_pack("{sI ss so}", "file", (json_int_t)origin->file, "digest", origin->digest, "spans", spans);
}

int index_format(const struct index *index, struct buf *out, struct error *err)
{
    json_t *packs = json_array(), *files = json_array();
    cleanup_json json_t *root = json_pack("{si so so}", "version", VERSION, "packs", packs, "files", files);
    for (const struct pack *pack = index->packs; pack < index->packs + index->pack_count; pack++)
        json_array_append_new(packs, json_pack("{ss sI ss}", "name", pack->leaf, "size", (json_int_t)pack->status.size,
                                               "stamp", pack->status.stamp));
    for (size_t i = 0; i < index->file_count; i++) {
        const struct index_file *file = &index->files[i];
        json_t *entry = json_pack("{ss sI s[]}", "name", file->name, "size", (json_int_t)file->size, "chunks");
        if (json_array_append_new(files, entry) < 0)
            return error_say(err, EINVAL, "the name of the file %s is not UTF-8", file->name);
    }
    for (size_t i = 0; i < index->chunk_count; i++) {
        const struct chunk *chunk = &index->chunks[i];
        json_array_append_new(json_object_get(json_array_get(files, chunk->file), "chunks"),
                              json_pack("[IsIII]", (json_int_t)chunk->number, chunk->digest, (json_int_t)chunk->pack,
                                        (json_int_t)chunk->offset, (json_int_t)chunk->size));
    }
    if (index->origin.span_count > 0) {
        json_object_set_new(root, "version", json_integer(VERSION_WITH_ORIGIN));
        json_object_set_new(root, "origin", format_origin(&index->origin));
    }
    json_write(out, root);
    return out->size > INDEX_SIZE_MAX ? error_say(err, EFBIG, "there is too much content for one index") : 0;
}

/* Returns the version. */
static int parse_versioned(const char *text, size_t size, const char *what, int newest, json_t **ret, struct error *err)
{
    json_int_t version = 0;
    if (json_parse_object(text, size, ret, NULL) >= 0)
        version = json_integer_value(json_object_get(*ret, "version"));
    if (version > newest)
        return error_say(err, ENOTSUP, "the %s has format %lld, which needs a newer alcove", what, version);
    return version >= VERSION ? (int)version : error_say(err, EBADMSG, "the %s is malformed", what);
}

static bool parse_pack(json_t *entry, struct index *index)
{
    const char *leaf, *stamp;
    json_int_t size;
    if (json_unpack(entry, "{ss sI ss}", "name", &leaf, "size", &size, "stamp", &stamp) < 0 || !leaf_is(leaf, "pack") ||
        size <= 0 || size > INT64_MAX / 2 || index->pack_count == PACKS_MAX)
        return false;
    struct pack *pack = &index->packs[index->pack_count++];
    TEXT_COPY(pack->leaf, leaf);
    TEXT_COPY(pack->status.stamp, stamp);
    pack->status.size = size;
    return true;
}

/* Adds a chunk to the newest file. Its number must be at least *next. */
static bool parse_chunk(json_t *entry, struct index *index, int64_t *next)
{
    const char *digest;
    json_int_t number, pack, offset, size;
    size_t file = index->file_count - 1;
    if (json_unpack(entry, "[IsIII!]", &number, &digest, &pack, &offset, &size) < 0 ||
        !hex_valid(digest, DIGEST_SIZE - 1) || number < *next || number >= howmany(index->files[file].size, CHUNK_SIZE))
        return false;
    if (pack < 0 || pack >= (json_int_t)index->pack_count || size <= 0 || size > RECORD_SIZE_MAX(CHUNK_SIZE) ||
        offset < 0 || offset > index->packs[pack].status.size - size)
        return false;
    struct chunk chunk = {.file = file, .pack = (size_t)pack, .number = number, .offset = offset, .size = size};
    TEXT_COPY(chunk.digest, digest);
    index_add_chunk(index, &chunk);
    *next = number + 1;
    return true;
}

static bool file_name_valid(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && !streq(name, ".") && !streq(name, "..");
}

static bool parse_file(json_t *entry, struct index *index)
{
    const char *name;
    json_int_t size;
    json_t *chunks;
    if (json_unpack(entry, "{ss sI so}", "name", &name, "size", &size, "chunks", &chunks) < 0 ||
        !file_name_valid(name) || size < 0 || size > FILE_SIZE_MAX || !json_is_array(chunks))
        return false;
    if (index->file_count > 0 && strcmp(index->files[index->file_count - 1].name, name) >= 0)
        return false; /* They are sorted, and so none comes twice. */
    index_add_file(index, name, size);
    int64_t next = 0;
    for (size_t i = 0; i < json_array_size(chunks); i++)
        if (!parse_chunk(json_array_get(chunks, i), index, &next))
            return false;
    return true;
}

static bool parse_origin(json_t *entry, struct index *index)
{
    const char *digest;
    json_int_t file, next = 0;
    json_t *spans;
    if (json_unpack(entry, "{sI ss so}", "file", &file, "digest", &digest, "spans", &spans) < 0 || file < 0 ||
        file >= (json_int_t)index->file_count || !hex_valid(digest, DIGEST_SIZE - 1))
        return false;
    index->origin.file = (size_t)file;
    TEXT_COPY(index->origin.digest, digest);
    for (size_t i = 0; i < json_array_size(spans); i++) {
        json_int_t first, count;
        if (json_unpack(json_array_get(spans, i), "[II!]", &first, &count) < 0 || first < next || count <= 0 ||
            count > howmany(index->files[file].size, CHUNK_SIZE) - first)
            return false;
        index_add_span(index, (struct span){first, count});
        next = first + count;
    }
    return index->origin.span_count > 0;
}

/* A chunk's zeroes are not written, so the origin would show through them. */
static bool origin_overlaps_chunks(const struct index *index)
{
    const struct span *span = index->origin.spans, *end = span + index->origin.span_count;
    for (size_t i = 0; i < index->chunk_count; i++) {
        const struct chunk *chunk = &index->chunks[i];
        if (chunk->file != index->origin.file)
            continue;
        while (span < end && span->first + span->count <= chunk->number)
            span++;
        if (span < end && span->first <= chunk->number)
            return true;
    }
    return false;
}

int index_parse(const char *text, size_t size, struct index *index, struct error *err)
{
    cleanup_json json_t *root = NULL;
    int version = parse_versioned(text, size, "index", VERSION_WITH_ORIGIN, &root, err);
    if (version < 0)
        return version;
    json_t *packs = json_object_get(root, "packs"), *files = json_object_get(root, "files");
    bool valid = json_is_array(packs) && json_is_array(files);
    for (size_t i = 0; valid && i < json_array_size(packs); i++)
        valid = parse_pack(json_array_get(packs, i), index);
    for (size_t i = 0; valid && i < json_array_size(files); i++)
        valid = parse_file(json_array_get(files, i), index);
    if (valid && version == VERSION_WITH_ORIGIN)
        valid = parse_origin(json_object_get(root, "origin"), index) && !origin_overlaps_chunks(index);
    return valid ? 0 : error_say(err, EBADMSG, "the index is malformed");
}

char *receipt_format(const struct receipt *receipt)
{
    json_t *packs = json_array();
    for (size_t i = 0; i < receipt->pack_count; i++)
        json_array_append_new(packs, json_string(receipt->packs[i]));
    cleanup_json json_t *root = json_pack("{si ss ss ss sI ss so}", "version", VERSION, "node", receipt->node, "key",
                                          receipt->fingerprint, "index", receipt->index, "size",
                                          (json_int_t)receipt->size, "digest", receipt->digest, "packs", packs);
    struct buf text = {0};
    json_write(&text, root);
    return buf_take_string(&text);
}

int receipt_parse(const char *text, struct receipt *ret, struct error *err)
{
    cleanup_json json_t *root = NULL;
    int r = parse_versioned(text, strlen(text), "receipt", VERSION, &root, err);
    if (r < 0)
        return r;
    const char *node, *key, *index, *digest;
    json_int_t size;
    json_t *packs;
    if (json_unpack(root, "{ss ss ss sI ss so}", "node", &node, "key", &key, "index", &index, "size", &size, "digest",
                    &digest, "packs", &packs) < 0 ||
        !backend_word_valid(node) || (*key && !hex_valid(key, FINGERPRINT_SIZE - 1)) || !leaf_is(index, "index") ||
        size <= 0 || size > RECORD_SIZE_MAX(INDEX_SIZE_MAX) || !hex_valid(digest, DIGEST_SIZE - 1) ||
        !json_is_array(packs) || json_array_size(packs) > PACKS_MAX)
        return error_say(err, EBADMSG, "the receipt is malformed");

    *ret = (struct receipt){.size = size, .pack_count = json_array_size(packs)};
    TEXT_COPY(ret->node, node);
    TEXT_COPY(ret->fingerprint, key);
    TEXT_COPY(ret->index, index);
    TEXT_COPY(ret->digest, digest);
    for (size_t i = 0; i < ret->pack_count; i++) {
        const char *leaf = json_string_value(json_array_get(packs, i));
        if (!leaf_is(leaf, "pack"))
            return error_say(err, EBADMSG, "the receipt is malformed");
        TEXT_COPY(ret->packs[i], leaf);
    }
    return 0;
}
