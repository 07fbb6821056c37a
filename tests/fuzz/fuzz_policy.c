/* Network policies: as stored, as E2B's API takes them, and the native API's destinations. No policy opens a private
 * address, or one that it denies first; and what an API has read and shown again means the same. */
#include "e2b-compat/network.h"
#include "egress/addresses.h"
#include "egress/verdict.h"
#include "fuzz.h"
#include "native-api/destinations.h"

static void judge(const struct settings *settings, const struct policy *policy, const struct target *target)
{
    const char *name = target->kind == TARGET_NAME ? target->name : NULL;
    struct destination to = {name, PROOF_BOUND, target->address ?: IPV4(198, 51, 100, 1), false, target->last_port};
    bool allowed = verdict_allows(settings, policy, &to, &(struct error){0});
    check(!allowed || !ipv4_is_private(to.address));
    check(!allowed || !policy->deny_first || !targets_have(&policy->deny, name, to.address, to.port));
    check(!allowed || !policy->offline || targets_have(&policy->allow, name, to.address, to.port));
    verdict_intercepts(settings, policy, &to);
}

static bool parse_stored(json_t *source)
{
    static struct settings *settings;
    if (!settings) {
        cleanup_json json_t *defaults = json_object();
        check(settings_parse(defaults, &settings, NULL) >= 0);
    }
    CLEANUP(policy_free) struct policy *policy = NULL;
    if (policy_parse(source, &policy, &(struct error){0}) < 0)
        return false;
    for (size_t i = 0; i < policy->allow.count; i++)
        judge(settings, policy, &policy->allow.items[i]);
    for (size_t i = 0; i < policy->deny.count; i++)
        judge(settings, policy, &policy->deny.items[i]);

    cleanup_json json_t *headers = json_object(), *swaps = json_object();
    struct rule_request request = {"a.example", "GET", json_get_string(source, "path") ?: "/", 443, false};
    rules_apply(&policy->rules, &request, headers, swaps);
    const char *name;
    json_t *value;
    json_object_foreach(headers, name, value)
        check(!strpbrk(name, ": \r\n") && !strpbrk(json_string_value(value), "\r\n"));
    json_object_foreach(swaps, name, value)
        check(rules_grant(&policy->rules, &request, name));
    return true;
}

/* Returns the policy, or NULL. */
static json_t *read_e2b(const json_t *body)
{
    struct create_request create = {0};
    int r = e2b_network_read_create(body, &create, &(struct error){0});
    cleanup_json json_t *policy = create.policy;
    return r >= 0 && parse_stored(policy) ? TAKE(policy) : NULL;
}

static bool parse_e2b(const json_t *body)
{
    cleanup_json json_t *policy = read_e2b(body);
    if (!policy)
        return false;
    cleanup_json json_t *shown = network_render(&(struct sandbox_record){.policy = policy});
    check(shown && !json_object_get(json_object_get(shown, "egressProxy"), "password"));
    check(!json_object_get(policy, "allow") ||
          json_equal(json_object_get(policy, "allow"), json_object_get(shown, "allowOut")));
    return true;
}

static bool same_targets(const json_t *texts, const json_t *others)
{
    __attribute__((cleanup(targets_done))) struct targets a = {0}, b = {0};
    check(targets_add(&a, texts, NULL) >= 0 && targets_add(&b, others, NULL) >= 0);
    bool same = a.count == b.count;
    for (size_t i = 0; same && i < a.count; i++) {
        const struct target *x = &a.items[i], *y = &b.items[i];
        same = x->kind == y->kind && x->address == y->address && x->mask == y->mask &&
               streq(x->name ?: "", y->name ?: "") && x->first_port == y->first_port && x->last_port == y->last_port;
    }
    return same;
}

static bool parse_native(const json_t *list)
{
    cleanup_json json_t *policy = json_object(), *shown = json_array();
    if (destinations_read(list, "allow", policy, "allow", &(struct error){0}) < 0)
        return false;
    destinations_add_texts(shown, json_object_get(policy, "allow"));
    check(destinations_read(shown, "deny", policy, "deny", NULL) >= 0);
    check(same_targets(json_object_get(policy, "allow"), json_object_get(policy, "deny")));
    return parse_stored(policy);
}

static bool run(struct input input)
{
    cleanup_json json_t *value = json_loadb(input.data, input.size, 0, NULL);
    if (!value)
        return false;
    return json_is_array(value)                ? parse_native(value)
           : json_object_get(value, "network") ? parse_e2b(value)
                                               : parse_stored(value);
}

static const struct input seeds[] = {
    SEED("{\"allow\":[\"*.example:80-90\",\"a.example\",\"10.1.0.0/16\",\"::ffff:198.51.100.0/120\"],"
         "\"deny\":[\"0.0.0.0/0:443\"],\"deny_first\":true,\"offline\":true,\"profiles\":[\"packages\"]}"),
    SEED("{\"path\":\"/a/b\",\"tokens\":{\"t\":\"x\"},\"rules\":[{\"host\":\"*.example\",\"path_prefix\":\"/a\","
         "\"methods\":[\"GET\"],\"headers\":{\"A\":\"${e2b.identity.tokens.t}\"},\"swap\":[\"${e2b.secrets.s}\"]}]}"),
    SEED("{\"proxy\":{\"address\":\"https://p.example/\",\"username\":\"u\",\"tls\":{\"server_name\":\"q.example\"}},"
         "\"dns_servers\":[\"198.51.100.1:53\"],\"exempt\":[\"*\"],\"additions\":[\"internet\"],\"default\":\"deny\"}"),
    SEED("{\"network\":{\"allowOut\":[\"a.example\"],\"denyOut\":[\"0.0.0.0/0\"],\"httpsPorts\":[443],"
         "\"maskRequestHost\":\"h:${PORT}\",\"egressProxy\":{\"address\":\"p.example:1\",\"username\":\"u\","
         "\"password\":\"p\"},\"rules\":{\"a.example\":[{\"transform\":{\"headers\":"
         "{\"Alcove-Swap\":\"/a ${e2b.secrets.s}\"}}}]}},"
         "\"iam\":{\"tokens\":{\"t\":{\"audience\":\"x\",\"tokenType\":\"JWT-SVID\"}}}}"),
    SEED("[{\"ip\":\"198.51.100.1\",\"ports\":[1,\"2-3\"]},{\"cidr\":\"2001:db8::/32\"},{\"domain\":\" A.example.\"},"
         "{\"wildcard_domain\":\"*.a.example\"}]"),
};

FUZZ_TARGET(policy)
