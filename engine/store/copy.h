/* Copies of the whole store (store.h), for backups. */
#pragma once

#include "engine/store/store.h"
#include "engine/volume/record.h"

/* The version of the schema that this program writes. */
int64_t store_own_version(void);
/* That of a database which nobody has open, or 0 if it cannot be read. Not a byte changes, and no file is made. */
int64_t store_peek_version(const char *path);

/* Writes one moment's state to a new file. It holds up no other call. */
int store_copy(struct store *store, const char *path, struct error *err);

struct store_contents {
    const struct sandbox_record *sandboxes;
    const struct stored_snapshot *snapshots;
    const struct volume_record *volumes;
    size_t sandbox_count, snapshot_count, volume_count;
};

/* For a copy: makes these its only sandboxes, snapshots and volumes, and drops the orders that are open. */
int store_replace_contents(struct store *store, const struct store_contents *contents, struct error *err);
/* For a copy: gives all that any node has to this one. Synced. */
int store_give_to_node(struct store *store, const char *node, struct error *err);
