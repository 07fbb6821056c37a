/* Built-in values at rest. Version 1 of the sealed form is
 *
 *   "1:" + the key's fingerprint + ":" + base64(nonce, value under AES-256-GCM, tag)
 *
 * with keys as in engine/cipher.h, from the domain "alcove secret 1" and the name "TENANT/ID/VERSION". A value that is
 * moved to another row, or left from another version, therefore does not decrypt. Any thread. */
#pragma once

#include "engine/cipher.h"
#include "engine/secret/record.h"

/* Blocks. With `make`, a missing file is made, for root alone. */
int seal_load_key(const char *path, bool make, struct cipher_key *ret, struct error *err);

/* Sets record->sealed. */
int seal_value(const struct cipher_key *key, struct secret_record *record, const char *value, struct error *err);
/* Whether the record's value was sealed with this key, which may be an empty one. */
bool seal_fits(const struct cipher_key *key, const struct secret_record *record);
/* NULL if it was not, or has been altered. */
char *seal_open(const struct cipher_key *key, const struct secret_record *record);
