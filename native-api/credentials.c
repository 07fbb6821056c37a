#include "native-api/credentials.h"

#include "common/encoding.h"
#include "engine/policy.h"
#include "engine/secret/scope.h"
#include "engine/secret/wipe.h"
#include "native-api/values.h"

#define REQUEST_ID_MAX 1024
#define RATE_MAX 100000000

static const struct provider {
    const char *name;
    const char *key;    /* That has the value, or its place. */
    const char *scheme; /* Of its sources (engine/secret/source.h), or NULL. */
    bool has_fields;
} providers[] = {
    {"aws_secrets_manager", "secret_arn", "aws:", true},
    {"builtin", "value", NULL, false},
    {"file", "path", "file:", false},
    {"env", "variable", "env:", false},
    {"vault", "path", "vault:", true},
};

static const struct field scope_fields[] = {
    {.name = "hosts", .type = FIELD_STRINGS},
    {.name = "expires_at", .type = FIELD_STRING},
    {.name = "rate_per_minute", .type = FIELD_COUNT},
    {0},
};

static const struct field create_fields[] = {
    {"provider", FIELD_STRING, FIELD_REQUIRED, NULL, "aws_secrets_manager builtin file env vault"},
    {.name = "request_id", .type = FIELD_STRING, .flags = FIELD_REQUIRED},
    {.name = "secret_arn", .type = FIELD_STRING},
    {.name = "value", .type = FIELD_STRING},
    {.name = "path", .type = FIELD_STRING},
    {.name = "variable", .type = FIELD_STRING},
    {.name = "field", .type = FIELD_STRING},
    {"scope", FIELD_OBJECT, FIELD_STRICT, scope_fields, NULL},
    {0},
};

int credential_id_parse(const char *text, char ret[static ID_SIZE], struct error *err)
{
    const char *digits = startswith(text, SECRET_ID_PREFIX);
    if (!digits || !hex_valid(digits, ID_SIZE - 1))
        return public_id_parse("", text, ret, err);
    text_copy(ret, ID_SIZE, digits);
    return 0;
}

static int check_keys(json_t *body, const struct provider *provider, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(body, key, value)
        if (!words_contain("provider request_id scope", key) && !streq(key, provider->key) &&
            !(provider->has_fields && streq(key, "field")))
            return error_say(err, EDOM, "the provider '%s' takes no '%s'", provider->name, key);
    return json_object_get(body, provider->key) ? 0 : error_say(err, EDOM, "'%s' is required", provider->key);
}

static bool is_secret_arn(const char *text)
{
    int name = 0;
    sscanf(text, "arn:%*[a-z-]:secretsmanager:%*[a-z0-9-]:%*12[0-9]:secret:%n", &name);
    return name > 0 && text[name];
}

/* Leaves *ret alone for a value that the server is to keep. */
static int read_source(const json_t *body, const struct provider *provider, char **ret, struct error *err)
{
    const char *place = json_get_string(body, provider->key), *field = json_get_string(body, "field");
    if (isempty(place))
        return error_say(err, EINVAL, "'%s' must not be empty", provider->key);
    if (!provider->scheme)
        return 0;
    if (strchr(place, '#'))
        return error_say(err, EINVAL, "'%s' must not hold a '#'", provider->key);
    if (json_object_get(body, "secret_arn") && !is_secret_arn(place))
        return error_say(err, EINVAL, "'secret_arn' must be arn:PARTITION:secretsmanager:REGION:ACCOUNT:secret:NAME");
    *ret = xasprintf("%s%s%s%s", provider->scheme, place, field ? "#" : "", field ? field : "");
    return 0;
}

static int read_scope(const json_t *given, struct secret_scope *scope, struct error *err)
{
    const char *expiry = json_get_string(given, "expires_at");
    scope->hosts = json_object_get(given, "hosts");
    if (scope->hosts && json_array_size(scope->hosts) == 0)
        return error_say(err, EINVAL, "'hosts' must name a host");
    if (expiry && scope_parse_expiry(expiry, &scope->expires_at) < 0)
        return error_say(err, EINVAL, "'expires_at' must be a time such as 2030-01-31T12:00:00Z");
    return json_read_int(given, "rate_per_minute", 1, RATE_MAX, &scope->rate_per_minute, err);
}

static void on_changed(void *data, const struct secret_record *secret, const struct error *error)
{
    if (error) {
        struct error told = *error;
        told.code = error->code == ETOOMANYREFS ? EDQUOT : error->code == ENOKEY ? EAGAIN : error->code;
        reply_error(data, &told);
    } else if (secret) {
        reply_json(data, 201, json_pack("{s:o}", "credential_reference_id", json_id("", secret->id)));
    } else {
        reply_json(data, 204, NULL);
    }
}

static int handle_create(struct request *request, struct error *err)
{
    json_t *body = request->body;
    cleanup_wiped_json json_t *value = json_incref(json_object_get(body, "value"));
    const char *request_id = json_get_string(body, "request_id");
    const struct provider *provider = providers;
    while (!streq(provider->name, json_get_string(body, "provider")))
        provider++;
    cleanup_free char *source = NULL;
    struct secret_terms terms = {0};
    int r = check_keys(body, provider, err);
    if (r < 0 || (r = read_source(body, provider, &source, err)) < 0 ||
        (r = read_scope(json_object_get(body, "scope"), &terms.scope, err)) < 0)
        return r;
    if (isempty(request_id) || strlen(request_id) > REQUEST_ID_MAX)
        return error_say(err, EINVAL, "'request_id' must have 1 to %d bytes", REQUEST_ID_MAX);
    terms.source = source;

    json_object_del(body, "value"); /* A stored digest of it would confirm a guess. */
    cleanup_free char *text = json_dumps(body, JSON_COMPACT | JSON_SORT_KEYS);
    char key[DIGEST_SIZE], fingerprint[DIGEST_SIZE], mark[17];
    struct secret_request create = {
        .ref.tenant = request->tenant,
        .value = json_string_value(value) ?: "",
        .terms = &terms,
        .idempotency = {.key = digest_of(request_id, strlen(request_id), key),
                        .fingerprint = digest_of(text, strlen(text), fingerprint)},
        .same_value = true,
    };
    snprintf(create.ref.name, sizeof(create.ref.name), "reference-%s", hex_random(mark, sizeof(mark)));
    secrets_create(engine_secrets(request->engine), &create, on_changed, request);
    return 0;
}

static int handle_delete(struct request *request, struct error *err)
{
    struct secrets *secrets = engine_secrets(request->engine);
    struct secret_ref ref = {.tenant = request->tenant};
    if (credential_id_parse(request->parameter, ref.id, err) < 0)
        return -EINVAL;
    const struct secret_record *secret = secrets_find(secrets, &ref);
    const struct sandbox_record *user = secret ? engine_find_user(request->engine, secret) : NULL;
    char id[PUBLIC_ID_SIZE];
    if (user)
        return error_say(err, ENOTSUP, "the policy of %s uses this reference", public_id("sbx_", user->id, id));
    secrets_delete(secrets, &ref, on_changed, request);
    return 0;
}

const struct route credential_routes[] = {
    {"POST", "/v1/credential-references", handle_create, ROUTE_STRICT, create_fields, 0},
    {"DELETE", "/v1/credential-references/{credential_reference_id}", handle_delete, ROUTE_SURVEYS, NULL, 0},
    {0},
};
