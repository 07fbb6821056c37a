/* What the rest of the engine needs of volumes, and what their files share. */
#pragma once

#include "engine/guest/control.h"
#include "engine/internal.h"
#include "engine/volume/volume.h"

/* volume.c */
/* Blocks. Also removes the images that no record names. */
int volumes_open(struct engine *engine, struct error *err);
/* Once the crews are idle. Guests keep the volumes that they have. */
void volumes_close(struct engine *engine);
/* As volume_next(), with those that are being made or deleted. */
const struct volume_record *volume_next_of_all(const struct engine *engine, const struct volume_record *previous);
bool volume_is_changing(const struct volume_record *volume);
/* For those that come from another node, and a tenant's that have gone to one. Neither touches an image. */
void volumes_adopt(struct engine *engine, const struct volume_record *records, size_t count);
void volumes_forget(struct engine *engine, const char *tenant);
/* Lets go of the images that nobody uses. */
extern const struct chore volume_chore;

/* mounts.c: a sandbox's or a snapshot's "volumes". */
/* Checks a create's array of {"name", "path"}, which may be NULL, and gives the record's. Fails with -EINVAL. */
int mounts_resolve(const struct engine *engine, const char *tenant, const json_t *asked, json_t **ret,
                   struct error *err);
bool mounts_have_volume(const json_t *mounts, const char *id);
/* Whether each of `some` is among `all`, at the same path. */
bool mounts_include(const json_t *all, const json_t *some);
/* These three block. This one adds them to a slot's spec; `in_memory` are those of the memory that it will restore. */
int mounts_open(const struct engine *engine, const json_t *mounts, const json_t *in_memory, struct slot *slot,
                struct error *err);
/* Has a guest with a kernel of its own mount those that its memory lacks. */
int mounts_attach(const struct engine *engine, struct guest_ref ref, const json_t *mounts, const json_t *in_memory,
                  struct error *err);
int mounts_sync(const struct engine *engine, const json_t *mounts, struct error *err);

/* call.c */
/* Adds the id of each volume that a client is using. */
void calls_list_volumes(char ***ids);
/* Closes what the calls that are left hold. */
void calls_abandon(void);
