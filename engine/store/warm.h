/* Warm pools' rules in the store. A pinned one goes when its snapshot does. */
#pragma once

#include "engine/store/store.h"
#include "engine/warm/record.h"

/* Oldest first. */
int store_list_warm_rules(struct store *store, struct warm_rule **ret, size_t *ret_count, struct error *err);
/* Synced. */
int store_put_warm_rule(struct store *store, const struct warm_rule *rule, struct error *err);
