/* The secret store's parts, for each other. Every secret is in memory, sealed, so a request touches no database. */
#pragma once

#include "common/worker.h"
#include "engine/secret/fetcher.h"
#include "engine/secret/identity.h"
#include "engine/secret/scope.h"
#include "engine/secret/seal.h"
#include "engine/secret/trail.h"

#define ALIAS_PREFIX "v2." /* No name has a dot. */

struct secret {
    struct secret_record record; /* First, so that a pointer to one is a pointer to the other. */
    struct targets hosts;
    struct allowance allowance;
    TAILQ_ENTRY(secret) link;
};

struct secrets {
    struct store *store;
    struct fetcher *fetcher;
    struct trail *trail;
    struct identity identity;
    json_t *allowed_sources;

    char *key_path;
    struct cipher_key key; /* Empty until a value has needed one. */

    TAILQ_HEAD(, secret) all;
    STAILQ_HEAD(, change) changes; /* That wait for the writer. */
    struct workers *writer;
};

/* secrets.c */
void secret_free(struct secret *secret);
DEFINE_CLEANUP(struct secret *, secret_free)
struct secret *secret_find(const struct secrets *secrets, const struct secret_ref *ref);
/* Puts one in the place of another, which it frees. Either may be NULL. */
void secret_replace(struct secrets *secrets, struct secret *old, struct secret *new);
/* Makes these the only ones. Empties the records that it takes. */
int secrets_merge(struct secrets *secrets, struct secret_record *records, size_t count, struct error *err);
/* Fails with -EKEYREJECTED for a caller's source that the operator does not allow, or no longer does. */
int secret_source(const struct secrets *secrets, const struct secret_record *secret, struct source *ret,
                  struct error *err);
/* Fails with -ENOKEY if some value is sealed with another key than ours. */
int secrets_check_key(const struct secrets *secrets, struct error *err);

/* change.c */
/* A first version, as yet without a value. */
int secret_draft(const struct secret_ref *ref, const struct secret_terms *terms, struct secret **ret,
                 struct error *err);
/* Makes a draft the version after `old`. */
void secret_succeed(struct secret *draft, const struct secret *old);

/* defined.c: makes the stored secrets agree with the operator's. Blocks. */
int secrets_define(struct secrets *secrets, json_t *definitions, struct error *err);
int secrets_check_definitions(const json_t *settings, struct error *err);
