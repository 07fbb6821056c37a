/* Turns a chunk or an index into the record that is stored, and back. Records of version 1:
 *
 *   without a key   one zstd frame, which states its content's size
 *   with a key      a random nonce (12 bytes), that frame under AES-256-GCM, and the tag (16 bytes)
 *
 * Each object has a key of its own, so that no key sees enough nonces for two to collide. With K the operator's 32
 * bytes, it is HMAC-SHA-256(K, "alcove archive 1 object " + the object's leaf name). A key's fingerprint is the first 8
 * bytes of HMAC-SHA-256(K, "alcove archive 1 fingerprint"), in hex. */
#pragma once

#include <zstd.h>

#include "common/buf.h"
#include "common/error.h"

#define FINGERPRINT_SIZE 17
#define RECORD_SIZE_MAX(size) ((int64_t)ZSTD_COMPRESSBOUND((size_t)(size)) + 28)

struct codec_key {
    uint8_t bytes[32];
    char fingerprint[FINGERPRINT_SIZE]; /* Empty if there is no key. */
};

int codec_read_key(const char *path, struct codec_key *ret, struct error *err);

/* For one thread. Set `key`, or leave it NULL to go without encryption, and zero the rest. */
struct codec {
    const struct codec_key *key;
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
