#include "engine/tenant/keyring.h"

#include "common/encoding.h"
#include "common/file.h"

/* Some SDK releases refuse a key of any other shape. */
#define KEY_PREFIX "e2b_"
#define KEY_DIGITS 40

static int read_or_make_key(const char *path, char **ret, struct error *err)
{
    int r = file_read(AT_FDCWD, path, ret, err);
    if (r >= 0 && !hex_valid(startswith(*ret, KEY_PREFIX), KEY_DIGITS))
        return error_say(err, EINVAL, "%s must hold " KEY_PREFIX " and %d hex digits: remove it to get a new key", path,
                         KEY_DIGITS);
    if (r != -ENOENT)
        return r;

    char digits[KEY_DIGITS + 1];
    *ret = xasprintf(KEY_PREFIX "%s", hex_random(digits, sizeof(digits)));
    cleanup_free char *line = xasprintf("%s\n", *ret);
    return file_replace(path, 0600, line, strlen(line), err);
}

int keyring_open(struct keyring *keyring, struct store *store, const char *path, struct error *err)
{
    int r = read_or_make_key(path, &keyring->initial, err);
    const char *key = keyring->initial;
    if (r >= 0)
        r = store_list_keys(store, &keyring->keys, &keyring->count, err);
    if (r < 0 || keyring_tenant(keyring, key))
        return r;

    free(TAKE(keyring->keys));
    r = store_put_key(store, DEFAULT_TENANT, "initial", digest_of(key, strlen(key), (char[DIGEST_SIZE]){0}), err);
    return r < 0 ? r : store_list_keys(store, &keyring->keys, &keyring->count, err);
}

void keyring_close(struct keyring *keyring)
{
    free(keyring->keys);
    free(keyring->initial);
    *keyring = (struct keyring){0};
}

const char *keyring_tenant(const struct keyring *keyring, const char *key)
{
    if (!key)
        return NULL;
    char digest[DIGEST_SIZE];
    digest_of(key, strlen(key), digest);
    for (size_t i = 0; i < keyring->count; i++)
        if (secret_equal(keyring->keys[i].digest, digest))
            return keyring->keys[i].tenant;
    return NULL;
}

char *keyring_sign(const struct keyring *keyring, const char *text, char mac[static DIGEST_SIZE])
{
    return keyed_digest(keyring->initial, text, mac);
}
