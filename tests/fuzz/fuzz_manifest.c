/* What describes a snapshot: its manifest in the database, and the receipt, index and records of a stored copy. What is
 * accepted can be written and read again unchanged, and names nothing outside its own files and packs. */
#include "engine/archive/format.h"
#include "engine/snapshot/manifest.h"
#include "fuzz.h"

static void check_bounds(const struct index *index)
{
    for (size_t i = 0; i < index->file_count; i++)
        check(!strchr(index->files[i].name, '/') && !streq(index->files[i].name, ".."));
    for (size_t i = 0; i < index->chunk_count; i++) {
        const struct chunk *chunk = &index->chunks[i];
        check(chunk->file < index->file_count && chunk->pack < index->pack_count);
        check(chunk->offset >= 0 && chunk->offset + chunk->size <= index->packs[chunk->pack].status.size);
        check(chunk_length(index, chunk) > 0 && chunk_length(index, chunk) <= CHUNK_SIZE);
    }
    for (size_t i = 0; i < index->origin.span_count; i++) {
        const struct span *span = &index->origin.spans[i];
        check(span->first >= 0 && (span->first + span->count - 1) * CHUNK_SIZE < index->files[index->origin.file].size);
    }
}

static bool read_index(struct input input)
{
    cleanup_index struct index index = {0}, again = {0};
    cleanup_buf struct buf text = {0}, text_again = {0};
    if (index_parse(input.data, input.size, &index, NULL) < 0)
        return false;
    check_bounds(&index);
    check(index_format(&index, &text, NULL) >= 0 && index_parse(buf_data(&text), text.size, &again, NULL) >= 0);
    check(index_format(&again, &text_again, NULL) >= 0 && bufs_equal(&text, &text_again));
    return true;
}

static bool read_receipt(const char *text)
{
    struct receipt receipt, again;
    if (receipt_parse(text, &receipt, NULL) < 0)
        return false;
    cleanup_free char *written = receipt_format(&receipt);
    check(!strchr(receipt.node, '/') && receipt_parse(written, &again, NULL) >= 0);
    cleanup_free char *written_again = receipt_format(&again);
    check(streq(written, written_again));
    return true;
}

/* The scratch directory has none of its files, so it can only be refused. */
static bool read_manifest(const char *text)
{
    check(manifest_check(fuzz_scratch(), text, true, NULL) == -EBADMSG);
    return manifest_has_memory(text);
}

static bool read_record(struct input input)
{
    static struct codec codec;
    cleanup_buf struct buf content = {0};
    bool valid = codec_decode(&codec, "leaf", input.data, input.size, KIB(4), &content, NULL) >= 0;
    check(content.size <= KIB(4));
    return valid;
}

static bool run(struct input input)
{
    cleanup_free char *text = xstrndup(input.data, input.size);
    return read_index(input) || read_receipt(text) || read_manifest(text) || read_record(input);
}

#define ID "0123456789abcdef0123456789abcdef"
#define DIGEST "\"" ID ID "\""

static const struct input seeds[] = {
    SEED("{\"version\":2,\"packs\":[{\"name\":\"" ID ".pack\",\"size\":90,\"stamp\":\"s\"}],\"files\":["
         "{\"name\":\"disk\",\"size\":9000000,\"chunks\":[[1," DIGEST ",0,10,20]]},"
         "{\"name\":\"e\",\"size\":0,\"chunks\":[]}],"
         "\"origin\":{\"file\":0,\"digest\":" DIGEST ",\"spans\":[[0,1],[2,3]]}}"),
    SEED("{\"version\":1,\"node\":\"n\",\"key\":\"0123456789abcdef\",\"index\":\"" ID ".index\",\"size\":1,"
         "\"digest\":" DIGEST ",\"packs\":[\"" ID ".pack\"]}"),
    SEED("{\"version\":1,\"files\":{\"disk\":\"1:2.000000003\",\"pages.img\":\"1:0123456789abcdef\"}}"),
    SEED("\x28\xb5\x2f\xfd\x20\2\x11\0\0hi"),
};

FUZZ_TARGET(manifest)
