/* Filling a cluster's store from one host's. From the first of these calls until the last, no node may join. */
#pragma once

#include "engine/cluster/node.h"
#include "engine/store/store.h"

#define IMPORT_SETTING "import" /* While one is under way: the id of the node that the host will be. */

/* Fails with -EEXIST unless the store is empty, or has only what an earlier attempt of that host left, which goes. */
int store_begin_import(struct store *store, struct store *host, const char *node, struct error *err);
/* Copies every row, and makes all of it that node's. Receipts come as they are, for the caller to replace. */
int store_import(struct store *store, struct store *host, const struct node_record *node, struct error *err);
/* Returns whether that node's was under way. */
int store_finish_import(struct store *store, const char *node, struct error *err);
