#include "native-api/network.h"

#include "engine/policy.h"
#include "native-api/credentials.h"
#include "native-api/destinations.h"
#include "native-api/profiles.h"

#define EXEMPTIONS "tls_interception_exemptions"
#define RULES "network_credential_rules"

static const struct field egress_fields[] = {
    {"default_action", FIELD_STRING, FIELD_REQUIRED, NULL, "allow deny"},
    {.name = "allow", .type = FIELD_OBJECTS},
    {.name = "deny", .type = FIELD_OBJECTS},
    {0},
};

const struct field policy_fields[] = {
    {.name = "version", .type = FIELD_STRING, .choices = "v1"},
    {"egress", FIELD_OBJECT, FIELD_REQUIRED | FIELD_STRICT, egress_fields, NULL},
    {.name = "tls_interception", .type = FIELD_STRING, .choices = "off on"},
    {.name = EXEMPTIONS, .type = FIELD_OBJECTS},
    {RULES, FIELD_OBJECTS, FIELD_STRICT, credential_rule_fields, NULL},
    {0},
};

static int read_interception(const struct request *request, const json_t *given, json_t *policy, struct error *err)
{
    const json_t *rules = json_object_get(given, RULES);
    bool intercept = streq(json_get_string(given, "tls_interception"), "on");
    if (intercept)
        json_object_set_new(policy, "intercept", json_true());
    int r = destinations_read(json_object_get(given, EXEMPTIONS), EXEMPTIONS, policy, "exempt", err);
    if (r < 0 || json_array_size(rules) == 0)
        return r;
    if (!intercept)
        return error_say(err, EINVAL, "'" RULES "' need 'tls_interception' to be on");
    json_object_set_new(policy, "rules", json_array());
    return credential_rules_read(request, rules, json_object_get(policy, "rules"), err);
}

/* Adds to `policy`, which must hold nothing that the operator's settings could refuse by now. */
static int read_policy(struct request *request, const json_t *given, json_t *policy, struct error *err)
{
    if (!given)
        return 0;
    const json_t *egress = json_object_get(given, "egress");
    json_object_set_new(policy, "deny_first", json_true());
    json_object_set_new(policy, "default", json_string(json_get_string(egress, "default_action")));
    int r = destinations_read(json_object_get(egress, "allow"), "allow", policy, "allow", err);
    if (r >= 0)
        r = destinations_read(json_object_get(egress, "deny"), "deny", policy, "deny", err);
    if (r >= 0)
        r = read_interception(request, given, policy, err);
    if (r >= 0)
        r = policy_check(policy, engine_network_settings(request->engine), err);
    if (r < 0)
        request_detail(request, "field", "network_policy");
    return r;
}

int network_read_create(struct request *request, json_t *policy, json_t **ret, struct error *err)
{
    cleanup_json json_t *result = json_object();
    int r = profiles_choose(request, result, err);
    if (r >= 0)
        r = read_policy(request, policy, result, err);
    if (r >= 0)
        *ret = TAKE(result);
    return r;
}

int network_read_update(struct request *request, const struct sandbox_record *sandbox, json_t *policy, json_t **ret,
                        struct error *err)
{
    /* What is fixed for life, and what this API can neither show nor set. */
    static const char *const kept[] = {"profiles", "additions", "tokens", "proxy", "dns_servers"};
    cleanup_json json_t *result = json_object();
    int r = read_policy(request, policy, result, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        if (json_object_get(sandbox->policy, kept[i]))
            json_object_set(result, kept[i], json_object_get(sandbox->policy, kept[i]));
    *ret = TAKE(result);
    return 0;
}

/* A policy of E2B's has no default: it denies the rest in its list, or leaves that to its profiles. Adds to both lists
 * of destinations, and returns whether the rest is allowed. */
static bool render_without_default(const struct settings *settings, const json_t *policy, json_t *allow, json_t *deny)
{
    struct targets denied = {0};
    targets_add(&denied, json_object_get(policy, "deny"), NULL);
    bool closed = json_is_true(json_object_get(policy, "offline")) || targets_have(&denied, NULL, 0, 0), rest = false;
    targets_done(&denied);
    if (closed) {
        json_array_clear(deny); /* There an allow wins, and here these would seem to. */
        return false;
    }
    size_t i;
    json_t *name;
    json_array_foreach(json_object_get(policy, "profiles"), i, name) {
        const struct profile *profile = settings_find_profile(settings, json_string_value(name));
        if (!profile)
            continue;
        destinations_add_targets(allow, &profile->allow);
        destinations_add_targets(deny, &profile->deny);
        rest |= profile->allows_rest;
    }
    return rest;
}

static json_t *render_egress(const struct settings *settings, const json_t *policy)
{
    json_t *allow = json_array(), *deny = json_array();
    destinations_add_texts(allow, json_object_get(policy, "allow"));
    destinations_add_texts(deny, json_object_get(policy, "deny"));
    const char *action = json_get_string(policy, "default");
    if (!action)
        action = render_without_default(settings, policy, allow, deny) ? "allow" : "deny";
    return json_pack("{s:s, s:o, s:o}", "default_action", action, "allow", allow, "deny", deny);
}

static int handle_get(struct request *request, struct error *err)
{
    const json_t *policy = request_sandbox(request)->policy;
    cleanup_json json_t *exempt = json_array(),
                        *rules = credential_rules_render(request, json_object_get(policy, "rules"));
    destinations_add_texts(exempt, json_object_get(policy, "exempt"));
    bool intercepts = json_is_true(json_object_get(policy, "intercept")) || json_array_size(rules) > 0;
    json_t *body = json_pack("{s:s, s:o, s:s*, s:O*, s:O*}", "version", "v1", "egress",
                             render_egress(engine_network_settings(request->engine), policy), "tls_interception",
                             intercepts ? "on" : NULL, EXEMPTIONS, json_array_size(exempt) > 0 ? exempt : NULL, RULES,
                             json_array_size(rules) > 0 ? rules : NULL);

    cleanup_buf struct buf text = {0};
    char digest[DIGEST_SIZE];
    json_write(&text, body);
    http_reply_header(request->exchange, "ETag", "\"%s\"", digest_of(buf_data(&text), text.size, digest));
    reply_json(request, 200, body);
    return 0;
}

const struct route network_routes[] = {
    {"GET", "/v1/sandboxes/{id}/network-policy", handle_get, 0, NULL, 0},
    {0},
};
