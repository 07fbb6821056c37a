#include "engine/id.h"

#include <ctype.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "common/clock.h"
#include "common/encoding.h"

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

char *id_new(char id[static ID_SIZE])
{
    uint8_t bytes[16];
    random_bytes(bytes, sizeof(bytes));
    int64_t now = clock_wall();
    for (int i = 0; i < 6; i++)
        bytes[i] = (uint8_t)(now >> (40 - 8 * i));
    bytes[6] = 0x70 | (bytes[6] & 0x0f);
    bytes[8] = 0x80 | (bytes[8] & 0x3f);
    return hex_encode(id, bytes, sizeof(bytes));
}

char *id_format_uuid(const char *id, char text[static UUID_SIZE])
{
    snprintf(text, UUID_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", id, id + 8, id + 12, id + 16, id + 20);
    return text;
}

bool id_parse_uuid(const char *text, char id[static ID_SIZE])
{
    char digits[ID_SIZE] = "";
    size_t count = 0;
    for (const char *c = text; *c && count < ID_SIZE - 1; c++)
        if (*c != '-')
            digits[count++] = (char)tolower((unsigned char)*c);
    bool valid = hex_valid(digits, ID_SIZE - 1) &&
                 (strcasecmp(text, digits) == 0 || strcasecmp(text, id_format_uuid(digits, (char[UUID_SIZE]){0})) == 0);
    if (valid)
        memcpy(id, digits, ID_SIZE);
    return valid;
}

int64_t id_time(const char *id)
{
    char digits[13];
    TEXT_COPY(digits, id);
    return strtoll(digits, NULL, 16);
}

void sha256(const void *data, size_t size, uint8_t sum[static SHA256_SIZE])
{
    if (!EVP_Digest(data, size, sum, NULL, EVP_sha256(), NULL))
        abort();
}

char *digest_of(const void *data, size_t size, char digest[static DIGEST_SIZE])
{
    uint8_t sum[SHA256_SIZE];
    sha256(data, size, sum);
    return hex_encode(digest, sum, sizeof(sum));
}

char *keyed_digest(const char *key, const char *text, char digest[static DIGEST_SIZE])
{
    uint8_t sum[SHA256_SIZE];
    if (!HMAC(EVP_sha256(), key, (int)strlen(key), (const uint8_t *)text, strlen(text), sum, NULL))
        abort();
    return hex_encode(digest, sum, sizeof(sum));
}

int digest_of_file(const char *path, char digest[static DIGEST_SIZE], struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_set(err, errno, "open %s", path);
    CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit(context, EVP_sha256()))
        return error_say(err, ENOMEM, "cannot start a digest");

    char block[KIB(64)];
    for (ssize_t size; (size = read(fd, block, sizeof(block))) != 0;) {
        if (size < 0)
            return error_set(err, errno, "read %s", path);
        EVP_DigestUpdate(context, block, (size_t)size);
    }
    uint8_t sum[SHA256_SIZE];
    EVP_DigestFinal(context, sum, NULL);
    hex_encode(digest, sum, sizeof(sum));
    return 0;
}

bool secret_equal(const char *a, const char *b)
{
    return a && b && strlen(a) == strlen(b) && CRYPTO_memcmp(a, b, strlen(a)) == 0;
}
