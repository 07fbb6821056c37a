/* A cluster's nodes, their leases, and its settings. */
#pragma once

#include "engine/cluster/node.h"
#include "engine/store/store.h"

/* Gives the node its next term, which fences every earlier process of it. From then on nothing is taken from it until
 * it is gone, and once it is gone, nothing that it writes commits. Call it before the store has other threads. */
int store_join(struct store *store, struct node_record *node, struct error *err);
/* Whether a call has failed because this node is gone. */
bool store_is_dismissed(struct store *store);
/* Makes calls stop waiting for a database that is down. */
void store_give_up(struct store *store);
void store_local_address(struct store *store, char *text, size_t size);

struct roll {
    struct node_record *nodes; /* By id. The caller's to free, even on failure. */
    size_t count;
    bool arrivals; /* Something has been given to this node. */
};

/* These two wait behind no other call, and are for one thread. A beat that is `news` reaches others at once. */
int store_beat(struct store *store, const struct node_record *node, bool news, struct roll *ret, struct error *err);
/* Ends a node's lease, unless it has had another beat. Returns whether it did. */
int store_dismiss_node(struct store *store, const struct node_record *node, const char *state, struct error *err);
int store_list_nodes(struct store *store, struct roll *ret, struct error *err);
/* Unless it has come back, or anything still names it. */
int store_forget_node(struct store *store, const struct node_record *node, struct error *err);

/* Stores `value` unless that is NULL, or the setting has one and is not to be replaced. *ret is then the one that it
 * has, or NULL. */
int store_share_setting(struct store *store, const char *name, const char *value, bool replace, char **ret,
                        struct error *err);
