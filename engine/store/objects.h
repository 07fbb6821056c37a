/* What a cluster has in object storage besides snapshots: the images that they need, and backups of volumes. */
#pragma once

#include "engine/store/store.h"

#define BASE_SETTING "base " /* With the key of a recipe. Its value begins with the digest of an image. */

/* *ret is NULL if it is not stored. Asking keeps it for a while. */
int store_find_image(struct store *store, const char *digest, char **ret_receipt, struct error *err);
int store_add_image(struct store *store, const char *digest, const char *receipt, struct error *err);
/* Drops those that nothing needs, and that nobody has asked for since then. */
int store_prune_images(struct store *store, int64_t before, struct error *err);

struct volume_backup {
    char *receipt;  /* The caller's to free; NULL if it has none. */
    char stamp[48]; /* Of the image that it was made from. */
    int64_t taken_at;
};

int store_find_backup(struct store *store, const char *volume, struct volume_backup *ret, struct error *err);
/* Does nothing unless this node has the volume. */
int store_put_backup(struct store *store, const char *volume, const struct volume_backup *backup, struct error *err);

/* All receipts for objects that a node has uploaded, as of one moment. */
int store_list_uploads(struct store *store, const char *node, char ***ret, struct error *err);
