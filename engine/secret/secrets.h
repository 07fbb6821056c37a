/* The credentials that sandboxes use and never hold. Loop thread only. */
#pragma once

#include "engine/datadir.h"
#include "engine/store/store.h"

struct secrets;

/* `settings` is the operator's "secrets" section, or NULL. `issuer` is the server's URL as its clients know it. */
int secrets_open(const json_t *settings, const char *issuer, const struct datadir *datadir, struct store *store,
                 struct secrets **ret, struct error *err);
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
 * is missing, expired or not for this host, EDQUOT if it is over its rate, EAGAIN if its backend does not answer. */
typedef void secrets_callback(void *data, json_t *values, const struct error *error);

/* Calls back exactly once, possibly before it returns. The demand need not outlive this call. */
void secrets_resolve(struct secrets *secrets, const struct secret_demand *demand, secrets_callback *done, void *data);
