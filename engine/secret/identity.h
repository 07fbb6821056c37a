/* Identity tokens: JWT-SVIDs, signed with ES256, that say which sandbox a request comes from. */
#pragma once

#include "common/authority.h"
#include "engine/record.h"

struct identity {
    struct authority authority; /* Only its key is used. */
    char *issuer, *trust_domain;
    char *header;    /* Of every token, encoded. */
    json_t *key_set; /* A JWK Set. */
};

/* Blocks. Makes the file if it is missing. */
int identity_open(struct identity *identity, const char *path, const char *issuer, struct error *err);
void identity_close(struct identity *identity);

char *identity_token(const struct identity *identity, const struct sandbox_record *sandbox, const char *audience,
                     int64_t now);
