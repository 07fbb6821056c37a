/* The roster in memory, so that no request waits for the database. That holds only the keys' digests; a key has 160
 * random bits, so a plain hash is enough. */
#pragma once

#include "engine/store/store.h"
#include "engine/tenant/tenants.h"

struct keyring {
    struct roster roster;
    struct keyring_entry {
        const char *digest;
        const struct key_record *key;
    } * by_digest;
    size_t digest_count;
    int64_t *spent_until; /* For each tenant: when its requests so far will have been paid for, in microseconds. */
    char *initial;        /* The default tenant's key itself. */
    struct task *on_change;
};

#define KEY_VARIABLE "ALCOVE_API_KEY"

/* For a key that the operator has chosen. The second puts it into the file, unless it is there. */
int keyring_check_chosen(const char *key, struct error *err);
int keyring_choose(const char *path, const char *key, struct error *err);
int keyring_read_or_make(const char *path, char **ret_key, struct error *err);
/* Makes the default tenant's key if the file at `path` holds none, so removing that file replaces the key. */
int keyring_open(struct keyring *keyring, struct store *store, const char *path, struct error *err);
/* Takes the roster's arrays. */
void keyring_replace(struct keyring *keyring, struct roster roster);
void keyring_close(struct keyring *keyring);

/* Makes a key, and notes its digest and hint in the record. */
char *key_mint(struct key_record *record, char text[static KEY_TEXT_SIZE]);
/* NULL unless that is a key's digest, or was before its latest rotation. */
const struct key_record *keyring_find(const struct keyring *keyring, const char *digest);
