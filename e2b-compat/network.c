#include "e2b-compat/network.h"

#include <strings.h>

#include "e2b-compat/e2b.h"
#include "e2b-compat/transforms.h"
#include "egress/addresses.h"
#include "egress/settings.h"
#include "envd/protocol.h"

#define EGRESS_FIELDS "allowOut denyOut dnsServers egressProxy rules"
#define INGRESS_FIELDS "allowPublicTraffic exposeLocalhostPorts maskRequestHost httpsPorts"
#define PROFILE_KEY "alcove.egress"
#define TOKEN_TYPE "JWT-SVID"
#define TOKENS_MAX 5
#define TOKEN_TEXT_MAX 1024
#define HTTPS_PORTS_MAX 128
/* The resolver of a sandbox on E2B. Apps allow it by address to get DNS, and some ask it by themselves. */
#define E2B_RESOLVER "8.8.8.8"
#define E2B_RESOLVER_ADDRESS IPV4(8, 8, 8, 8)

#define cleanup_targets __attribute__((cleanup(targets_done)))

static int read_targets(const json_t *network, const char *field, json_t *policy, const char *key, struct targets *ret,
                        struct error *err)
{
    json_t *texts = NULL;
    if (json_read_string_array(network, field, &texts, err) < 0)
        return -EINVAL;
    if (texts)
        json_object_set(policy, key, texts);
    return targets_add(ret, texts, err) < 0 ? error_wrap(err, -EINVAL, "'%s'", field) : 0;
}

/* By name alone, a list would seem to limit a sandbox that it leaves open. */
static int read_lists(const json_t *network, bool has_own_profile, json_t *policy, struct error *err)
{
    cleanup_targets struct targets allow = {0}, deny = {0};
    json_t *servers = NULL;
    if (read_targets(network, "allowOut", policy, "allow", &allow, err) < 0 ||
        read_targets(network, "denyOut", policy, "deny", &deny, err) < 0 ||
        json_read_string_array(network, "dnsServers", &servers, err) < 0)
        return -EINVAL;
    bool has_names = targets_have_name(&allow, NULL);
    if (has_names && !has_own_profile && !targets_have(&deny, NULL, 0, 0) && !json_object_get(policy, "offline"))
        return error_say(err, EINVAL, "domains in 'allowOut' need 0.0.0.0/0 in 'denyOut', to block all other traffic");
    if (servers)
        json_object_set(policy, "dns_servers", servers);
    else if (has_names)
        json_object_set_new(policy, "extra_dns_servers", json_pack("[s]", E2B_RESOLVER));
    if (targets_have(&allow, NULL, E2B_RESOLVER_ADDRESS, DNS_PORT))
        json_object_set_new(policy, "any_name", json_true());
    return 0;
}

static int read_proxy(json_t *proxy, json_t *policy, struct error *err)
{
    const char *address = NULL, *username = NULL, *password = NULL, *server_name = NULL, *authorities = NULL;
    json_t *tls = NULL;
    bool secure = false;
    if (json_refuse_others(proxy, "", "address username password tls", err) < 0 ||
        json_read_string(proxy, "address", &address, err) < 0 ||
        json_read_string(proxy, "username", &username, err) < 0 ||
        json_read_string(proxy, "password", &password, err) < 0 || json_read_object(proxy, "tls", &tls, err) < 0 ||
        json_refuse_others(tls, "tls.", "enabled serverName caCert", err) < 0 ||
        json_read_bool(tls, "enabled", &secure, err) < 0 ||
        json_read_string(tls, "serverName", &server_name, err) < 0 ||
        json_read_string(tls, "caCert", &authorities, err) < 0)
        return -EINVAL;
    if (!secure && (server_name || authorities))
        return error_say(err, EINVAL, "'serverName' and 'caCert' need 'enabled'");
    json_t *checks = secure ? json_pack("{s:s*, s:s*}", "server_name", server_name, "authorities", authorities) : NULL;
    json_object_set_new(policy, "proxy",
                        json_pack("{s:s*, s:s*, s:s*, s:o*}", "address", address, "username", username, "password",
                                  password, "tls", checks));
    return 0;
}

