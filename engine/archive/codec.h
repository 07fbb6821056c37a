/* Turns a chunk or an index into the record that is stored, and back. Records of version 1:
 *
 *   without a key   one zstd frame, which states its content's size
 *   with a key      a random nonce (12 bytes), that frame under AES-256-GCM, and the tag (16 bytes)
 *
 * Keys are derived as engine/cipher.h says, from the domain "alcove archive 1" and the object's leaf name. */
#pragma once

#include <zstd.h>

#include "common/buf.h"
#include "engine/cipher.h"

#define RECORD_SIZE_MAX(size) ((int64_t)ZSTD_COMPRESSBOUND((size_t)(size)) + CIPHER_OVERHEAD)

int codec_read_key(const char *path, struct cipher_key *ret, struct error *err);

/* For one thread. Set `key`, or leave it NULL to go without encryption, and zero the rest. */
struct codec {
    const struct cipher_key *key;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
};

void codec_done(struct codec *codec);
#define cleanup_codec __attribute__((cleanup(codec_done)))

/* Both replace what `out` holds. `leaf` names the object that the record lies in. */
int codec_encode(struct codec *codec, const char *leaf, const void *data, size_t size, struct buf *out,
                 struct error *err);
/* Fails with -EBADMSG, also if the content is longer than `size_max`. */
int codec_decode(struct codec *codec, const char *leaf, const void *record, size_t size, size_t size_max,
                 struct buf *out, struct error *err);
