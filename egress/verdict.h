/* The one place that decides what a sandbox may reach, in the order that docs/network.md gives. */
#pragma once

#include "egress/policy.h"

/* A name denies on the guest's word alone, but allows only once it is proved. */
enum proof {
    PROOF_NONE,
    PROOF_BOUND,  /* The sandbox's lookup of it gave this address. */
    PROOF_VOUCHED /* And the answer came from the operator's resolvers, not from any that a caller chose. */
};

#define PORT_ANY 0

struct destination {
    const char *name; /* Or NULL. */
    enum proof proof;
    uint32_t address; /* 0 if it is not known. */
    bool on_host;     /* The address is one of the host's own. */
    uint16_t port;    /* PORT_ANY asks whether there might be a port that is allowed. */
};

/* Whether it is in one of the ranges that are closed unless the operator opens them. */
bool ipv4_is_private(uint32_t address);

/* If not, these say why. `why` may be NULL. */
bool operator_allows(const struct settings *settings, const struct destination *destination, struct error *why);
bool verdict_allows(const struct settings *settings, const struct policy *policy, const struct destination *destination,
                    struct error *why);
bool verdict_allows_lookup(const struct settings *settings, const struct policy *policy, const char *name,
                           struct error *why);
/* Whether TLS to it ends at the gateway. Only a proved name can be exempt. */
bool verdict_intercepts(const struct settings *settings, const struct policy *policy,
                        const struct destination *destination);

/* Whether a list denies it as a name, and not just with everything else. */
bool verdict_denies_name(const struct settings *settings, const struct policy *policy, const char *name);
/* Whether a name could get a connection refused that its address would allow. */
bool verdict_heeds_names(const struct settings *settings, const struct policy *policy);
