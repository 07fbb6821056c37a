/* The audit log. */
#pragma once

#include "engine/audit/record.h"
#include "engine/store/store.h"

int store_add_audit(struct store *store, const struct audit_record *records, size_t count, struct error *err);
int store_list_audit(struct store *store, const struct audit_query *query, struct audit_record **ret, size_t *ret_count,
                     struct error *err);
/* Drops up to `limit` of those whose id is below `before`, or that have `keep` later ones of their tenant and kind.
 * Returns how many it dropped. */
int store_prune_audit(struct store *store, const char *before, int64_t keep, int64_t limit, struct error *err);
