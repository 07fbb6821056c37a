/* Volumes in the store (store.h). */
#pragma once

#include "engine/store/store.h"
#include "engine/volume/record.h"

/* A node's, oldest first. */
int store_list_volumes(struct store *store, const char *node, struct volume_record **ret, size_t *ret_count,
                       struct error *err);
/* These two are synced. */
int store_add_volume(struct store *store, const struct volume_record *volume, const struct quota_claim *claim,
                     struct error *err);
int store_delete_volume(struct store *store, const char *id, struct error *err);
