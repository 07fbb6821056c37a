/* What a request is about, as far as that decides which of a cluster's nodes must answer it. Each API reads this from
 * its own requests. */
#pragma once

#include "engine/cluster/node.h"
#include "engine/runtime.h"

#define NODE_HEADER "X-Alcove-Node" /* For the requests that concern one node. */
#define NODE_MARK_LENGTH 8
#define FULL_NODES_SIZE (4 * (NODE_MARK_LENGTH + 1) + 1) /* The ends of their ids, each with a comma. */

struct engine;

enum bearing_kind {
    BEARING_ANY,    /* Even a node that serves only the API. */
    BEARING_WORKER, /* Any that runs sandboxes. */
    BEARING_NODE,   /* The one with that id or name. */
    /* The one that has the sandbox which has that id, or which a thing with that id belongs to. */
    BEARING_SANDBOX,
    BEARING_OPERATION,
    BEARING_SESSION,
    BEARING_SNAPSHOT,
    /* The home of the tenant that has that id, or of a volume's. */
    BEARING_HOME,
    BEARING_VOLUME,
    BEARING_CREATE, /* One with room for a new sandbox. The id is that of its release, or empty. */
    /* These three need more than the request's head and the database. */
    BEARING_UNREAD, /* A create, whose body tells. */
    BEARING_SIGNED, /* The one that recognises its signature. */
    BEARING_ALL,    /* Each has a part of the answer: an object of objects. */
    BEARING_KINDS
};

struct bearing {
    enum bearing_kind kind;
    char id[NODE_NAME_SIZE];
    bool shows_key;             /* Or a password. Either may have been revoked on another node. */
    const char *token, *behalf; /* As caller_identify() takes them. They point into the request. */
    char tenant[ID_SIZE];       /* Once the caller is known. */
    bool wakes;                 /* It would wake a sandbox at rest. */
    struct resources size;      /* Of a create; 0 for the template's. */
    char full[FULL_NODES_SIZE]; /* Likewise: the nodes that have had no room for it. */
};

static inline bool bearing_is_for_home(const struct bearing *bearing)
{
    return bearing->kind == BEARING_HOME || bearing->kind == BEARING_VOLUME;
}

static inline const char *node_mark(const struct node_record *node)
{
    return node->id + ID_SIZE - 1 - NODE_MARK_LENGTH;
}

/* For a create from a template, which may be NULL, or else from the snapshot with that id. */
void bearing_set_source(const struct engine *engine, struct bearing *bearing, const char *template,
                        const char *snapshot, bool mounts_volumes);
