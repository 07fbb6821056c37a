/* The cluster's parts, for each other.
 *
 *     join.c       becomes a member; commons.c gets the keys that all nodes share
 *     import.c     makes one of a single host, with all that it has
 *     lease.c      stays one, and notices those that do not; fence.c stops the guests when that fails
 *     directory.c  knows the nodes; placement.c chooses among them; locate.c finds the one for a request
 *     sync.c       keeps shared things in memory up to date; survey.c reads those that are too many for that
 *     transit.c    hands sandboxes and homes over, and takes them in; warden.c does that for nodes that are gone
 *     depot.c      images, volumes.c backups, and sweep.c their removal, in object storage */
#pragma once

#include <pthread.h>

#include "engine/cipher.h"
#include "engine/cluster/hooks.h"
#include "engine/internal.h"
#include "engine/store/nodes.h"

struct cluster {
    struct engine *engine;
    char *authority;
    struct node_record self;
    struct lease *lease;
    struct roll roll;
    struct task *on_change;

    int64_t version;
    struct round *round, *next_round; /* Of sync.c: the one under way, and the one that has to follow it. */
    json_t *usage, *holdings;
    json_t *whereabouts; /* By sandbox: [node, when that was learnt]. */
    size_t keyless_searches;

    /* By subject. */
    json_t *homes;    /* Those that are here; true once a drain has backed one up. */
    json_t *pins;     /* How many. */
    json_t *leaving;  /* Those that a worker is giving away. */
    bool arrivals[2]; /* Whether sandboxes, and homes, may have been given to this node. */

    int64_t warden_rests_until;
    size_t gone_count;

    atomic_uint uploads[2], upload_phase;
    json_t *listings; /* The sweep's. By node: {"term", "leaves"}. */
};

/* join.c. Fills in what does not change of the node's own record. */
void cluster_introduce(struct engine *engine, const char *state);

/* commons.c. These block. */
#define CLUSTER_KEY_DOMAIN "alcove cluster 1"
/* Gives the data directory the cluster's keys and authorities. Those that the cluster lacks are taken from there, or
 * made. `chosen_key` may be NULL. */
int commons_share(struct store *store, const struct datadir *datadir, const char *key_file, const char *chosen_key,
                  char **ret_authority, struct error *err);

/* lease.c */
int lease_take(struct engine *engine, struct error *err);
/* Has the next beat say this. It comes at once if the state has changed, and then `wait` blocks a little for it. */
void lease_report(struct lease *lease, const struct node_record *node, bool wait);
int64_t lease_left(const struct lease *lease);
/* Guests that it has frozen may run again whenever the lease is good. */
void lease_free_guests(struct lease *lease);
/* Without `guests`, nothing is left to guard. If it `leaves`, others take what it has at once. */
void lease_end(struct lease *lease, bool guests, bool leaves);

/* directory.c */
/* Takes the nodes. */
void directory_replace(struct cluster *cluster, struct roll roll);
/* After each beat. */
void directory_tick(struct cluster *cluster, struct roll roll);
void directory_describe_self(struct cluster *cluster);
/* Also one that is gone. Any thread, for a roll of its own. */
struct node_record *roll_find(const struct roll *roll, const char *id);
struct roll roll_copy(const struct roll *roll);

/* placement.c. Any thread. */
struct need {
    struct resources size;
    const char *release;            /* May be NULL. */
    const struct node_record *like; /* Unless NULL: it must have the same runtime and architecture, */
    bool anchored;                  /* and the same CPUs. */
    const char *except;             /* May be NULL. */
    const char *full;               /* Likewise. As in a bearing. */
};
/* A ready one, with room if any has that; or NULL. */
struct node_record *placement_choose(const struct roll *roll, const struct need *need);
/* Likewise, for what a node that is gone has left. */
struct subject;
struct node_record *placement_find_heir(const struct roll *roll, const struct node_record *gone,
                                        const struct subject *orphan);
bool placement_fits(const struct node_record *node, const struct resources *size);
/* Counts a guest against a node until its next beat does. */
void placement_charge(struct node_record *node, const struct resources *size);

/* sync.c. Blocks. */
int sync_load_templates(struct engine *engine, struct error *err);

/* transit.c */
/* Has it look for what has been given to this node. */
void transit_expect(struct cluster *cluster);
/* Whether a request for something on this node should wait, since that is leaving or has only just come. */
bool transit_delays(struct cluster *cluster, const char *subject, bool wakes);

/* arrival.c. Takes what the cargo holds. */
struct cargo;
struct subject;
void arrival_unpack(struct engine *engine, struct cargo *cargo);
/* Drops from memory what has been given away. */
void departure_forget(struct engine *engine, const struct subject *subject);
bool sandbox_lives_in(const struct sandbox *sandbox, const char *home);
bool sandbox_moves_with(const struct sandbox *sandbox, const struct subject *subject);

/* depot.c. These block. */
/* Stores one file, which `copy` first puts into a new directory in `parent`. `previous` is a receipt, or NULL. */
typedef int file_copier(const char *source, const char *path, struct error *err);
int depot_put(const struct engine *engine, const char *path, const char *parent, file_copier *copy,
              const char *previous, char **ret_receipt, struct error *err);
/* Writes that file to `path`, by way of a new directory in `parent`. It must have the digest, unless NULL. */
int depot_get(const struct engine *engine, const char *receipt, const char *parent, const char *path, mode_t mode,
              const char *digest, struct error *err);
int depot_publish_template(const struct engine *engine, const char *digest, struct error *err);
int depot_fetch_template(const struct engine *engine, const char *digest, struct error *err);
