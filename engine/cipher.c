#include "engine/cipher.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "common/encoding.h"
#include "common/file.h"

#define TAG_SIZE (CIPHER_OVERHEAD - CIPHER_NONCE_SIZE)

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

static void derive(const struct cipher_key *key, const char *purpose, const char *detail,
                   uint8_t ret[static CIPHER_KEY_SIZE])
{
    cleanup_free char *label = xasprintf("%s %s%s", key->domain, purpose, detail);
    if (!HMAC(EVP_sha256(), key->bytes, sizeof(key->bytes), (const uint8_t *)label, strlen(label), ret, NULL))
        abort();
}

int cipher_read_key(const char *path, const char *domain, struct cipher_key *ret, struct error *err)
{
    cleanup_free char *text = NULL;
    int r = file_read(AT_FDCWD, path, &text, err);
    if (r < 0)
        return error_wrap(err, r, "read the encryption key");
    size_t length = strlen(text), end = length, size = 0;
    while (end > 0 && isspace((unsigned char)text[end - 1]))
        text[--end] = '\0';
    bool valid = OPENSSL_hexstr2buf_ex(ret->bytes, sizeof(ret->bytes), &size, text, '\0') && size == CIPHER_KEY_SIZE;
    explicit_bzero(text, length);
    if (!valid)
        return error_say(err, EINVAL, "the encryption key in %s must be 64 hex digits, as from `openssl rand -hex 32`",
                         path);

    uint8_t sum[CIPHER_KEY_SIZE];
    ret->domain = domain;
    derive(ret, "fingerprint", "", sum);
    hex_encode(ret->fingerprint, sum, FINGERPRINT_SIZE / 2);
    return 0;
}

static bool apply(const struct cipher_key *key, const char *name, bool encrypt, uint8_t *record, size_t size)
{
    uint8_t object_key[CIPHER_KEY_SIZE], *text = record + CIPHER_NONCE_SIZE, *tag = text + size;
    derive(key, "object ", name, object_key);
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

bool cipher_encrypt(const struct cipher_key *key, const char *name, void *record, size_t size)
{
    random_bytes(record, CIPHER_NONCE_SIZE);
    return apply(key, name, true, record, size);
}

bool cipher_decrypt(const struct cipher_key *key, const char *name, void *record, size_t size)
{
    return apply(key, name, false, record, size);
}
