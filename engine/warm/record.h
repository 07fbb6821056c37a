#pragma once

#include "engine/record.h"

/* A tenant's order to keep guests of a template warm, whatever the demand. */
struct warm_rule {
    char id[ID_SIZE], tenant[ID_SIZE];
    char name[NAME_SIZE]; /* The template's. */
    /* It either follows that many of the newest releases, or has 0 and is pinned to the one that is this snapshot. The
     * built-in template has just one, which is no snapshot. */
    int64_t releases;
    char snapshot[ID_SIZE];
    struct resources size; /* With a disk of 0 for the template's. */
    int64_t fewest, most;  /* Ready guests, for each release. */
    int64_t per_tick;      /* How many it starts in five seconds, */
    int64_t at_once;       /* and how many of those side by side. */
    bool enabled;          /* Else it has no effect. */
    int64_t created_at, changed_at;
};
