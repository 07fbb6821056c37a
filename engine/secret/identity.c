#include "engine/secret/identity.h"

#include <ctype.h>
#include <openssl/core_names.h>
#include <openssl/ec.h>

#include "common/encoding.h"
#include "engine/secret/wipe.h"

#define LIFETIME_SECONDS 300
#define NUMBER_SIZE 32 /* Of P-256. */
#define SIGNATURE_MAX 72

DEFINE_CLEANUP(BIGNUM *, BN_free)
DEFINE_CLEANUP(ECDSA_SIG *, ECDSA_SIG_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

static char *base64url(const void *data, size_t size)
{
    struct buf encoded = {0};
    base64_encode(&encoded, data, size);
    char *text = buf_take_string(&encoded);
    *strchrnul(text, '=') = '\0';
    for (char *c = text; (c = strpbrk(c, "+/")); c++)
        *c = *c == '+' ? '-' : '_';
    return text;
}

/* Takes the value. */
static char *encode_part(json_t *value)
{
    cleanup_buf struct buf text = {0};
    json_write(&text, value);
    json_decref(value);
    return base64url(buf_data(&text), text.size);
}

static char *coordinate(const EVP_PKEY *key, const char *name)
{
    uint8_t bytes[NUMBER_SIZE];
    CLEANUP(BN_free) BIGNUM *number = NULL;
    if (!EVP_PKEY_get_bn_param(key, name, &number) || BN_bn2binpad(number, bytes, sizeof(bytes)) < 0)
        abort();
    return base64url(bytes, sizeof(bytes));
}

/* The key's id is its thumbprint, of RFC 7638. */
static void describe_key(struct identity *identity)
{
    cleanup_free char *x = coordinate(identity->authority.key, OSSL_PKEY_PARAM_EC_PUB_X);
    cleanup_free char *y = coordinate(identity->authority.key, OSSL_PKEY_PARAM_EC_PUB_Y);
    json_t *key = json_pack("{s:s, s:s, s:s, s:s}", "crv", "P-256", "kty", "EC", "x", x, "y", y);
    cleanup_free char *canonical = json_dumps(key, JSON_COMPACT | JSON_SORT_KEYS);
    uint8_t sum[SHA256_SIZE];
    sha256(canonical, strlen(canonical), sum);
    cleanup_free char *id = base64url(sum, sizeof(sum));

    json_object_update_new(key, json_pack("{s:s, s:s, s:s}", "kid", id, "alg", "ES256", "use", "sig"));
    identity->key_set = json_pack("{s:[o]}", "keys", key);
    identity->header = encode_part(json_pack("{s:s, s:s, s:s}", "alg", "ES256", "kid", id, "typ", "JWT"));
}

/* The URL's host, in the characters that SPIFFE allows. */
static char *trust_domain_of(const char *url)
{
    const char *host = startswith(strstr(url, "://"), "://") ?: url, *inside = startswith(host, "[");
    char *domain = inside ? xstrndup(inside, strcspn(inside, "]")) : xstrndup(host, strcspn(host, ":/"));
    for (char *c = domain; *c; c++)
        *c = (char)(isalnum((unsigned char)*c) || strchr("._", *c) ? tolower((unsigned char)*c) : '-');
    return domain;
}

int identity_open(struct identity *identity, const char *path, const char *issuer, struct error *err)
{
    cleanup_wiped_text char *pem = NULL;
    int r = authority_load_or_make(path, "alcove identity", &pem, err);
    if (r >= 0)
        r = authority_parse(pem, &identity->authority, err);
    if (r < 0)
        return r;
    char curve[32];
    if (!EVP_PKEY_get_group_name(identity->authority.key, curve, sizeof(curve), NULL) ||
        !streq(curve, SN_X9_62_prime256v1))
        return error_say(err, EINVAL, "the key in %s is not on P-256: remove it to get a new one", path);
    identity->issuer = xstrdup(issuer);
    identity->trust_domain = trust_domain_of(issuer);
    describe_key(identity);
    return 0;
}

void identity_close(struct identity *identity)
{
    authority_done(&identity->authority);
    free(identity->issuer);
    free(identity->trust_domain);
    free(identity->header);
    json_decref(identity->key_set);
    *identity = (struct identity){0};
}

/* OpenSSL gives DER, where JOSE wants the two numbers side by side. */
static char *sign(EVP_PKEY *key, const char *text)
{
    uint8_t der[SIGNATURE_MAX], pair[2 * NUMBER_SIZE];
    size_t size = sizeof(der);
    CLEANUP(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || EVP_DigestSignInit(context, NULL, EVP_sha256(), NULL, key) <= 0 ||
        EVP_DigestSign(context, der, &size, (const uint8_t *)text, strlen(text)) <= 0)
        abort();
    CLEANUP(ECDSA_SIG_free) ECDSA_SIG *signature = d2i_ECDSA_SIG(NULL, &(const uint8_t *){der}, (long)size);
    if (!signature)
        abort();
    BN_bn2binpad(ECDSA_SIG_get0_r(signature), pair, NUMBER_SIZE);
    BN_bn2binpad(ECDSA_SIG_get0_s(signature), pair + NUMBER_SIZE, NUMBER_SIZE);
    return base64url(pair, sizeof(pair));
}

char *identity_token(const struct identity *identity, const struct sandbox_record *sandbox, const char *audience,
                     int64_t now)
{
    json_int_t seconds = now / 1000;
    json_t *subject =
        json_sprintf("spiffe://%s/tenant/%s/sandbox/%s", identity->trust_domain, sandbox->tenant, sandbox->id);
    cleanup_free char *claims =
        encode_part(json_pack("{s:o, s:o, s:s, s:I, s:I}", "iss", json_text(identity->issuer), "sub", subject, "aud",
                              audience, "iat", seconds, "exp", seconds + LIFETIME_SECONDS));
    cleanup_free char *statement = xasprintf("%s.%s", identity->header, claims);
    cleanup_wiped_text char *signature = sign(identity->authority.key, statement);
    return xasprintf("%s.%s", statement, signature);
}
