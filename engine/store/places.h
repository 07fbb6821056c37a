/* Which of a cluster's nodes has what, and moving things between them.
 *
 * What moves is a *subject*: a sandbox with its snapshots and open orders, or a tenant's home, which is its volumes,
 * the sandboxes that mount them, and its builds. The first is named by the sandbox's id, the second by the tenant's. */
#pragma once

#include "engine/cluster/bearing.h"
#include "engine/store/store.h"
#include "engine/volume/record.h"

struct place {
    char subject[ID_SIZE], node[ID_SIZE]; /* The second is empty if there is no such thing. */
    bool deleted;
};

/* For a bearing that names a sandbox, an operation, a session, a snapshot, a volume or a home. A tenant that has no
 * home gets `new_home`, unless that is empty. */
int store_find_place(struct store *store, const struct bearing *bearing, const char *new_home, struct place *ret,
                     struct error *err);
int store_list_homes(struct store *store, char ***ret_tenants, struct error *err);

struct subject {
    char id[ID_SIZE];
    bool is_home;
    bool has_sandboxes; /* Then it needs the same runtime and architecture, */
    bool has_memory;    /* and then the same CPUs. */
    struct resources size;
};

/* Some of those that a node has left behind. */
int store_list_orphans(struct store *store, const char *node, struct subject **ret, size_t *ret_count,
                       struct error *err);
/* From this node, or from one that is gone; -ESTALE if that has come back, or `to` has gone. Sandboxes that had more
 * than is in object storage fall back on that (record.h). */
int store_move(struct store *store, const struct subject *subject, const char *from, const char *to, struct error *err);
/* Drops the snapshots of a node that is gone which nobody needs, and has `heir` deliver the events that it owed. */
int store_wind_up(struct store *store, const char *node, const char *heir, struct error *err);

/* All that belongs to a subject. Each array is oldest first. */
struct cargo {
    struct sandbox_record *sandboxes;
    struct stored_snapshot *snapshots;
    struct order_record *orders;
    struct volume_record *volumes;
    struct build_record *builds;
    size_t sandbox_count, snapshot_count, order_count, volume_count, build_count;
};

/* Releases what the records still hold, and the arrays. */
void cargo_done(struct cargo *cargo);

/* Some of the subjects that have been given to this node. */
int store_list_arrivals(struct store *store, bool homes, char ***ret, struct error *err);
int store_load_cargo(struct store *store, const char *subject, bool is_home, struct cargo *ret, struct error *err);
int store_accept_arrival(struct store *store, const char *subject, struct error *err);
