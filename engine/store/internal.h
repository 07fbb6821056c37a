/* What the store's files share. */
#pragma once

#include "engine/store/store.h"
#include "engine/store/tables.h"

struct store {
    struct db *db;
};
