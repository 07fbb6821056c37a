/* SPACE's lists of destinations, and the targets (egress/target.h) that they come to. One with "ports" is a target for
 * each of those. */
#pragma once

#include "egress/target.h"

/* Sets `key` of `into` to the texts of the targets, unless there are none. `list` may be NULL. Fails with -EDOM for the
 * wrong shape and with -EINVAL for a wrong value, naming `field`. */
int destinations_read(const json_t *list, const char *field, json_t *into, const char *key, struct error *err);
/* Trims and lowercases a domain, by SPACE's rules. Fails with -EINVAL. */
int domain_read(const char *text, char ret[static HOST_NAME_SIZE], struct error *err);

/* Both append to an array of destinations. The texts must be valid, or NULL. */
void destinations_add_texts(json_t *list, const json_t *texts);
void destinations_add_targets(json_t *list, const struct targets *targets);
