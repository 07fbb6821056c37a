/* What has happened to a tenant's sandboxes. An event is stored in the transaction that stores its operation's success,
 * together with what webhooks are owed for it, so there is never one without the other. */
#pragma once

#include "engine/engine.h"
#include "engine/janitor.h"

struct operation;

/* On the worker of one that has succeeded. Leaves *ret alone if it is no event. That borrows the metadata. */
void history_describe(const struct operation *operation, struct lifecycle_event *ret);

/* On the loop. `error` is NULL for success. */
typedef void history_callback(void *data, const struct lifecycle_event *events, size_t count,
                              const struct error *error);
void history_read(struct engine *engine, const struct history_query *query, history_callback *done, void *data);

extern const struct chore history_chore;
