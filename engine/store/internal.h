/* What the store's files share. */
#pragma once

#include "engine/store/store.h"
#include "engine/store/tables.h"

struct store {
    struct db *db;
};

/* As store_retag(), within a transaction. */
void retag_template(struct db *db, const struct snapshot_record *snapshot, json_t *tags, bool gains);
