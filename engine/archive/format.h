/* What a stored copy consists of. Every later release must read this, so a change needs a new version beside it.
 *
 * Version 1. A file is cut into chunks of 1 MiB, of which the last may be shorter. Chunks of zeroes are left out. There
 * are two kinds of object, each named by an id of 32 hex digits that says nothing about its content:
 *
 *   NODE/ID.pack    chunks, a record each (see codec.h), with nothing between them
 *   NODE/ID.index   one record, of this JSON:
 *
 *     {"version": 1,
 *      "packs": [{"name": "ID.pack", "size": BYTES, "stamp": TEXT}, ...],
 *      "files": [{"name": TEXT, "size": BYTES, "chunks": [[NUMBER, SHA-256, PACK, OFFSET, BYTES], ...]}, ...]}
 *
 * Files are sorted by name, bytewise, and chunks by number.
 * A chunk has its number in the file, the digest of its content, its pack's position in the list, and where its record
 * lies in that pack. Chunks may share a record. A stamp is what the back end said of the pack when it was new.
 *
 * The receipt is not stored with the objects. It names them all, so that a sweep needs neither a read nor the key:
 *
 *     {"version": 1, "node": NODE, "key": FINGERPRINT or "",
 *      "index": "ID.index", "size": BYTES, "digest": SHA-256, "packs": ["ID.pack", ...]}
 *
 * Its size and digest are those of the index object as stored. Digests are in lowercase hex.
 *
 * Version 2 is of the index alone, and is written only if a file has chunks in common with its origin. It adds:
 *
 *     "origin": {"file": POSITION, "digest": SHA-256, "spans": [[NUMBER, COUNT], ...]}
 *
 * The chunks in these spans, which are sorted, are not among the file's "chunks". They are the bytes at the same offset
 * of the file with that digest, and zeroes past its end. A chunk that is in neither list is zeroes, as before, whatever
 * the origin has there. */
#pragma once

#include "common/buf.h"
#include "engine/archive/backend.h"
#include "engine/archive/codec.h"
#include "engine/id.h"

#define CHUNK_SIZE MIB(1)
#define INDEX_SIZE_MAX MIB(256) /* Enough for 2 TiB of content. */
#define FILE_SIZE_MAX GIB(16384)
#define PACKS_MAX 32
#define LEAF_SIZE (ID_SIZE + 8)

struct pack {
    char leaf[LEAF_SIZE];
    struct object_status status;
};

struct chunk {
    size_t file, pack; /* Positions in the index's lists. */
    int64_t number;
    int64_t offset, size; /* Of the record. */
    char digest[DIGEST_SIZE];
};

struct index_file {
    char *name;
    int64_t size;
};

struct span {
    int64_t first, count; /* Of chunks. */
};

/* Without spans there is none. */
struct index_origin {
    size_t file;
    char digest[DIGEST_SIZE];
    struct span *spans;
    size_t span_count;
};

/* All zeroes is an empty one. */
struct index {
    struct pack packs[PACKS_MAX];
    struct index_file *files;
    struct chunk *chunks; /* In the order of their files. */
    size_t pack_count, file_count, chunk_count;
    struct index_origin origin;
};

struct receipt {
    char node[256], fingerprint[FINGERPRINT_SIZE];
    char index[LEAF_SIZE], digest[DIGEST_SIZE];
    int64_t size;
    char packs[PACKS_MAX][LEAF_SIZE];
    size_t pack_count;
};

/* `kind` is "pack", "index", or "probe" for an object that is removed at once. */
char *leaf_new(const char *kind, char leaf[static LEAF_SIZE]);
bool leaf_is(const char *leaf, const char *kind);

void index_add_file(struct index *index, const char *name, int64_t size);
void index_add_chunk(struct index *index, const struct chunk *chunk);
/* Notes chunks that the origin has. They must come after those noted so far. */
void index_add_span(struct index *index, struct span span);
void index_done(struct index *index);
#define cleanup_index __attribute__((cleanup(index_done)))

/* The length of a chunk's content. */
static inline size_t chunk_length(const struct index *index, const struct chunk *chunk)
{
    return (size_t)MIN(CHUNK_SIZE, index->files[chunk->file].size - chunk->number * CHUNK_SIZE);
}

int index_format(const struct index *index, struct buf *out, struct error *err);
char *receipt_format(const struct receipt *receipt);

/* These check every name and number. They fail with -EBADMSG, or with -ENOTSUP for a later release's version. An index
 * must start empty, and needs index_done() even after a failure. */
int index_parse(const char *text, size_t size, struct index *index, struct error *err);
int receipt_parse(const char *text, struct receipt *ret, struct error *err);
