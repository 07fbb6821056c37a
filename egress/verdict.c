#include "egress/verdict.h"

#include "egress/addresses.h"

#define REFUSE(why, ...) (error_format(why, EACCES, false, __VA_ARGS__), false)

static const struct {
    uint32_t address;
    int bits;
} closed_ranges[] = {
    {IPV4(0, 0, 0, 0), 8},      {IPV4(10, 0, 0, 0), 8},       {IPV4(100, 64, 0, 0), 10},
    {IPV4(127, 0, 0, 0), 8},    {IPV4(168, 63, 129, 16), 32}, /* Azure's agent endpoint, the one cloud service of the
                                                                 kind on a public address. */
    {IPV4(169, 254, 0, 0), 16}, {IPV4(172, 16, 0, 0), 12},    {IPV4(192, 0, 0, 0), 24},
    {IPV4(192, 168, 0, 0), 16}, {IPV4(198, 18, 0, 0), 15},    {IPV4(224, 0, 0, 0), 3},
};

bool ipv4_is_private(uint32_t address)
{
    for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++)
        if ((address ^ closed_ranges[i].address) >> (32 - closed_ranges[i].bits) == 0)
            return true;
    return false;
}

static bool matches(const struct target *target, const struct destination *destination, enum proof needed)
{
    return (destination->proof >= needed && target_has_name(target, destination->name)) ||
           target_has_address(target, destination->address);
}

static bool grants(const struct targets *targets, const struct destination *destination, enum proof needed)
{
    for (size_t i = 0; i < targets->count; i++) {
        const struct target *target = &targets->items[i];
        if ((destination->port == PORT_ANY || target_has_port(target, destination->port)) &&
            matches(target, destination, needed))
            return true;
    }
    return false;
}

static bool forbids(const struct targets *targets, const struct destination *destination)
{
    for (size_t i = 0; i < targets->count; i++) {
        const struct target *target = &targets->items[i];
        if ((destination->port == PORT_ANY ? target_has_all_ports(target)
                                           : target_has_port(target, destination->port)) &&
            matches(target, destination, PROOF_NONE))
            return true;
    }
    return false;
}

bool operator_allows(const struct settings *settings, const struct destination *destination, struct error *why)
{
    if (forbids(&settings->deny, destination))
        return REFUSE(why, "the operator's network.deny has it");
    bool closed = destination->on_host || (destination->address != 0 && ipv4_is_private(destination->address));
    if (closed && !grants(&settings->open, destination, PROOF_VOUCHED))
        return REFUSE(why, "it is %s, and the operator's network.open does not have it",
                      destination->on_host ? "an address of the host" : "a private address");
    return true;
}

static size_t count_profiles(const struct policy *policy)
{
    return policy->fallback ? 0 : policy->profiles ? json_array_size(policy->profiles) : 1;
}

static const char *profile_name(const struct settings *settings, const struct policy *policy, size_t index)
{
    return policy->profiles ? json_string_value(json_array_get(policy->profiles, index))
                            : settings_default_profile(settings, NULL, NULL);
}

/* NULL if it has vanished. */
static const struct profile *addition(const struct settings *settings, const struct policy *policy, size_t index)
{
    return settings_find_profile(settings, json_string_value(json_array_get(policy->additions, index)));
}

static bool additions_allow(const struct settings *settings, const struct policy *policy,
                            const struct destination *destination)
{
    for (size_t i = 0; i < json_array_size(policy->additions); i++) {
        const struct profile *profile = addition(settings, policy, i);
        if (profile && !forbids(&profile->deny, destination) &&
            (profile->allows_rest || grants(&profile->allow, destination, PROOF_BOUND)))
            return true;
    }
    return false;
}

static bool profiles_allow(const struct settings *settings, const struct policy *policy,
                           const struct destination *destination, struct error *why)
{
    bool granted = false, rest = false;
    for (size_t i = 0; i < count_profiles(policy); i++) {
        const struct profile *profile = settings_find_profile(settings, profile_name(settings, policy, i));
        if (profile && forbids(&profile->deny, destination))
            return REFUSE(why, "the profile '%s' denies it", profile->name);
        granted |= profile && grants(&profile->allow, destination, PROOF_BOUND);
        rest |= profile && profile->allows_rest;
    }
    if (granted || rest || streq(policy->fallback, "allow"))
        return true;
    if (count_profiles(policy) != 1)
        return REFUSE(why, "the sandbox's policy does not allow it");
    const char *name = profile_name(settings, policy, 0);
    return REFUSE(why, "the profile '%s' %s", name,
                  settings_find_profile(settings, name) ? "does not allow it" : "no longer exists");
}

bool verdict_allows(const struct settings *settings, const struct policy *policy, const struct destination *destination,
                    struct error *why)
{
    if (!operator_allows(settings, destination, why))
        return false;
    bool denied = forbids(&policy->deny, destination);
    if (!(denied && policy->deny_first) && grants(&policy->allow, destination, PROOF_BOUND))
        return true;
    if (denied)
        return REFUSE(why, "the sandbox's policy denies it");
    if (policy->offline)
        return REFUSE(why, "the sandbox's internet access is off");
    return additions_allow(settings, policy, destination) || profiles_allow(settings, policy, destination, why);
}

bool verdict_intercepts(const struct settings *settings, const struct policy *policy,
                        const struct destination *destination)
{
    bool exempt = grants(&policy->exempt, destination, PROOF_BOUND);
    for (size_t i = 0; i < json_array_size(policy->additions); i++) {
        const struct profile *profile = addition(settings, policy, i);
        exempt |= profile && grants(&profile->exempt, destination, PROOF_BOUND);
    }
    return destination->name && !exempt &&
           (policy->intercept || rules_cover(&policy->rules, destination->name, destination->port));
}

static bool lists_name(const struct targets *targets, const char *name)
{
    for (size_t i = 0; i < targets->count; i++)
        if (target_has_name(&targets->items[i], name) && target_has_all_ports(&targets->items[i]))
            return true;
    return false;
}

static bool some_deny_list(const struct settings *settings, const struct policy *policy,
                           bool (*has)(const struct targets *targets, const char *name), const char *name)
{
    bool found = has(&settings->deny, name) || has(&policy->deny, name);
    for (size_t i = 0; i < count_profiles(policy); i++) {
        const struct profile *profile = settings_find_profile(settings, profile_name(settings, policy, i));
        found |= profile && has(&profile->deny, name);
    }
    return found;
}

bool verdict_denies_name(const struct settings *settings, const struct policy *policy, const char *name)
{
    return some_deny_list(settings, policy, lists_name, name);
}

bool verdict_heeds_names(const struct settings *settings, const struct policy *policy)
{
    bool found = some_deny_list(settings, policy, targets_have_name, NULL);
    for (size_t i = 0; i < json_array_size(policy->additions); i++) {
        const struct profile *profile = addition(settings, policy, i);
        found |= profile && targets_have_name(&profile->deny, NULL);
    }
    return found;
}

bool verdict_allows_lookup(const struct settings *settings, const struct policy *policy, const char *name,
                           struct error *why)
{
    struct destination destination = {.name = name, .proof = PROOF_VOUCHED, .port = PORT_ANY};
    return verdict_allows(settings, policy, &destination, why) ||
           (policy->any_name && operator_allows(settings, &destination, NULL) &&
            !verdict_denies_name(settings, policy, name));
}
