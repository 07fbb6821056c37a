#include "egress/policy.h"

#include "egress/host.h"
#include "egress/verdict.h"

int policy_parse(json_t *source, struct policy **ret, struct error *err)
{
    CLEANUP(policy_free) struct policy *policy = xzalloc(sizeof(*policy));
    const json_t *proxy = json_object_get(source, "proxy"), *servers = json_object_get(source, "dns_servers");
    *policy = (struct policy){
        .source = json_incref(source),
        .deny_first = json_is_true(json_object_get(source, "deny_first")),
        .offline = json_is_true(json_object_get(source, "offline")),
        .any_name = json_is_true(json_object_get(source, "any_name")),
        .intercept = json_is_true(json_object_get(source, "intercept")),
        .has_dns_servers = servers,
        .additions = json_object_get(source, "additions"),
        .profiles = json_object_get(source, "profiles"),
        .fallback = json_get_string(source, "default"),
    };
    if (targets_add(&policy->allow, json_object_get(source, "allow"), err) < 0 ||
        targets_add(&policy->deny, json_object_get(source, "deny"), err) < 0 ||
        targets_add(&policy->exempt, json_object_get(source, "exempt"), err) < 0 ||
        dns_servers_parse(servers, &policy->dns_servers, err) < 0 ||
        dns_servers_parse(json_object_get(source, "extra_dns_servers"), &policy->extra_dns_servers, err) < 0 ||
        rules_parse(json_object_get(source, "rules"), json_object_get(source, "tokens"), &policy->rules, err) < 0)
        return -EINVAL;
    if (proxy && proxy_parse(proxy, &policy->proxy, err) < 0)
        return error_wrap(err, -EINVAL, "the egress proxy");
    *ret = TAKE(policy);
    return 0;
}

void policy_free(struct policy *policy)
{
    if (!policy)
        return;
    targets_done(&policy->allow);
    targets_done(&policy->deny);
    targets_done(&policy->exempt);
    proxy_free(policy->proxy);
    rules_done(&policy->rules);
    json_decref(policy->source);
    free(policy);
}

/* The gateway checks again at each use, when it also knows what a name resolves to. */
static int check_helper(const struct settings *settings, const char *what, struct destination destination,
                        struct error *err)
{
    char address[ADDRESS_TEXT_SIZE];
    struct error why;
    destination.on_host = destination.address != 0 && host_has_address(destination.address);
    if (operator_allows(settings, &destination, &why))
        return 0;
    return error_say(err, EINVAL, "the %s %s cannot be used: %s", what,
                     destination.name ?: ipv4_format(destination.address, address), why.message);
}

int policy_check(json_t *source, const struct settings *settings, struct error *err)
{
    CLEANUP(policy_free) struct policy *policy = NULL;
    int r = policy_parse(source, &policy, err);
    for (size_t i = 0; r >= 0 && i < json_array_size(policy->profiles); i++)
        r = settings_check_profile(settings, json_string_value(json_array_get(policy->profiles, i)), err);
    for (size_t i = 0; r >= 0 && i < policy->dns_servers.count; i++) {
        const struct dns_server *server = &policy->dns_servers.items[i];
        r = check_helper(settings, "DNS server", (struct destination){.address = server->address, .port = server->port},
                         err);
    }
    if (r < 0 || !policy->proxy)
        return r;
    const struct endpoint *proxy = &policy->proxy->endpoint;
    return check_helper(settings, "egress proxy",
                        (struct destination){.name = proxy->address ? NULL : proxy->host,
                                             .address = proxy->address,
                                             .port = proxy->port},
                        err);
}
