/* A private certificate authority, with P-256 keys. Any thread. */
#pragma once

#include <openssl/x509.h>

#include "common/error.h"

DEFINE_CLEANUP(X509 *, X509_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)

struct authority {
    X509 *certificate;
    EVP_PKEY *key;
};

/* The stored form is the certificate and then its key, in PEM. This returns that of the file, which it makes for root
 * alone if it is missing. `title` becomes part of a new one's name. */
int authority_load_or_make(const char *path, const char *title, char **ret_pem, struct error *err);
int authority_parse(const char *pem, struct authority *ret, struct error *err);
void authority_done(struct authority *authority);
/* The part of the stored form that may be shown. */
char *authority_public_part(const char *pem);

EVP_PKEY *authority_new_key(void);
/* A server's certificate for these host names and addresses, or NULL if one cannot be encoded. */
X509 *authority_issue(const struct authority *authority, EVP_PKEY *key, char *const *names, int days);
