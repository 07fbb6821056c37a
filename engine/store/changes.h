/* What every node of a cluster holds in memory, and how it learns that another has changed it. */
#pragma once

#include "engine/store/store.h"

/* The numbers are stored. They are also the order in which parts are read again. */
enum shared_part {
    SHARED_NODES,
    SHARED_ROSTER,
    SHARED_TEMPLATES, /* By tenant, with their entries. */
    SHARED_WARM_RULES,
    SHARED_SECRETS,
    SHARED_WEBHOOKS,
    SHARED_PARTS
};

struct shared_change {
    enum shared_part part;
    char tenant[ID_SIZE];
    int64_t version; /* They commit in this order. */
};

/* The latest change of each part, if it is later than that version. */
int store_list_changes(struct store *store, int64_t after, struct shared_change **ret, size_t *ret_count,
                       struct error *err);
/* A tenant's releases, and this node's snapshots that may have been among them; oldest first. Its entries are added
 * to an object, as by store_list_template_entries(). */
int store_list_releases(struct store *store, const char *tenant, struct stored_snapshot **ret, size_t *ret_count,
                        json_t *entries, struct error *err);
