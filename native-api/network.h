/* SPACE's egress policies and profiles, as the engine's policy (egress/policy.h). */
#pragma once

#include "native-api/request.h"

/* The members of a policy. */
extern const struct field policy_fields[];

/* Both take a policy of that shape, or NULL for the template's. They fail as a handler does, unless the engine would
 * take the result. This one also reads the request's choice of profiles; *ret may then be NULL. */
int network_read_create(struct request *request, json_t *policy, json_t **ret, struct error *err);
int network_read_update(struct request *request, const struct sandbox_record *sandbox, json_t *policy, json_t **ret,
                        struct error *err);
