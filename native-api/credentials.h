/* Credential references, which are the engine's secrets, and the rules of a policy that use them. */
#pragma once

#include "native-api/request.h"

extern const struct field credential_rule_fields[];

/* A bare UUID, or the id that E2B's API gives. Fails with -EINVAL. */
int credential_id_parse(const char *text, char ret[static ID_SIZE], struct error *err);

/* Appends the engine's rules (egress/rules.h) for an array of that shape. Fails with -EINVAL. */
int credential_rules_read(const struct request *request, const json_t *given, json_t *rules, struct error *err);
/* Leaves out the headers that take no secret, since their values may be ones. */
json_t *credential_rules_render(const struct request *request, const json_t *rules);
