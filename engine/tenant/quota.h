/* Holds a tenant to its quotas. Each check fails with -EDQUOT. It goes by what this node has, so in a cluster the
 * store must check again: *ret_claim, unless that is NULL, is for that. Loop thread only. */
#pragma once

#include "engine/record.h"
#include "engine/tenant/claim.h"

struct engine;
struct sandbox;

/* Whether a sandbox may run at that size. `sandbox` is NULL for one that is yet to be. */
int quota_check_sandbox(struct engine *engine, const char *tenant, const struct sandbox *sandbox,
                        const struct resources *size, struct quota_claim *ret_claim, struct error *err);
/* Whether it may have that size in its present state. */
int quota_check_resize(const struct sandbox *sandbox, const struct resources *size, struct quota_claim *ret_claim,
                       struct error *err);
/* Whether one more may be kept. */
int quota_check_snapshot(struct engine *engine, const char *tenant, struct quota_claim *ret_claim, struct error *err);
int quota_check_volume(struct engine *engine, const char *tenant, struct quota_claim *ret_claim, struct error *err);
