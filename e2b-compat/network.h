/* E2B's "network" and "iam", to and from the engine's policy (egress/policy.h) and ingress. */
#pragma once

#include "engine/engine.h"

/* From the body of a create. The caller frees the policy, also on failure. */
int e2b_network_read_create(const json_t *body, struct create_request *create, struct error *err);
/* From the body of an update, which leaves a sandbox its profiles and identity tokens. Likewise. */
int e2b_network_read_update(const json_t *body, const struct sandbox_record *sandbox, json_t **ret_policy,
                            struct error *err);

json_t *network_render(const struct sandbox_record *sandbox);
bool network_has_internet(const struct sandbox_record *sandbox);
