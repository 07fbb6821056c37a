#include "engine/archive/codec.h"

#define LEVEL 1

int codec_read_key(const char *path, struct cipher_key *ret, struct error *err)
{
    return cipher_read_key(path, "alcove archive 1", ret, err);
}

void codec_done(struct codec *codec)
{
    ZSTD_freeCCtx(TAKE(codec->compressor));
    ZSTD_freeDCtx(TAKE(codec->decompressor));
}

int codec_encode(struct codec *codec, const char *leaf, const void *data, size_t size, struct buf *out,
                 struct error *err)
{
    if (!codec->compressor)
        codec->compressor = ZSTD_createCCtx();
    if (!codec->compressor)
        abort();
    buf_clear(out);
    size_t room = ZSTD_compressBound(size);
    uint8_t *record = (uint8_t *)buf_reserve(out, room + CIPHER_OVERHEAD);
    size_t frame =
        ZSTD_compressCCtx(codec->compressor, record + (codec->key ? CIPHER_NONCE_SIZE : 0), room, data, size, LEVEL);
    if (ZSTD_isError(frame))
        return error_say(err, EIO, "compress: %s", ZSTD_getErrorName(frame));
    out->size = frame;
    if (!codec->key)
        return 0;

    out->size += CIPHER_OVERHEAD;
    return cipher_encrypt(codec->key, leaf, record, frame) ? 0 : error_say(err, EIO, "OpenSSL cannot encrypt");
}

int codec_decode(struct codec *codec, const char *leaf, const void *record, size_t size, size_t size_max,
                 struct buf *out, struct error *err)
{
    cleanup_buf struct buf copy = {0};
    if (codec->key) {
        buf_append(&copy, record, size);
        if (size < CIPHER_OVERHEAD || !cipher_decrypt(codec->key, leaf, buf_data(&copy), size - CIPHER_OVERHEAD))
            return error_say(err, EBADMSG, "object %s was altered: it does not decrypt", leaf);
        record = buf_data(&copy) + CIPHER_NONCE_SIZE;
        size -= CIPHER_OVERHEAD;
    }

    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    if (!codec->decompressor)
        abort();
    buf_clear(out);
    unsigned long long stated = ZSTD_getFrameContentSize(record, size); /* Its errors are huge numbers. */
    if (stated > size_max ||
        ZSTD_decompressDCtx(codec->decompressor, buf_reserve(out, stated + 1), stated, record, size) != stated)
        return error_say(err, EBADMSG, "object %s was altered: it does not decompress", leaf);
    out->size = stated;
    return 0;
}