/* "allow_internet_access" stands in `body`, which for an update is also `network`. */
static int read_egress(const json_t *body, const json_t *network, const json_t *metadata, json_t *policy,
                       struct error *err)
{
    bool internet = true;
    json_t *proxy = NULL, *given = NULL;
    if (json_read_bool(body, "allow_internet_access", &internet, err) < 0 ||
        json_read_object(network, "egressProxy", &proxy, err) < 0 ||
        json_read_object(network, "rules", &given, err) < 0)
        return -EINVAL;
    if (!internet)
        json_object_set_new(policy, "offline", json_true());
    if (proxy && read_proxy(proxy, policy, err) < 0)
        return error_wrap(err, -EINVAL, "'egressProxy'");
    if (given)
        json_object_set_new(policy, "rules", json_array());
    if (transforms_read(given, json_object_get(policy, "rules"), err) < 0)
        return -EINVAL;
    return read_lists(network, json_get_string(metadata, PROFILE_KEY), policy, err);
}

static int read_token(const char *name, json_t *token, json_t *tokens, struct error *err)
{
    const char *audience = json_get_string(token, "audience");
    if (isempty(name) || strlen(name) > TOKEN_TEXT_MAX || strpbrk(name, "{}"))
        return error_say(err, EINVAL, "its name must be 1 to %d bytes, with no braces", TOKEN_TEXT_MAX);
    if (isempty(audience) || strlen(audience) > TOKEN_TEXT_MAX)
        return error_say(err, EINVAL, "'audience' must be 1 to %d bytes", TOKEN_TEXT_MAX);
    if (!streq(json_get_string(token, "tokenType"), TOKEN_TYPE))
        return error_say(err, EINVAL, "'tokenType' must be " TOKEN_TYPE);
    json_object_set_new(tokens, name, json_string(audience));
    return json_refuse_others(token, "", "audience tokenType", err);
}

static int read_iam(const json_t *body, json_t *policy, struct error *err)
{
    json_t *iam = NULL, *given = NULL, *token;
    if (json_read_object(body, "iam", &iam, err) < 0 || json_refuse_others(iam, "iam.", "tokens", err) < 0 ||
        json_read_object(iam, "tokens", &given, err) < 0)
        return -EINVAL;
    if (json_object_size(given) > TOKENS_MAX)
        return error_say(err, EINVAL, "'iam' may have at most %d tokens", TOKENS_MAX);
    if (given)
        json_object_set_new(policy, "tokens", json_object());
    const char *name;
    json_object_foreach(given, name, token)
        if (read_token(name, token, json_object_get(policy, "tokens"), err) < 0)
            return error_wrap(err, -EINVAL, "the identity token '%.100s'", name);
    return 0;
}

static int read_https_ports(const json_t *network, json_t **ret, struct error *err)
{
    json_t *ports = json_object_get(network, "httpsPorts");
    if (!ports || json_is_null(ports))
        return 0;
    bool valid = json_is_array(ports) && json_array_size(ports) <= HTTPS_PORTS_MAX;
    for (size_t i = 0; valid && i < json_array_size(ports); i++) {
        json_int_t port = json_integer_value(json_array_get(ports, i));
        valid = port >= 1 && port <= UINT16_MAX && port != ENVD_PORT;
    }
    *ret = ports;
    return valid ? 0
                 : error_say(err, EINVAL, "'httpsPorts' must list up to %d port numbers, and not %d", HTTPS_PORTS_MAX,
                             ENVD_PORT);
}

static int read_ingress(const json_t *network, struct create_request *create, struct error *err)
{
    bool public = true, loopback = true;
    const char *mask = "";
    if (json_read_bool(network, "allowPublicTraffic", &public, err) < 0 ||
        json_read_bool(network, "exposeLocalhostPorts", &loopback, err) < 0 ||
        json_read_string(network, "maskRequestHost", &mask, err) < 0 ||
        read_https_ports(network, &create->ingress.https_ports, err) < 0)
        return -EINVAL;
    if (!isempty(mask) && e2b_check_host_mask(mask, err) < 0)
        return error_wrap(err, -EINVAL, "'maskRequestHost'");
    create->ports_private = !public;
    create->ingress.hides_loopback = !loopback;
    TEXT_COPY(create->ingress.host_mask, mask);
    return 0;
}

