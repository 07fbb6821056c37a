/* The credentials that sandboxes use and never hold. Loop thread only. */
#pragma once

#include "egress/placeholder.h"
#include "engine/datadir.h"
#include "engine/store/store.h"

struct secrets;

/* `settings` is the operator's "secrets" section, or NULL. `issuer` is the server's URL as its clients know it. */
int secrets_open(const json_t *settings, const char *issuer, const struct datadir *datadir, struct store *store,
                 struct secrets **ret, struct error *err);
/* Finds what that would refuse in the settings, as far as it does not depend on what is stored. */
int secrets_check(const json_t *settings, struct error *err);
/* Whether work is under way that closing has to wait for. */
bool secrets_busy(const struct secrets *secrets);
void secrets_close(struct secrets *secrets);

/* One request of a sandbox, on its way over verified TLS to a host for which its policy has these placeholders. */
struct secret_demand {
    const struct sandbox_record *sandbox;
    const char *host;
    uint16_t port;
    json_t *placeholders; /* An array of whole ones (egress/placeholder.h), each once. */
    json_t *tokens;       /* The audience of each identity token by its name, or NULL. */
};

/* `values` has the text for each placeholder. Or `error` says why not, in words that the guest may see: EACCES if one
 * is missing, expired or not for this host, EDQUOT if it is over its rate, EAGAIN if its backend does not answer.
 * The values are wiped when this returns. */
typedef void secrets_callback(void *data, json_t *values, const struct error *error);

/* Calls back exactly once, possibly before it returns. The demand need not outlive this call. */
void secrets_resolve(struct secrets *secrets, const struct secret_demand *demand, secrets_callback *done, void *data);

/* What verifies identity tokens: their "iss", and a JWK Set. */
const char *secrets_issuer(const struct secrets *secrets);
json_t *secrets_key_set(const struct secrets *secrets);

/* The rest is for the APIs. A record is valid until the caller returns to the loop. */

#define SECRET_ID_PREFIX "sec_" /* No name begins so, and an API can tell ids from names by it. */

/* A tenant's secret, by its id, or by its name if the id is empty. */
struct secret_ref {
    const char *tenant;
    char id[ID_SIZE], name[NAME_SIZE];
};

/* Lowercases a name, and drops the spaces around it. */
int secret_name_parse(const char *text, char ret[static NAME_SIZE], struct error *err);
/* The text that stands for it in a rule, allocated. */
char *secret_placeholder(const struct secret_record *secret);
/* Another, for rules that the server writes. It fits no later secret of the same name. It also passes for a randomized
 * one, so no API may take it from a caller. */
#define SECRET_BY_ID PLACEHOLDER_SECRET SECRET_ID_PREFIX
/* The secret that a whole placeholder of either kind stands for, or NULL. */
const struct secret_record *secrets_behind(const struct secrets *secrets, const char *tenant, const char *placeholder);

const struct secret_record *secrets_find(const struct secrets *secrets, const struct secret_ref *ref);
/* Walks those of all tenants, in no particular order. Start with NULL. */
const struct secret_record *secrets_next(const struct secrets *secrets, const struct secret_record *previous);

/* All that can be said of a secret besides its value. Each pointer may be NULL. */
struct secret_terms {
    const char *source;
    struct secret_scope scope;
    json_t *labels;
};

struct secret_request {
    struct secret_ref ref;
    const char *value;                /* Empty for a secret that has a source. */
    const struct secret_terms *terms; /* NULL: none for a new secret, and an old one keeps those that it has. */

    /* For a new one. If a secret was made with this key, that is the outcome, and nothing changes. */
    struct idempotency idempotency;
    bool randomized;
    bool same_value; /* A repeat must have that too, which no stored fingerprint may cover. */
};

/* EINVAL: the request is wrong. ENOENT: there is no such secret. EBUSY: the name is taken, or the secret is the
 * operator's. EKEYREJECTED: the caller may not use that source, or those hosts. ETOOMANYREFS: the tenant has too many.
 * EEXIST: the idempotency key was used for another request. ENOKEY: the key of the stored values is missing. */
typedef void secret_change_callback(void *data, const struct secret_record *secret, const struct error *error);

/* Changes are made in the order asked. Each calls back once, possibly before it returns; on success, the change is
 * synced and in force. The request need not outlive the call. */
void secrets_create(struct secrets *secrets, const struct secret_request *request, secret_change_callback *done,
                    void *data);
void secrets_update(struct secrets *secrets, const struct secret_request *request, secret_change_callback *done,
                    void *data);
void secrets_delete(struct secrets *secrets, const struct secret_ref *ref, secret_change_callback *done, void *data);

typedef void secret_trail_callback(void *data, const struct secret_event *events, size_t count,
                                   const struct error *error);

/* Also of a deleted secret; a name then means the last that had it. The error is ENOENT if there is no trail. */
void secrets_read_trail(struct secrets *secrets, const struct secret_ref *ref, secret_trail_callback *done, void *data);

/* From now on, `report` is told of uses and refusals, a moment after each and with like ones counted together. */
typedef void secret_reporter(void *data, const struct secret_event *event);
void secrets_report_uses(struct secrets *secrets, secret_reporter *report, void *data);

/* Reads them all again, for what other nodes have changed. */
void secrets_reload(struct secrets *secrets, secret_change_callback *done, void *data);
