#include "engine/archive/codec.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "common/encoding.h"
#include "common/file.h"

#define LEVEL 1
#define KEY_SIZE 32
#define NONCE_SIZE 12
#define TAG_SIZE 16

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

static void derive(const struct codec_key *key, const char *purpose, const char *detail, uint8_t ret[static KEY_SIZE])
{
    cleanup_free char *label = xasprintf("alcove archive 1 %s%s", purpose, detail);
    if (!HMAC(EVP_sha256(), key->bytes, sizeof(key->bytes), (const uint8_t *)label, strlen(label), ret, NULL))
        abort();
}

int codec_read_key(const char *path, struct codec_key *ret, struct error *err)
{
    cleanup_free char *text = NULL;
    int r = file_read(AT_FDCWD, path, &text, err);
    if (r < 0)
        return error_wrap(err, r, "read the encryption key");
    size_t length = strlen(text), end = length, size = 0;
    while (end > 0 && isspace((unsigned char)text[end - 1]))
        text[--end] = '\0';
    bool valid = OPENSSL_hexstr2buf_ex(ret->bytes, sizeof(ret->bytes), &size, text, '\0') && size == KEY_SIZE;
    explicit_bzero(text, length);
    if (!valid)
        return error_say(err, EINVAL, "the encryption key in %s must be 64 hex digits, as from `openssl rand -hex 32`",
                         path);

    uint8_t sum[KEY_SIZE];
    derive(ret, "fingerprint", "", sum);
    hex_encode(ret->fingerprint, sum, FINGERPRINT_SIZE / 2);
    return 0;
}

void codec_done(struct codec *codec)
{
    ZSTD_freeCCtx(TAKE(codec->compressor));
    ZSTD_freeDCtx(TAKE(codec->decompressor));
}

/* Encrypts or decrypts in place the `size` bytes between a record's nonce and its tag. */
static bool apply_cipher(const struct codec_key *key, const char *leaf, bool encrypt, uint8_t *record, size_t size)
{
    uint8_t object_key[KEY_SIZE], *text = record + NONCE_SIZE, *tag = text + size;
    derive(key, "object ", leaf, object_key);
    CLEANUP(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    bool good = cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, object_key, record, encrypt) > 0 &&
                EVP_CipherUpdate(cipher, text, &written, text, (int)size) > 0 &&
                (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) > 0) &&
                EVP_CipherFinal_ex(cipher, tag, &written) > 0 &&
                (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, tag) > 0);
    explicit_bzero(object_key, sizeof(object_key));
    return good;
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
    uint8_t *record = (uint8_t *)buf_reserve(out, NONCE_SIZE + room + TAG_SIZE);
    size_t frame =
        ZSTD_compressCCtx(codec->compressor, record + (codec->key ? NONCE_SIZE : 0), room, data, size, LEVEL);
    if (ZSTD_isError(frame))
        return error_say(err, EIO, "compress: %s", ZSTD_getErrorName(frame));
    out->size = frame;
    if (!codec->key)
        return 0;

    random_bytes(record, NONCE_SIZE);
    out->size += NONCE_SIZE + TAG_SIZE;
    return apply_cipher(codec->key, leaf, true, record, frame) ? 0 : error_say(err, EIO, "OpenSSL cannot encrypt");
}

int codec_decode(struct codec *codec, const char *leaf, const void *record, size_t size, size_t size_max,
                 struct buf *out, struct error *err)
{
    cleanup_buf struct buf copy = {0};
    if (codec->key) {
        buf_append(&copy, record, size);
        if (size < NONCE_SIZE + TAG_SIZE ||
            !apply_cipher(codec->key, leaf, false, (uint8_t *)buf_data(&copy), size - NONCE_SIZE - TAG_SIZE))
            return error_say(err, EBADMSG, "object %s was altered: it does not decrypt", leaf);
        record = buf_data(&copy) + NONCE_SIZE;
        size -= NONCE_SIZE + TAG_SIZE;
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