int e2b_network_read_create(const json_t *body, struct create_request *create, struct error *err)
{
    json_t *network = NULL, *policy = create->policy = json_object();
    const char *profile = json_get_string(create->metadata, PROFILE_KEY);
    const char *key;
    json_t *value;
    json_object_foreach(create->metadata, key, value) /* A slip here would leave the sandbox open. */
        if (strncasecmp(key, "alcove.", strlen("alcove.")) == 0 && !streq(key, PROFILE_KEY))
            return error_say(err, EINVAL,
                             "the only metadata key that may begin with 'alcove.' is '" PROFILE_KEY "', not '%.100s'",
                             key);
    if (profile)
        json_object_set_new(policy, "profiles", json_pack("[s]", profile));
    if (json_read_object(body, "network", &network, err) < 0)
        return -EINVAL;
    if (json_refuse_others(network, "network.", EGRESS_FIELDS " " INGRESS_FIELDS, err) < 0)
        return -EINVAL;
    return read_egress(body, network, create->metadata, policy, err) < 0 || read_iam(body, policy, err) < 0
               ? -EINVAL
               : read_ingress(network, create, err);
}

int e2b_network_read_update(const json_t *body, const struct sandbox_record *sandbox, json_t **ret_policy,
                            struct error *err)
{
    *ret_policy =
        json_pack("{s:O*, s:O*, s:O*}", "profiles", json_object_get(sandbox->policy, "profiles"), "additions",
                  json_object_get(sandbox->policy, "additions"), "tokens", json_object_get(sandbox->policy, "tokens"));
    return read_egress(body, body, sandbox->metadata, *ret_policy, err);
}

/* Without its password. */
static json_t *render_proxy(const json_t *proxy)
{
    const json_t *checks = json_object_get(proxy, "tls");
    json_t *tls =
        checks ? json_pack("{s:b, s:s*, s:s*}", "enabled", true, "serverName", json_get_string(checks, "server_name"),
                           "caCert", json_get_string(checks, "authorities"))
               : NULL;
    return json_pack("{s:s, s:s*, s:o*}", "address", json_get_string(proxy, "address"), "username",
                     json_get_string(proxy, "username"), "tls", tls);
}

/* E2B has no other way to say that the rest is denied. */
static json_t *render_denied(const json_t *policy)
{
    json_t *denied = json_copy(json_object_get(policy, "deny"));
    if (streq(json_get_string(policy, "default"), "deny")) {
        denied = denied ?: json_array();
        json_array_append_new(denied, json_string("0.0.0.0/0"));
    }
    return denied;
}

json_t *network_render(const struct sandbox_record *sandbox)
{
    const json_t *policy = sandbox->policy, *proxy = json_object_get(policy, "proxy"),
                 *rules = json_object_get(policy, "rules");
    const struct ingress *ingress = &sandbox->ingress;
    return json_pack("{s:b, s:b, s:s*, s:O*, s:O*, s:o*, s:O*, s:o*, s:o*}", "allowPublicTraffic",
                     isempty(ingress->traffic_token), "exposeLocalhostPorts", !ingress->hides_loopback,
                     "maskRequestHost", isempty(ingress->host_mask) ? NULL : ingress->host_mask, "httpsPorts",
                     json_array_size(ingress->https_ports) > 0 ? ingress->https_ports : NULL, "allowOut",
                     json_object_get(policy, "allow"), "denyOut", render_denied(policy), "dnsServers",
                     json_object_get(policy, "dns_servers"), "egressProxy", proxy ? render_proxy(proxy) : NULL, "rules",
                     rules ? transforms_render(rules) : NULL);
}

bool network_has_internet(const struct sandbox_record *sandbox)
{
    return !json_is_true(json_object_get(sandbox->policy, "offline"));
}
