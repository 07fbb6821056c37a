/* What the rest of the engine needs of the cluster. Unless they say otherwise, these are only for one that is in a
 * cluster. */
#pragma once

#include <stdatomic.h>

#include "engine/cluster/cluster.h"
#include "engine/datadir.h"
#include "engine/janitor.h"

struct sandbox;
struct volume_record;

/* join.c, in the order of a start. All of these block. */
int cluster_check_options(const struct engine_options *options, struct error *err);
bool datadir_is_a_nodes(const struct datadir *datadir);
/* For any engine: refuses to take one host's data for a node's, or the reverse. */
int cluster_check_datadir(const struct engine *engine, struct error *err);
/* Opens the store, and gets what all nodes have in common: their keys, and the template "base". */
int cluster_connect(struct engine *engine, struct error *err);
/* Takes a lease. From then on, the store says what is this node's. */
int cluster_join(struct engine *engine, struct error *err);
/* With this node's own sandboxes and snapshots in memory: adds the templates of the others, ends the guests that have
 * been taken over, and lets the rest run. */
int cluster_recover(struct engine *engine, struct error *err);
/* Tells the others that it is ready. */
int cluster_begin(struct engine *engine, struct error *err);
/* For any engine, once it has wound down. */
void cluster_close(struct engine *engine);
/* With no server running: ends the process that would freeze its guests. */
void cluster_stand_down(const struct datadir *datadir);

/* directory.c */
/* Tells the others at once how this node is doing. For any engine. */
void cluster_report(struct engine *engine);
/* How long its guests may run without another beat. */
int64_t cluster_lease_left(const struct engine *engine);
/* Whether it is the one node that tidies up for all. True of an engine in no cluster. */
bool cluster_is_warden(const struct engine *engine);

/* survey.c: by tenant, as store_count_usage() gave it last. */
const json_t *cluster_usage(const struct engine *engine);
/* Likewise of one tenant, during the callback of its SURVEY_QUOTA. Else NULL, also on one host. */
const json_t *cluster_holdings(const struct engine *engine, const char *tenant);

/* transit.c, for drain.c. All accept any engine. */
void transit_reset(struct engine *engine);
/* How many sandboxes at rest and homes have yet to leave, or to be made safe where they are. */
size_t transit_pending(struct engine *engine);
/* For one that is to wake: if this node has no room and another has, sends it there and returns true. */
bool transit_make_way(struct sandbox *sandbox);
/* Holds new requests for a running sandbox that will move, and returns whether to give those under way more time. */
bool transit_awaits_calm(struct sandbox *sandbox);

/* depot.c: the images that guests are made of. These block, and do nothing for an engine in no cluster. */
int depot_publish(const struct engine *engine, const struct makeup *makeup, struct error *err);
int depot_fetch(const struct engine *engine, const struct makeup *makeup, struct error *err);

/* sweep.c. Objects that are uploaded are safe from the sweep from upload_hold() until upload_release(), by when their
 * receipt must be in the store. Any thread and any engine. */
atomic_uint *upload_hold(const struct engine *engine);
void upload_release(atomic_uint *hold); /* Accepts NULL. */
DEFINE_CLEANUP(atomic_uint *, upload_release)
#define cleanup_hold CLEANUP(upload_release) __attribute__((unused))

/* volumes.c. These block. */
/* Unless its backup has all that it has. */
int volume_back_up(const struct engine *engine, const char *id, struct error *err);
/* Gets a volume's image from its backup, unless the pool has it. */
int volume_fetch(const struct engine *engine, const struct volume_record *volume, struct error *err);
/* For an image that is not this node's. If its volume was taken over, it may have writes that the backup lacked, so it
 * is moved out of the way for the operator. */
int volume_set_aside(const struct engine *engine, const char *id, struct error *err);

extern const struct chore sandbox_transit_chore, home_transit_chore, warden_chore, sweep_chore, volume_backup_chore;
