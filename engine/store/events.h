/* The store's lifecycle events, its webhooks, and what those are owed. An event itself is stored with its operation. */
#pragma once

#include "engine/store/store.h"

int store_list_events(struct store *store, const struct history_query *query, struct lifecycle_event **ret,
                      size_t *ret_count, struct error *err);
/* Drops up to `limit` events: those whose ids are below `before`, and each tenant's beyond its latest `keep`. Returns
 * how many. */
int store_prune_events(struct store *store, const char *before, int64_t keep, int64_t limit, struct error *err);

/* Oldest first. */
int store_list_webhooks(struct store *store, struct webhook_record **ret, size_t *ret_count, struct error *err);
/* Synced. One that is left disabled is owed nothing more, and all that any other is owed becomes due. Fails with
 * -ENOENT, or with -EDQUOT if the tenant has as many as it may. */
int store_change_webhook(struct store *store, const struct webhook_change *change, struct webhook_record *ret,
                         struct error *err);

/* Of what this node owes. First drops the oldest beyond `max`. The next is the one that is due first. */
int store_read_backlog(struct store *store, const char *webhook, int64_t max, struct backlog *ret, struct error *err);
/* With a `due_at` of 0, it is owed no longer. */
int store_settle_delivery(struct store *store, const char *webhook, const char *event, int64_t due_at,
                          struct error *err);
