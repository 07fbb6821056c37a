#include "engine/secret/seal.h"

#include <inttypes.h>

#include "common/encoding.h"
#include "common/file.h"
#include "engine/secret/wipe.h"

#define KEY_DOMAIN "alcove secret 1"
#define FORMAT "1:"

int seal_load_key(const char *path, bool make, struct cipher_key *ret, struct error *err)
{
    int r = cipher_read_key(path, KEY_DOMAIN, ret, err);
    if (r != -ENOENT || !make)
        return r;
    char line[2 * CIPHER_KEY_SIZE + 1];
    hex_random(line, sizeof(line));
    line[sizeof(line) - 1] = '\n';
    r = file_replace(path, 0600, line, sizeof(line), err);
    explicit_bzero(line, sizeof(line));
    return r < 0 ? r : cipher_read_key(path, KEY_DOMAIN, ret, err);
}

static char *name_of(const struct secret_record *record)
{
    return xasprintf("%s/%s/%" PRId64, record->tenant, record->id, record->version);
}

int seal_value(const struct cipher_key *key, struct secret_record *record, const char *value, struct error *err)
{
    cleanup_free char *name = name_of(record);
    cleanup_wiped_buf struct buf box = {0};
    size_t size = strlen(value);
    memcpy(buf_reserve(&box, size + CIPHER_OVERHEAD) + CIPHER_NONCE_SIZE, value, size + 1);
    if (!cipher_encrypt(key, name, buf_data(&box), size))
        return error_say(err, EIO, "OpenSSL cannot encrypt");

    struct buf text = {0};
    buf_printf(&text, FORMAT "%s:", key->fingerprint);
    base64_encode(&text, buf_data(&box), size + CIPHER_OVERHEAD);
    record->sealed = buf_take_string(&text);
    return 0;
}

/* NULL if the format or the key is another. */
static const char *payload_of(const struct cipher_key *key, const struct secret_record *record)
{
    return startswith(startswith(startswith(record->sealed, FORMAT), key->fingerprint), ":");
}

bool seal_fits(const struct cipher_key *key, const struct secret_record *record)
{
    return !isempty(key->fingerprint) && payload_of(key, record);
}

char *seal_open(const struct cipher_key *key, const struct secret_record *record)
{
    if (!seal_fits(key, record))
        return NULL;
    const char *payload = payload_of(key, record);
    cleanup_free char *name = name_of(record);
    cleanup_wiped_buf struct buf box = {0};
    if (base64_decode(&box, payload, strlen(payload)) < 0 || box.size < CIPHER_OVERHEAD ||
        !cipher_decrypt(key, name, buf_data(&box), box.size - CIPHER_OVERHEAD))
        return NULL;
    return xstrndup(buf_data(&box) + CIPHER_NONCE_SIZE, box.size - CIPHER_OVERHEAD);
}
