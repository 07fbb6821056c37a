/* Who makes a request, and what it may do. A login token is its key's id, its expiry and a signature. */
#include <inttypes.h>

#include "common/clock.h"
#include "engine/internal.h"

#define TOKEN_PREFIX "spt_"
#define MICROSECONDS 1000000

const char *const scope_names[SCOPE_COUNT + 1] = {"read",   "sandboxes", "templates", "volumes", "secrets",
                                                  "manage", "metrics",   "admin",     NULL};

/* The key's digest and the operator's password are signed too, so changing either ends the login. */
static char *token_for(const struct engine *engine, const struct key_record *key, int64_t expiry)
{
    cleanup_free char *text =
        xasprintf("login %s %" PRIx64 " %s", key->digest, expiry, engine->options.login_password ?: "");
    return xasprintf(TOKEN_PREFIX "%s%" PRIx64 "_%s", key->id, expiry,
                     engine_sign(engine, text, (char[DIGEST_SIZE]){0}));
}

char *caller_login_token(const struct engine *engine, const struct caller *caller, int64_t expiry)
{
    return token_for(engine, key_find(engine, caller->key), expiry);
}

static int64_t earlier(int64_t a, int64_t b)
{
    return a != 0 && b != 0 ? MIN(a, b) : MAX(a, b);
}

static struct caller caller_of(const struct key_record *key, const char *digest)
{
    struct caller caller = {.scopes = key->scopes};
    TEXT_COPY(caller.tenant, key->tenant);
    TEXT_COPY(caller.key, key->id);
    TEXT_COPY(caller.digest, digest);
    caller.expires_at = earlier(key->expires_at, streq(digest, key->digest) ? 0 : key->old_expires_at);
    return caller;
}

static bool read_key(const struct engine *engine, const char *text, struct caller *ret)
{
    char digest[DIGEST_SIZE];
    const struct key_record *key = keyring_find(&engine->keyring, digest_of(text, strlen(text), digest));
    if (key)
        *ret = caller_of(key, digest);
    return key;
}

static bool read_token(const struct engine *engine, const char *token, struct caller *ret)
{
    const char *rest = startswith(token, TOKEN_PREFIX);
    char id[ID_SIZE];
    TEXT_COPY(id, rest ?: "");
    const struct key_record *key = rest ? key_find(engine, id) : NULL;
    if (!key)
        return false;
    int64_t expiry = strtoll(rest + strlen(id), NULL, 16);
    cleanup_free char *expected = token_for(engine, key, expiry);
    *ret = caller_of(key, key->digest);
    ret->expires_at = earlier(ret->expires_at, expiry);
    return secret_equal(token, expected);
}

bool engine_is_credential(const struct engine *engine, const char *text)
{
    return read_key(engine, text, &(struct caller){0}) || read_token(engine, text, &(struct caller){0});
}

struct caller caller_initial(const struct engine *engine)
{
    struct caller caller = {0};
    read_key(engine, engine->keyring.initial, &caller);
    return caller;
}

/* By their digests, so that not even its length shows. */
int caller_by_password(const struct engine *engine, const char *password, struct caller *ret)
{
    const char *wanted = engine->options.login_password;
    char a[DIGEST_SIZE], b[DIGEST_SIZE];
    if (isempty(wanted))
        return -ENOENT;
    if (!secret_equal(digest_of(password, strlen(password), a), digest_of(wanted, strlen(wanted), b)))
        return -EACCES;
    *ret = caller_initial(engine);
    return 0;
}

int caller_identify(const struct engine *engine, const char *token, const char *tenant, struct caller *ret,
                    struct error *err)
{
    struct caller caller;
    if (!token || (!read_token(engine, token, &caller) && !read_key(engine, token, &caller)))
        return error_say(
            err, EACCES,
            "invalid API key; it may have been revoked. The server's operator can get one from 'alcove key'");
    if (caller.expires_at != 0 && caller.expires_at <= clock_wall())
        return error_say(err, EACCES, "the API key or token expired at %s",
                         rfc3339_format(caller.expires_at, (char[DATE_SIZE]){0}));
    *ret = caller;
    const struct tenant_record *named = tenant ? tenant_find_named(engine, tenant) : NULL;
    if (tenant && !(named && streq(named->id, caller.tenant)) && !caller_may(&caller, SCOPE_ADMIN))
        return error_say(err, EKEYREJECTED, "only a key with the scope 'admin' can act for another tenant");
    if (tenant && !named)
        return error_say(err, EKEYREJECTED, "there is no tenant named '%.100s'", tenant);
    if (named)
        TEXT_COPY(ret->tenant, named->id);
    ret->acting = named;
    return 0;
}

int caller_check(const struct caller *caller, enum scope scope, struct error *err)
{
    int64_t enough = scope == SCOPE_READ ? ~SCOPE_BIT(SCOPE_METRICS) : SCOPE_BIT(scope) | SCOPE_BIT(SCOPE_ADMIN);
    if (caller->scopes & enough)
        return 0;
    return error_say(err, EKEYREJECTED, "this needs a key with the scope '%s'", scope_names[scope]);
}

/* A second's worth may come at once. An admin is not counted, and so can always raise the quota. */
int caller_spend(struct engine *engine, const struct caller *caller, struct error *err)
{
    const struct tenant_record *tenant = tenant_find(engine, caller->tenant);
    int64_t rate = tenant ? tenant->quotas[QUOTA_REQUESTS] : NO_QUOTA;
    if (rate == NO_QUOTA || caller_may(caller, SCOPE_ADMIN))
        return 0;
    int64_t *spent_until = &engine->keyring.spent_until[tenant - engine->keyring.roster.tenants];
    int64_t now = clock_monotonic() * 1000, until = MAX(*spent_until, now) + MICROSECONDS / MAX(rate, 1);
    if (rate == 0 || until > now + MICROSECONDS)
        return claim_refuse_request(tenant->name, rate, err);
    *spent_until = until;
    return 0;
}

bool caller_stands(const struct engine *engine, const struct caller *caller)
{
    const struct key_record *key = keyring_find(&engine->keyring, caller->digest);
    return key && (streq(key->digest, caller->digest) || key->old_expires_at > clock_wall());
}
