/* The operator's side of the network: the "network" section of the settings (docs/network.md), to which the engine adds
 * "registries", the destinations of the profile "packages". The environment can add "additions", the profiles that
 * sandboxes of the native API get unasked, and a profile's "exempt". Never changed once parsed. */
#pragma once

#include "egress/proxy.h"

#define DNS_PORT 53
#define DNS_SERVERS_MAX 8

struct dns_servers {
    struct dns_server {
        uint32_t address;
        uint16_t port;
    } items[DNS_SERVERS_MAX];
    size_t count;
};

struct profile {
    char *name;
    struct targets allow, deny, exempt;
    bool allows_rest;
};

struct settings {
    json_t *source;
    struct targets deny, open, no_proxy;
    struct profile *profiles;
    size_t profile_count;
    struct dns_servers dns_servers; /* None means the host's. */
    struct proxy *proxy;
    bool proxy_resolves;
    int64_t max_flows, flows_per_second, max_mib_per_second;
};

/* An error names the key. */
int settings_parse(json_t *source, struct settings **ret, struct error *err);
void settings_free(struct settings *settings);
DEFINE_CLEANUP(struct settings *, settings_free)

const struct profile *settings_find_profile(const struct settings *settings, const char *name);
/* Fails with -EINVAL, listing those that there are. */
int settings_check_profile(const struct settings *settings, const char *name, struct error *err);
/* For a template of that id and name. Either may be NULL. */
const char *settings_default_profile(const struct settings *settings, const char *id, const char *name);

/* From an array of strings, which may be NULL. */
int dns_servers_parse(const json_t *texts, struct dns_servers *ret, struct error *err);
bool dns_servers_have(const struct dns_servers *servers, uint32_t address);
