/* What the files that stage a backup share. */
#pragma once

#include "engine/backup/staging.h"
#include "engine/internal.h"
#include "engine/store/copy.h"

struct staging {
    struct engine *engine;
    char id[ID_SIZE];
    char *directory, *pool_directory;
    int lock;
    atomic_bool cancelled;
    struct error error;
    staging_callback *done;
    void *data;

    char **ids, **next; /* Of the sandboxes to take. */
    size_t busy;
    json_t *disk_only;

    /* Arrays of the records that the copy of the database is to have. Each snapshot has its original in `held`. */
    struct buf sandboxes, snapshots, volumes, held;
};

#define COUNT_IN(array, type) ((array).size / sizeof(type))
#define ITEMS_IN(array, type) ((type *)buf_data(&(array)))

/* gather.c: these block. */
int gather_open(struct staging *staging, struct error *err);
/* The disk that a dead guest has left. */
int gather_disk(const struct staging *staging, const char *slot, struct error *err);
/* The database, and all that the records name. */
int gather_all(struct staging *staging, struct error *err);
