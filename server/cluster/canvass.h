/* Puts one request, without its body, to every node that runs sandboxes. Loop thread only. */
#pragma once

#include "common/http/reader.h"
#include "server/cluster/peers.h"
#include "server/cluster/waybill.h"

struct canvass;

struct answers {
    json_t *merged; /* The objects of all replies with the status 200. */
    int status;     /* Of one that had another, or 0; */
    json_t *body;   /* and its body, or NULL. */
    bool complete;  /* Every node has answered, and none with a failure of its own. */
};

/* Calls back later, within seconds, unless it is freed first; for ERRAND_FIND_SIGNER, soon after one is found. Returns
 * NULL while too many with that errand are under way. */
struct canvass *canvass_new(struct engine *engine, struct peers *peers, const struct http_head *head,
                            const struct waybill *waybill, enum errand errand, callback *done, void *data);
const struct answers *canvass_answers(struct canvass *canvass);
void canvass_free(struct canvass *canvass); /* Accepts NULL. */
