/* What a memory snapshot was made with, in its "machine.json":
 *
 *     {"version": 1, "firecracker", "kernel", "cpu": {"model", "features"}, "limits"} */
#pragma once

#include "common/json.h"

#define PROVENANCE_FILE "machine.json"

/* This host's. Borrowed. */
json_t *provenance_cpu(void);
int provenance_read(const char *directory, json_t **ret, struct error *err);
/* Fails, saying why, if a guest that saw that CPU cannot go on with this one. */
int provenance_check_cpu(const json_t *then, const json_t *now, struct error *err);
