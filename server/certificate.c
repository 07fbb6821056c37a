/* A connection holds on to the context that it began with, so replacing the certificate disturbs none. */
#include "server/certificate.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "common/authority.h"
#include "common/clock.h"

#define GENERATED_DAYS 90
#define DAY SECONDS(24 * 3600)

DEFINE_CLEANUP(X509_STORE_CTX *, X509_STORE_CTX_free)

struct certificate {
    struct site site;
    SSL_CTX *context;
    const char *path, *key_path; /* Of the operator's, while it is being loaded. */
    struct authority authority;  /* Of a generated one. */
    int64_t issued_at;
};

static X509 *leaf_of(const struct certificate *certificate)
{
    return SSL_CTX_get0_certificate(certificate->context);
}

/* As clients do it: the common name counts for nothing. */
static bool covers(const struct certificate *certificate, const char *name)
{
    return X509_check_host(leaf_of(certificate), name, 0, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT, NULL) == 1;
}

bool certificate_covers_host(const struct certificate *certificate)
{
    const struct site *site = &certificate->site;
    return site_is_address(site) ? X509_check_ip_asc(leaf_of(certificate), site->host, 0) == 1
                                 : covers(certificate, site->host);
}

bool certificate_covers_sandboxes(const struct certificate *certificate)
{
    cleanup_free char *name = xasprintf("80-any.%s", certificate->site.parent);
    return covers(certificate, name);
}

int certificate_days_left(const struct certificate *certificate)
{
    int days = 0, seconds;
    ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(leaf_of(certificate)));
    return days;
}

int certificate_verify(const struct certificate *certificate, struct error *err)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(certificate->context, &chain);
    CLEANUP(SSL_CTX_free) SSL_CTX *client = tls_client_context();
    CLEANUP(X509_STORE_CTX_free) X509_STORE_CTX *trial = X509_STORE_CTX_new();
    SSL_CTX_set_default_verify_paths(client);
    if (!trial || !X509_STORE_CTX_init(trial, SSL_CTX_get_cert_store(client), leaf_of(certificate), chain))
        abort();
    if (X509_verify_cert(trial) == 1)
        return 0;
    return error_say(err, EKEYREJECTED, "%s", X509_verify_cert_error_string(X509_STORE_CTX_get_error(trial)));
}

static int refuse_file(const char *path, const char *expected, struct error *err)
{
    unsigned long code = ERR_peek_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return error_set(err, ERR_GET_REASON(code), "open %s", path);
    return error_say(err, EINVAL, "%s does not hold %s", path, expected);
}

static int read_files(struct certificate *certificate, struct error *err)
{
    SSL_CTX *context = certificate->context = tls_server_context();
    SSL_CTX_set_default_passwd_cb_userdata(context, (char[]){""}); /* Else OpenSSL would ask at the terminal. */
    ERR_clear_error();
    int r = 0;
    if (!SSL_CTX_use_certificate_chain_file(context, certificate->path))
        r = refuse_file(certificate->path, "a usable certificate in PEM", err);
    else if (!SSL_CTX_use_PrivateKey_file(context, certificate->key_path, SSL_FILETYPE_PEM) ||
             !SSL_CTX_check_private_key(context))
        r = refuse_file(certificate->key_path, "the certificate's key, in PEM and without a passphrase", err);
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    if (r < 0)
        return r;

    if (X509_cmp_current_time(X509_get0_notAfter(leaf_of(certificate))) <= 0)
        return error_say(err, EKEYEXPIRED, "%s has expired", certificate->path);
    if (X509_cmp_current_time(X509_get0_notBefore(leaf_of(certificate))) >= 0)
        return error_say(err, EINVAL, "%s is not valid yet", certificate->path);
    if (!certificate_covers_host(certificate) && !certificate_covers_sandboxes(certificate))
        return error_say(err, EINVAL, "%s is for neither %s nor *.%s", certificate->path, certificate->site.host,
                         certificate->site.parent);
    return 0;
}

int certificate_load(const struct site *site, const char *path, const char *key_path, struct certificate **ret,
                     struct error *err)
{
    CLEANUP(certificate_free) struct certificate *certificate = xzalloc(sizeof(*certificate));
    *certificate = (struct certificate){.site = *site, .path = path, .key_path = key_path};
    int r = read_files(certificate, err);
    if (r >= 0)
        *ret = TAKE(certificate);
    return r;
}

int certificate_load_successor(const struct certificate *certificate, const char *path, const char *key_path,
                               struct certificate **ret, struct error *err)
{
    CLEANUP(certificate_free) struct certificate *fresh = NULL;
    int r = certificate_load(&certificate->site, path, key_path, &fresh, err);
    if (r < 0)
        return r;
    if (certificate_covers_host(fresh) < certificate_covers_host(certificate) ||
        certificate_covers_sandboxes(fresh) < certificate_covers_sandboxes(certificate))
        return error_say(err, EINVAL, "%s lacks a name that clients are using, %s or *.%s", path,
                         certificate->site.host, certificate->site.parent);
    *ret = TAKE(fresh);
    return 0;
}

void certificate_replace(struct certificate *certificate, struct certificate *successor)
{
    SSL_CTX_free(certificate->context);
    certificate->context = TAKE(successor->context);
    certificate_free(successor);
}

static bool issue(struct certificate *certificate, int64_t now)
{
    struct site *site = &certificate->site;
    cleanup_free char *wildcard = site_is_address(site) ? NULL : xasprintf("*.%s", site->parent);
    char *names[] = {site->host, wildcard, NULL};
    CLEANUP(EVP_PKEY_free) EVP_PKEY *key = authority_new_key();
    CLEANUP(X509_free) X509 *leaf = authority_issue(&certificate->authority, key, names, GENERATED_DAYS);
    CLEANUP(SSL_CTX_free) SSL_CTX *context = tls_server_context();
    if (!leaf || !SSL_CTX_use_cert_and_key(context, leaf, key, NULL, 1))
        return false;
    SSL_CTX_free(certificate->context);
    certificate->context = TAKE(context);
    certificate->issued_at = now;
    return true;
}

int certificate_generate(const struct site *site, const char *authority, struct certificate **ret, struct error *err)
{
    CLEANUP(certificate_free) struct certificate *certificate = xzalloc(sizeof(*certificate));
    certificate->site = *site;
    int r = authority_parse(authority, &certificate->authority, err);
    if (r < 0)
        return r;
    if (!issue(certificate, clock_wall()))
        return error_say(err, EIO, "OpenSSL cannot make a certificate for %s", site->host);
    *ret = TAKE(certificate);
    return 0;
}

/* No timer does this, since timers stand still while a laptop sleeps. The clock may also have been set back. */
SSL_CTX *certificate_context(struct certificate *certificate, int64_t now)
{
    int64_t age = now - certificate->issued_at;
    if (certificate->authority.key && (age > GENERATED_DAYS * DAY / 2 || age < -DAY / 2))
        issue(certificate, now);
    return certificate->context;
}

void certificate_free(struct certificate *certificate)
{
    if (!certificate)
        return;
    SSL_CTX_free(certificate->context);
    authority_done(&certificate->authority);
    free(certificate);
}
