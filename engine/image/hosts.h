/* The hosts that the operator has named under images.registries, as registries or as mirrors. Never changed once
 * parsed. An origin is "scheme://host:port", in the one spelling that origin_of() gives. */
#pragma once

#include "common/json.h"
#include "engine/image/name.h"

struct known_host {
    char *name; /* As references spell it. NULL for a mirror that has no entry of its own. */
    char *origin;
    char *username, *password, *ca_file; /* Each may be NULL. */
    char **mirrors;                      /* URLs. */
};

struct known_hosts {
    struct known_host *items;
    size_t count;
};

/* `registries` may be NULL. An error names the key. */
int known_hosts_parse(json_t *registries, struct known_hosts *hosts, struct error *err);
void known_hosts_done(struct known_hosts *hosts);
const struct known_host *known_host_named(const struct known_hosts *hosts, const char *name);
const struct known_host *known_host_at(const struct known_hosts *hosts, const char *origin);

/* Allocated. NULL for anything but an http:// or https:// URL without a user. */
char *origin_of(const char *url);
/* Where the registry of that name serves its API. */
char *origin_of_registry(const char *name, bool plain_http);
