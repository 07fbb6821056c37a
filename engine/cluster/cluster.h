/* A node among others, which share PostgreSQL and object storage. docs/architecture.md says how the parts fit. Apart
 * from the first two, these are only for an engine that is in a cluster. Loop thread only. */
#pragma once

#include "common/loop.h"
#include "engine/cluster/bearing.h"
#include "engine/engine.h"
#include "engine/tenant/tenants.h"

/* For a caller who may be a stranger: the store's own errors name its host and its user. */
#define DATABASE_UNREACHABLE ((struct error){EAGAIN, "the cluster's database cannot be reached"})

bool engine_in_cluster(const struct engine *engine);

/* On one host, or if there is nothing to ask, this returns false. Else it calls back later, and during a callback
 * without an error, the engine also knows what the other nodes have. */
enum survey_kind {
    SURVEY_NONE,
    SURVEY_SANDBOXES, /* The tenant's, for engine_next() and whatever is refused while a sandbox needs it. */
    SURVEY_QUOTA,     /* What the tenant has, if it has a quota: for the checks that come before any operation. */
    SURVEY_USAGE      /* For tenants_usage(), which keeps the result. */
};
typedef void cluster_callback(void *data, const struct error *error);
bool engine_survey(struct engine *engine, enum survey_kind kind, const char *tenant, cluster_callback *done,
                   void *data);

const struct node_record *cluster_self(const struct engine *engine);
const struct node_record *cluster_nodes(const struct engine *engine, size_t *ret_count);
/* NULL if it is unknown or gone. */
const struct node_record *cluster_member(const struct engine *engine, const char *id);
/* Places nothing more there until its next beat. */
void cluster_note_silence(struct engine *engine, const char *id);
/* The authority of the nodes' certificates, as authority_parse() takes it. */
const char *cluster_authority(const struct engine *engine);
/* The task is queued when a node may have gone, or something has left this one. */
void cluster_on_change(struct engine *engine, struct task *task);

/* Calls back once memory has all keys, templates and secrets as they were at some moment after this call. */
void cluster_catch_up(struct engine *engine, cluster_callback *done, void *data);
/* Rises with each change of those. */
int64_t cluster_version(const struct engine *engine);

/* Counts a request against its tenant's rate on all nodes; the error is EMFILE. Returns false if there is no need. */
bool cluster_spend(struct engine *engine, const struct caller *caller, cluster_callback *done, void *data);

struct heading {
    enum {
        HEADING_HERE,
        HEADING_PEER,
        HEADING_SOON_HERE, /* It is on the move: ask again. If that takes too long, this node can answer. */
        HEADING_SOON,      /* Likewise, but no node can. */
        HEADING_NOWHERE
    } way;
    const struct node_record *peer;
    char subject[ID_SIZE]; /* The sandbox or the tenant that it is here for, or empty. */
    struct error error;    /* For the last two. */
};
typedef void heading_callback(void *data, const struct heading *heading);
/* May call back before it returns. Unless `fresh`, it may go by what it has learnt lately. */
void cluster_locate(struct engine *engine, const struct bearing *bearing, bool fresh, heading_callback *done,
                    void *data);
/* Whether this node would start a sandbox now. */
bool cluster_has_room(const struct engine *engine);

/* Whether that sandbox or home is on this node. */
bool cluster_holds(const struct engine *engine, const char *subject);
/* While it has a pin, it stays. These two also accept an engine that is in no cluster. */
void cluster_pin(struct engine *engine, const char *subject);
void cluster_unpin(struct engine *engine, const char *subject);
