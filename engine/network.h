/* The engine's side of the network: it gives the gateway its settings, files what that reports, and answers its
 * requests for secrets. */
#pragma once

#include "engine/internal.h"

int network_open(struct engine *engine, struct error *err);
/* What the gateway is to have, with those options. */
json_t *network_settings(const struct engine *engine, const struct engine_options *options);
/* Once the snapshots are loaded: warns of settings that name a template which is not there. */
void network_check_templates(const struct engine *engine);
/* With no server running. */
int network_purge(const struct datadir *datadir, struct error *err);

/* Returns a copy of a policy, which may be NULL, with the template's default profile unless it names its own.
 * It gets none if that is a key of its "declined", which the copy lacks. */
json_t *network_complete_policy(const struct engine *engine, json_t *policy, const struct sandbox_record *sandbox);

/* For guest_spec.connect. A guest without a sandbox gets only its link. */
struct network_link {
    const struct engine *engine;
    struct egress_guest guest;
    int index; /* Once it is connected. */
};

struct network_link network_link_for(const struct engine *engine, const struct sandbox_record *sandbox,
                                     const char *inherit);
int network_connect(void *data, int namespace, struct error *err);
