/* The URL of a package registry, in a form that a guest may see and that any configuration file can hold unquoted. */
#pragma once

#include "egress/target.h"

struct registry {
    char url[1024];
    struct endpoint endpoint;
    bool secure;
    bool had_credentials; /* A user, password or query was taken out. */
};

/* An error says why it is of no use in a guest, and quotes nothing of it. */
int registry_parse(const char *url, struct registry *ret, struct error *err);
/* Adds its destinations (egress/target.h) to an array, unless they are there. */
void registry_allow(const struct registry *registry, json_t *destinations);
/* Parses and allows one of the host's mirrors. What must be left out is logged, under the name of the `client`. */
bool registry_share(const char *client, const char *url, json_t *destinations, struct registry *ret);
