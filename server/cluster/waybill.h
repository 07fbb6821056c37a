/* What a node tells another of a request that it passes on. It travels in one header, which counts only on a
 * connection from a node. Nodes of different releases exchange it, so add to its end and change nothing. */
#pragma once

#include <netinet/in.h>

#include "e2b-compat/e2b.h"

#define WAYBILL_HEADER "X-Alcove-Relay"
#define WAYBILL_SIZE 192

struct waybill {
    enum errand {
        ERRAND_ROUTE,      /* Find the node for it, as for a client's. */
        ERRAND_PLACED,     /* A create that any node could take. */
        ERRAND_SERVE,      /* Answer it, whatever it is. */
        ERRAND_FIND_SIGNER /* Reply {"sandbox": ID} if one on this node has signed its URL, and else 404. */
    } errand;
    int hops;
    int64_t version; /* Of the shared things, as they were after the request came; or 0. */
    bool from_proxy;
    char address[INET6_ADDRSTRLEN]; /* The client's; empty for a sandbox. */
    char full[FULL_NODES_SIZE];     /* As in a bearing. */
};

/* For the next node. */
char *waybill_format(const struct waybill *waybill, enum errand errand, char text[static WAYBILL_SIZE]);
/* Takes the header off the request. Returns false if it is missing or malformed. */
bool waybill_read(struct http_exchange *exchange, struct waybill *ret);
