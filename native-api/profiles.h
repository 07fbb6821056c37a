/* SPACE's egress profiles: the operator's variable that defines some, and a create's header that chooses among all. */
#pragma once

#include "native-api/request.h"

#define PROFILES_VARIABLE "SPACE_EGRESS_PROFILES"

/* Adds those that the variable's text defines to the settings of the network (egress/settings.h). */
int profiles_define(const char *text, json_t *settings, struct error *err);
/* Puts the request's choice into a policy, and into the fingerprint even if it then fails with -EINVAL. */
int profiles_choose(struct request *request, json_t *policy, struct error *err);
