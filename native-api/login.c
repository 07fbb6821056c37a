/* Logging in, with any API key as the password, or with the operator's password for the key in the data directory. */
#include "common/clock.h"
#include "native-api/request.h"

#define DEFAULT_EMAIL "root@local"
#define TOKEN_LIFETIME SECONDS(24 * 3600)
#define FAILURES_MAX 10
#define FAILURE_PERIOD SECONDS(60)

/* A password that a person chose can be guessed, so guesses are rationed. A key cannot, and always works. */
static int check_password(struct engine *engine, const char *password, struct caller *ret, struct error *err)
{
    static int64_t period_end, failures;
    if (caller_identify(engine, password, NULL, ret, NULL) >= 0)
        return caller_spend(engine, ret, err);
    if (clock_monotonic() >= period_end) {
        period_end = clock_monotonic() + FAILURE_PERIOD;
        failures = 0;
    }
    if (failures >= FAILURES_MAX)
        return error_say(err, EMFILE, "too many logins have failed: wait a minute");
    int r = caller_by_password(engine, password, ret);
    failures += r == -EACCES;
    return r < 0 ? -EACCES : 0;
}

static int handle_login(struct request *request, struct error *err)
{
    const char *email = json_get_string(request->body, "email");
    struct caller *caller = &request->caller;
    int r = check_password(request->engine, json_get_string(request->body, "password"), caller, err);
    bool known = !email || strcasecmp(email, request->native->options.login_email ?: DEFAULT_EMAIL) == 0;
    if (r == -EACCES || (r == 0 && !known))
        return error_say(err, EACCES, "the email or the password is wrong");
    if (r < 0)
        return r;
    request->ticket->caller = *caller;
    ticket_audit(request->ticket, AUDIT_USE, request->route->pattern, "key",
                 id_format_uuid(caller->key, (char[UUID_SIZE]){0}));
    int64_t expiry = MIN(clock_wall() + TOKEN_LIFETIME, caller->expires_at ?: INT64_MAX);
    cleanup_free char *token = caller_login_token(request->engine, caller, expiry);
    reply_json(request, 200, json_pack("{s:s, s:o}", "token", token, "expires_at", json_time(expiry)));
    return 0;
}

static const struct field login_fields[] = {
    {"email", FIELD_STRING},
    {"password", FIELD_STRING, FIELD_REQUIRED},
    {0},
};

const struct route login_routes[] = {
    {"POST", "/auth/v1/sessions", handle_login, ROUTE_PUBLIC, login_fields, KIB(16)},
    {0},
};
