/* What tenants have in all of a cluster. */
#pragma once

#include "engine/store/store.h"

/* Adds to an object, by tenant, an array in the order of enum quota. An empty `tenant` stands for all. */
int store_count_usage(struct store *store, const char *tenant, int64_t volume_mib, json_t *usage, struct error *err);
/* Counts a request against a rate. Returns false if there is no room for it. A second's worth may come at once. */
int store_spend(struct store *store, const char *tenant, int64_t rate, struct error *err);
/* A tenant's, on all nodes. */
int store_list_sandboxes(struct store *store, const char *tenant, struct sandbox_record **ret, size_t *ret_count,
                         struct error *err);
