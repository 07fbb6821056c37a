/* How tables.c describes a table to rows.c. */
#pragma once

#include "engine/store/tables.h"

enum type {
    TYPE_ARRAY,
    TYPE_STRING /* Allocated, or NULL. */,
    TYPE_INT,
    TYPE_BOOL,
    TYPE_JSON,
    TYPE_JSON_OR_NULL,
    TYPE_STATE,
    TYPE_KIND
};

struct column {
    const char *name;
    enum type type;
    size_t offset, size;
};

struct table {
    const char *name;
    const struct column *columns; /* Up to one without a name. */
    size_t record_size;
    const char *guard; /* When a row may be replaced. */
    char *save;
};
