/* What one sandbox may reach. Both APIs translate into this JSON, which is also the stored form: add to it, and change
 * nothing. Every member may be absent.
 *
 *     "allow", "deny"      lists of targets (target.h)
 *     "deny_first"         whether "deny" wins where both match
 *     "offline"            denies all that the two lists leave
 *     "additions"          names of the operator's profiles, which add what they allow and exempt, and deny nothing
 *     "profiles"           names of those that judge all the rest; the operator's default if absent
 *     "default"            "allow" or "deny", for all the rest, in place of "profiles"
 *     "any_name"           the resolver takes any name that is not denied as a name
 *     "dns_servers"        for the resolver to ask, in place of the operator's; an empty list turns it off
 *     "extra_dns_servers"  which, like those, the guest may ask by itself for the names that it may look up
 *     "proxy"              as proxy.h describes it
 *     "intercept"          TLS is intercepted even where no rule needs it
 *     "exempt"             targets that are never intercepted
 *     "rules"              as rules.h describes them
 *     "tokens"             the audience of each identity token, by its name */
#pragma once

#include "egress/rules.h"
#include "egress/settings.h"

struct policy {
    json_t *source;
    struct targets allow, deny, exempt;
    bool deny_first, offline, any_name, intercept, has_dns_servers;
    const json_t *additions, *profiles;
    const char *fallback;
    struct dns_servers dns_servers, extra_dns_servers;
    struct proxy *proxy;
    struct rules rules;
};

/* Fails with -EINVAL, naming the entry. */
int policy_parse(json_t *source, struct policy **ret, struct error *err);
void policy_free(struct policy *policy);
DEFINE_CLEANUP(struct policy *, policy_free)

/* Whether it is valid, and asks for nothing that these settings lack or forbid. Loop thread only. */
int policy_check(json_t *source, const struct settings *settings, struct error *err);
