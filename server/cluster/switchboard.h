/* In a cluster, stands between the front door and the APIs: it has each request answered by the node that has what the
 * request is about, and holds it while that is on the move. Loop thread only. */
#pragma once

#include "native-api/native.h"
#include "server/cluster/peers.h"
#include "server/cluster/waybill.h"

struct switchboard {
    const struct e2b *e2b;
    const struct native *native;
    struct peers *peers;
};

/* One request's way. The door fills in the first part, and it must last as long as the exchange. */
struct journey {
    const struct switchboard *switchboard;
    struct http_exchange *exchange;
    struct ticket *ticket;
    const struct e2b_client *client;
    struct waybill waybill;
    bool is_native, is_api;
    /* Has this node answer; with the refusal, unless that is NULL. */
    void (*serve)(void *data, const struct error *refusal);
    void *data;

    char peer[ID_SIZE];    /* While it is being relayed there. */
    char subject[ID_SIZE]; /* What it is served here for. */
    bool pinned;
};

void journey_begin(struct journey *journey);
/* Once its reply has begun, or never will. */
void journey_settle(struct journey *journey);
/* Ends it if its node has gone, or what it follows has left this one. */
void journey_review(struct journey *journey);
