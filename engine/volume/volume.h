/* Volumes: named directory trees that outlive sandboxes, and that any number of them and of clients share. As in
 * engine.h, this is for the loop thread, and what it hands out is valid until the caller returns to the loop. */
#pragma once

#include "engine/engine.h"
#include "engine/volume/record.h"

#define VOLUME_MIN_MIB 16 /* A smaller filesystem has no room beside its journal. */

struct volume_completion {
    void (*run)(void *data, const struct error *error, const struct volume_record *volume);
    void *data;
};

/* Fails at once with -EINVAL for a name that is bad or taken. */
int volume_create(struct engine *engine, const char *tenant, const char *name, struct volume_completion completion,
                  struct error *err);
/* Fails at once with -EBUSY while a sandbox has it, even one at rest. */
int volume_delete(struct engine *engine, const struct volume_record *volume, struct volume_completion completion,
                  struct error *err);

/* A NULL tenant means any. */
const struct volume_record *volume_find(const struct engine *engine, const char *tenant, const char *id);
/* Walks a tenant's, oldest first. Start with NULL. */
const struct volume_record *volume_next(const struct engine *engine, const char *tenant,
                                        const struct volume_record *previous);
/* What opens the content of that volume alone. */
char *volume_token(const struct engine *engine, const char *id, char token[static DIGEST_SIZE]);
