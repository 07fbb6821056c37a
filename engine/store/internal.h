/* What the store's files share. */
#pragma once

#include "engine/store/store.h"
#include "engine/store/tables.h"

struct store {
    struct db *db;
    uint64_t event_serial; /* Guarded by the transaction. */
};

/* As store_retag(), within a transaction. */
void retag_template(struct db *db, const struct snapshot_record *snapshot, json_t *tags, bool gains);
/* With what webhooks are owed for it. Likewise. */
void add_event(struct store *store, const struct lifecycle_event *event);
/* Fails the transaction if it has been deleted. */
void require_tenant(struct db *db, const char *id);
