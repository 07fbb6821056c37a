/* Ids and digests, as lowercase hex. */
#pragma once

#include "common/error.h"

#define ID_SIZE 33
#define SLOT_SIZE 17
#define SHA256_SIZE 32
#define DIGEST_SIZE (2 * SHA256_SIZE + 1)

/* A UUIDv7 with all 74 spare bits random: a public port is guarded by nothing but its sandbox's id. */
char *id_new(char id[static ID_SIZE]);
#define UUID_SIZE 37
/* With hyphens. */
char *id_format_uuid(const char *id, char text[static UUID_SIZE]);
/* Leaves `id` alone unless the text is a UUID, with or without its hyphens. */
bool id_parse_uuid(const char *text, char id[static ID_SIZE]);
/* When it was made. */
int64_t id_time(const char *id);

void sha256(const void *data, size_t size, uint8_t sum[static SHA256_SIZE]);
char *digest_of(const void *data, size_t size, char digest[static DIGEST_SIZE]);
/* HMAC-SHA-256. */
char *keyed_digest(const char *key, const char *text, char digest[static DIGEST_SIZE]);
int digest_of_file(const char *path, char digest[static DIGEST_SIZE], struct error *err);

/* Takes as long wherever they differ. */
bool secret_equal(const char *a, const char *b);
