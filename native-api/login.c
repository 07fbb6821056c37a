/* Logging in. A token is its expiry and a signature, so the server stores none. */
#include <inttypes.h>

#include "common/clock.h"
#include "native-api/request.h"

#define DEFAULT_EMAIL "root@local"
#define TOKEN_PREFIX "spt_"
#define TOKEN_LIFETIME SECONDS(24 * 3600)
#define FAILURES_MAX 10
#define FAILURE_PERIOD SECONDS(60)

/* The password is signed too, so changing it ends every login. */
static char *token_for(const struct native *native, int64_t expiry)
{
    char mac[DIGEST_SIZE];
    cleanup_free char *text = xasprintf("login %" PRIx64 " %s", expiry, native->options.login_password ?: "");
    return xasprintf(TOKEN_PREFIX "%" PRIx64 "_%s", expiry, engine_sign(native->engine, text, mac));
}

const char *login_tenant(const struct native *native, const char *token)
{
    const char *rest = startswith(token, TOKEN_PREFIX);
    if (!rest)
        return engine_authenticate(native->engine, token);
    int64_t expiry = strtoll(rest, NULL, 16);
    cleanup_free char *expected = token_for(native, expiry);
    return secret_equal(token, expected) && expiry > clock_wall() ? engine_default_tenant(native->engine) : NULL;
}

/* By their digests, so that not even its length shows. */
static bool is_password(const char *given, const char *password)
{
    char a[DIGEST_SIZE], b[DIGEST_SIZE];
    return !isempty(password) &&
           secret_equal(digest_of(given, strlen(given), a), digest_of(password, strlen(password), b));
}

/* A password that a person chose can be guessed, so guesses are rationed. The API key cannot, and always works. */
static int check_password(const struct native *native, const char *password, struct error *err)
{
    static int64_t period_end, failures;
    if (streq(engine_authenticate(native->engine, password), engine_default_tenant(native->engine)))
        return 0;
    if (clock_monotonic() >= period_end) {
        period_end = clock_monotonic() + FAILURE_PERIOD;
        failures = 0;
    }
    if (failures >= FAILURES_MAX)
        return error_say(err, EMFILE, "too many logins have failed: wait a minute");
    if (is_password(password, native->options.login_password))
        return 0;
    failures += !isempty(native->options.login_password);
    return -EACCES;
}

static int handle_login(struct request *request, struct error *err)
{
    const struct native *native = request->native;
    const char *email = json_get_string(request->body, "email");
    int r = check_password(native, json_get_string(request->body, "password"), err);
    if (r == -EACCES || (r == 0 && strcasecmp(email, native->options.login_email ?: DEFAULT_EMAIL) != 0))
        return error_say(err, EACCES, "the email or the password is wrong");
    if (r < 0)
        return r;
    int64_t expiry = clock_wall() + TOKEN_LIFETIME;
    cleanup_free char *token = token_for(native, expiry);
    reply_json(request, 200, json_pack("{s:s, s:o}", "token", token, "expires_at", json_time(expiry)));
    return 0;
}

static const struct field login_fields[] = {
    {"email", FIELD_STRING, FIELD_REQUIRED},
    {"password", FIELD_STRING, FIELD_REQUIRED},
    {0},
};

const struct route login_routes[] = {
    {"POST", "/auth/v1/sessions", handle_login, ROUTE_PUBLIC, login_fields, KIB(16)},
    {0},
};
