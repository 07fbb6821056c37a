/* The certificate of the front door: the operator's, or one from an authority of this server's. Loop thread only. */
#pragma once

#include "common/tls.h"
#include "server/site.h"

struct certificate;

/* Fails unless it is in date, fits its key, and covers the site's host or at least the names below that. */
int certificate_load(const struct site *site, const char *path, const char *key_path, struct certificate **ret,
                     struct error *err);
/* Likewise, for one that must also cover all that `certificate` does. */
int certificate_load_successor(const struct certificate *certificate, const char *path, const char *key_path,
                               struct certificate **ret, struct error *err);
/* Takes the successor. */
void certificate_replace(struct certificate *certificate, struct certificate *successor);
/* `authority` is in the stored form of common/authority.h. */
int certificate_generate(const struct site *site, const char *authority, struct certificate **ret, struct error *err);
void certificate_free(struct certificate *certificate);
DEFINE_CLEANUP(struct certificate *, certificate_free)

/* For a connection at that time of the wall clock. A generated certificate is renewed halfway through its life. */
SSL_CTX *certificate_context(struct certificate *certificate, int64_t now);

bool certificate_covers_host(const struct certificate *certificate);
bool certificate_covers_sandboxes(const struct certificate *certificate);
int certificate_days_left(const struct certificate *certificate);
/* Whether it leads to an authority that this host trusts. */
int certificate_verify(const struct certificate *certificate, struct error *err);
