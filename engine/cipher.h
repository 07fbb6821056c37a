/* AES-256-GCM under an operator's key. Any thread.
 *
 * Nothing is encrypted with that key itself. Each object has one of its own, HMAC-SHA-256(key, domain + " object " +
 * its name), which binds it to its name and lets no key see enough nonces for two to collide. A key's fingerprint is
 * the first 8 bytes of HMAC-SHA-256(key, domain + " fingerprint"), in hex. */
#pragma once

#include "common/error.h"

#define CIPHER_KEY_SIZE 32
#define CIPHER_NONCE_SIZE 12
#define CIPHER_OVERHEAD (CIPHER_NONCE_SIZE + 16)
#define FINGERPRINT_SIZE 17

struct cipher_key {
    uint8_t bytes[CIPHER_KEY_SIZE];
    const char *domain;                 /* Keeps apart the uses of one key file. */
    char fingerprint[FINGERPRINT_SIZE]; /* Empty if there is no key. */
};

/* The file holds 64 hex digits. `domain` must outlive the key. */
int cipher_read_key(const char *path, const char *domain, struct cipher_key *ret, struct error *err);

/* Both work in place on a record: a nonce, `size` bytes of text, and a tag. Encrypting fills in the first and last. */
bool cipher_encrypt(const struct cipher_key *key, const char *name, void *record, size_t size);
bool cipher_decrypt(const struct cipher_key *key, const char *name, void *record, size_t size);
