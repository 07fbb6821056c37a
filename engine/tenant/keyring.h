/* API keys. The database holds only their digests; a key has 160 random bits, so a plain hash is enough. */
#pragma once

#include "engine/store/store.h"

#define DEFAULT_TENANT "default"

struct keyring {
    struct key_record *keys;
    size_t count;
    char *initial; /* The default tenant's key itself. */
};

/* Makes the default tenant's key if the file at `path` holds none, so removing that file replaces the key. */
int keyring_open(struct keyring *keyring, struct store *store, const char *path, struct error *err);
void keyring_close(struct keyring *keyring);

/* Returns the id of the key's tenant, or NULL. Does not block. */
const char *keyring_tenant(const struct keyring *keyring, const char *key);
/* A MAC that only this server can make, and that changes when the default tenant's key is replaced. */
char *keyring_sign(const struct keyring *keyring, const char *text, char mac[static DIGEST_SIZE]);
