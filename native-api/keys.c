/* The admin routes for API keys. A key's secret is in the reply that makes it, and in no other. */
#include "common/clock.h"
#include "native-api/clearance.h"
#include "native-api/tenants.h"
#include "native-api/values.h"

#define KEYS "/admin/api/v1/keys"
#define GRACE_MAX SECONDS(90 * 24 * 3600)
#define EXPIRY_MAX SECONDS(253402300799) /* The end of the year 9999. */

static const struct field create_fields[] = {
    {"name", FIELD_STRING, FIELD_REQUIRED},
    {"tenant", FIELD_STRING},
    {"scopes", FIELD_STRINGS, 0, NULL, "read sandboxes templates volumes secrets manage metrics admin"},
    {"expires_at", FIELD_STRING},
    {"expires_in", FIELD_STRING},
    {0},
};
static const struct field rotate_fields[] = {
    {"grace", FIELD_STRING}, {"expires_at", FIELD_STRING}, {"expires_in", FIELD_STRING}, {0}};

static json_t *render(const struct engine *engine, const struct key_record *key, const char *secret)
{
    json_t *scopes = json_array();
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (key->scopes & SCOPE_BIT(scope))
            json_array_append_new(scopes, json_string(scope_names[scope]));
    return json_pack("{s:o, s:s, s:s, s:o, s:s, s:o, s:o, s:o, s:o, s:s*}", "id", json_id("", key->id), "name",
                     key->name, "tenant", engine_tenant_name(engine, key->tenant), "scopes", scopes, "hint", key->hint,
                     "created_at", json_time(key->created_at), "rotated_at", json_time_or_null(key->rotated_at),
                     "expires_at", json_time_or_null(key->expires_at), "previous_expires_at",
                     json_time_or_null(key->old_expires_at > clock_wall() ? key->old_expires_at : 0), "key", secret);
}

static int handle_whoami(struct request *request, struct error *err)
{
    const struct key_record *key = key_find(request->engine, request->caller.key);
    if (!key)
        return error_say(err, EACCES, "the key has been revoked");
    reply_json(request, 200, render(request->engine, key, NULL));
    return 0;
}

static int handle_list(struct request *request, struct error *err)
{
    const struct roster *roster = tenants_roster(request->engine);
    json_t *list = json_array();
    for (size_t i = 0; i < roster->key_count; i++)
        if (request_sees(request, roster->keys[i].tenant))
            json_array_append_new(list, render(request->engine, &roster->keys[i], NULL));
    reply_json(request, 200, json_pack("{s:o}", "keys", list));
    return 0;
}

static void note_key(const struct request *request, const struct key_record *key)
{
    cleanup_buf struct buf text = {0};
    buf_printf(&text, "%s:", key->name);
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
        if (key->scopes & SCOPE_BIT(scope))
            buf_printf(&text, " %s", scope_names[scope]);
    request_concerns(request, key->tenant, id_format_uuid(key->id, (char[UUID_SIZE]){0}), buf_string(&text));
}

static void on_changed(void *data, const struct error *error, const char *id, const char *secret)
{
    struct request *request = data;
    const struct key_record *key = error ? NULL : key_find(request->engine, id);
    if (error) {
        reply_error(request, error);
    } else if (key) {
        note_key(request, key);
        if (request->exchange)
            http_reply_header(request->exchange, "Cache-Control", "no-store");
        reply_json(request, request->parameter ? 200 : 201, render(request->engine, key, secret));
    } else {
        reply_json(request, 204, NULL);
    }
}

/* Sets *ret to 0 if the body gives none. */
static int read_expiry(struct request *request, int64_t *ret, struct error *err)
{
    const char *at = json_get_string(request->body, "expires_at"), *in = json_get_string(request->body, "expires_in");
    *ret = 0;
    if (at && in)
        return refuse_field(request, "expires_in", err, "give 'expires_at' or 'expires_in', not both");
    if (at && (rfc3339_parse(at, ret) < 0 || *ret <= 0))
        return refuse_field(request, "expires_at", err, "'expires_at' must be a time such as 2030-01-31T12:00:00Z");
    if (in && blame_field(request, "expires_in", duration_parse("expires_in", in, ret, err)) < 0)
        return -EINVAL;
    *ret += in ? clock_wall() : 0;
    return *ret <= EXPIRY_MAX ? 0 : refuse_field(request, "expires_in", err, "the expiry is too far away");
}

static int handle_create(struct request *request, struct error *err)
{
    const json_t *scopes = json_object_get(request->body, "scopes");
    const char *name = json_get_string(request->body, "tenant");
    const struct tenant_record *tenant = NULL;
    struct key_request key = {request->tenant, json_get_string(request->body, "name"), scopes ? 0 : SCOPES_USUAL, 0};
    for (size_t i = 0; i < json_array_size(scopes); i++)
        for (enum scope scope = 0; scope < SCOPE_COUNT; scope++)
            key.scopes |=
                streq(json_string_value(json_array_get(scopes, i)), scope_names[scope]) ? SCOPE_BIT(scope) : 0;
    int r = name ? request_find_tenant(request, name, &tenant, err) : 0;
    if (r >= 0)
        r = read_expiry(request, &key.expires_at, err);
    if (r < 0)
        return r;
    key.tenant = tenant ? tenant->id : key.tenant;
    return key_create(request->engine, &request->caller, &key, (struct tenants_completion){on_changed, request}, err);
}

static int find_key(struct request *request, const struct key_record **ret, struct error *err)
{
    char id[ID_SIZE];
    if (public_id_parse("", request->parameter, id, err) < 0)
        return -EINVAL;
    *ret = key_find(request->engine, id);
    if (!*ret || !request_sees(request, (*ret)->tenant))
        return error_say(err, ENOENT, "there is no key %s", request->parameter);
    note_key(request, *ret);
    return 0;
}

static int handle_rotate(struct request *request, struct error *err)
{
    const char *text = json_get_string(request->body, "grace");
    const struct key_record *key;
    int64_t grace = 0, expiry;
    int r = find_key(request, &key, err);
    if (r >= 0 && text)
        r = blame_field(request, "grace", duration_parse("grace", text, &grace, err));
    if (r >= 0 && grace > GRACE_MAX)
        r = refuse_field(request, "grace", err, "'grace' is longer than 90 days");
    if (r >= 0)
        r = read_expiry(request, &expiry, err);
    return r < 0 ? r
                 : key_rotate(request->engine, &request->caller, key, grace, expiry,
                              (struct tenants_completion){on_changed, request}, err);
}

static int handle_revoke(struct request *request, struct error *err)
{
    const struct key_record *key;
    int r = find_key(request, &key, err);
    return r < 0 ? r
                 : key_revoke(request->engine, &request->caller, key, (struct tenants_completion){on_changed, request},
                              err);
}

const struct route key_routes[] = {
    {"GET", "/admin/api/v1/whoami", handle_whoami},
    {"GET", KEYS, handle_list},
    {"POST", KEYS, handle_create, ROUTE_STRICT, create_fields},
    {"POST", KEYS "/{key_id}:rotate", handle_rotate, ROUTE_STRICT | ROUTE_BODY_OPTIONAL, rotate_fields},
    {"DELETE", KEYS "/{key_id}", handle_revoke},
    {0},
};
