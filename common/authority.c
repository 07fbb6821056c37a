#include "common/authority.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "common/encoding.h"
#include "common/file.h"

#define AUTHORITY_DAYS (30 * 365)
#define BACKDATE_SECONDS (24L * 3600) /* For clients whose clock is behind. */
#define END_OF_CERTIFICATE "-----END CERTIFICATE-----\n"

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(GENERAL_NAMES *, GENERAL_NAMES_free)

EVP_PKEY *authority_new_key(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    if (!key)
        abort();
    return key;
}

static X509 *begin_certificate(EVP_PKEY *key, const char *common_name, int days)
{
    uint64_t serial;
    random_bytes(&serial, sizeof(serial));
    CLEANUP(X509_free) X509 *certificate = X509_new();
    bool made = certificate && X509_set_version(certificate, X509_VERSION_3) &&
                ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATE_SECONDS) &&
                X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) && X509_set_pubkey(certificate, key) &&
                X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_UTF8,
                                           (const unsigned char *)common_name, -1, -1, 0);
    return made ? TAKE(certificate) : NULL;
}

/* `extensions` has names and values in turn. Strict verifiers, Python's among them, want the key identifiers. */
static bool sign(X509 *certificate, const struct authority *issuer, const char *const *extensions)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer->certificate, certificate, NULL, NULL, 0);
    bool good = X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate));
    for (; good && *extensions; extensions += 2) {
        X509_EXTENSION *extension = X509V3_EXT_nconf(NULL, &context, extensions[0], extensions[1]);
        good = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return good && X509_sign(certificate, issuer->key, EVP_sha256()) > 0;
}

static bool add_names(X509 *certificate, char *const *names)
{
    CLEANUP(GENERAL_NAMES_free) GENERAL_NAMES *list = GENERAL_NAMES_new();
    for (; *names; names++) {
        bool numeric = strchr(*names, ':') || !(*names)[strspn(*names, "0123456789.")];
        GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, numeric ? GEN_IPADD : GEN_DNS, *names, 0);
        if (!name || !sk_GENERAL_NAME_push(list, name))
            return false;
    }
    return X509_add1_ext_i2d(certificate, NID_subject_alt_name, list, 0, X509V3_ADD_DEFAULT) == 1;
}

X509 *authority_issue(const struct authority *authority, EVP_PKEY *key, char *const *names, int days)
{
    static const char *const extensions[] = {
        "basicConstraints",
        "critical,CA:FALSE",
        "keyUsage",
        "critical,digitalSignature",
        "extendedKeyUsage",
        "serverAuth",
        "subjectKeyIdentifier",
        "hash",
        "authorityKeyIdentifier",
        "keyid",
        NULL,
    };
    CLEANUP(X509_free) X509 *certificate = begin_certificate(key, "alcove", days);
    bool made = certificate && add_names(certificate, names) && sign(certificate, authority, extensions);
    return made ? TAKE(certificate) : NULL;
}

static int make(const char *title, char **ret_pem, struct error *err)
{
    static const char *const extensions[] = {
        "basicConstraints",
        "critical,CA:TRUE,pathlen:0",
        "keyUsage",
        "critical,keyCertSign,cRLSign",
        "subjectKeyIdentifier",
        "hash",
        NULL,
    };
    /* Trust stores find an authority by its name, so no two may share one. */
    char mark[13];
    cleanup_free char *name = xasprintf("%s %s", title, hex_random(mark, sizeof(mark)));
    CLEANUP(EVP_PKEY_free) EVP_PKEY *key = authority_new_key();
    CLEANUP(X509_free) X509 *certificate = begin_certificate(key, name, AUTHORITY_DAYS);
    CLEANUP(BIO_free) BIO *text = BIO_new(BIO_s_mem());
    if (!certificate || !sign(certificate, &(struct authority){certificate, key}, extensions) ||
        !PEM_write_bio_X509(text, certificate) || !PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL))
        return error_say(err, EIO, "OpenSSL cannot make a certificate authority");
    char *data;
    size_t size = (size_t)BIO_get_mem_data(text, &data);
    *ret_pem = xstrndup(data, size);
    return 0;
}

int authority_load_or_make(const char *path, const char *title, char **ret_pem, struct error *err)
{
    cleanup_free char *pem = NULL;
    int r = file_read(AT_FDCWD, path, &pem, err);
    if (r >= 0) {
        struct authority trial;
        if (authority_parse(pem, &trial, NULL) < 0 || !strstr(pem, END_OF_CERTIFICATE) ||
            !startswith(pem, "-----BEGIN CERTIFICATE-----"))
            return error_say(err, EINVAL, "%s must hold a certificate and then its key: remove it to get new ones",
                             path);
        authority_done(&trial);
    } else if (r == -ENOENT && (r = make(title, &pem, err)) >= 0) {
        r = file_replace(path, 0600, pem, strlen(pem), err);
    }
    if (r >= 0)
        *ret_pem = TAKE(pem);
    return r;
}

int authority_parse(const char *pem, struct authority *ret, struct error *err)
{
    CLEANUP(BIO_free) BIO *text = BIO_new_mem_buf(pem ? pem : "", -1);
    CLEANUP(X509_free) X509 *certificate = PEM_read_bio_X509(text, NULL, NULL, NULL);
    CLEANUP(EVP_PKEY_free) EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, NULL, (char[]){""});
    if (!certificate || !key || !X509_check_private_key(certificate, key))
        return error_say(err, EINVAL, "not a certificate and its key");
    *ret = (struct authority){TAKE(certificate), TAKE(key)};
    return 0;
}

void authority_done(struct authority *authority)
{
    X509_free(TAKE(authority->certificate));
    EVP_PKEY_free(TAKE(authority->key));
}

char *authority_public_part(const char *pem)
{
    const char *end = strstr(pem, END_OF_CERTIFICATE);
    return xstrndup(pem, end ? (size_t)(end - pem) + strlen(END_OF_CERTIFICATE) : 0);
}
