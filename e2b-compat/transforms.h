/* E2B's "rules", to and from the engine's (egress/rules.h). */
#pragma once

#include "common/json.h"

/* Appends to an array. */
int transforms_read(json_t *given, json_t *rules, struct error *err);
json_t *transforms_render(const json_t *rules);
