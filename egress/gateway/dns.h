/* All that a guest sends to port 53, of any address, ends here. A query that is allowed is asked anew, so nothing
 * leaves but its name and type. */
#pragma once

#include "egress/gateway/guest.h"

/* Where the operator's proxy resolves names, their addresses are made up within this. */
#define STAND_IN_NETWORK 0xc6120000U /* 198.18.0.0/15 */
#define STAND_IN_MASK 0xfffe0000U

/* Whether the guest may ask that address anything. If not, this reports it. */
bool dns_may_ask(struct guest *guest, const struct flow_key *key);

struct dns_query;
typedef void dns_callback(void *data, const struct buf *answer);

/* Calls back later, unless it is cancelled first. Returns NULL if the message is malformed. */
struct dns_query *dns_query_start(struct guest *guest, const struct flow_key *key, const void *message, size_t size,
                                  dns_callback *done, void *data);
void dns_query_cancel(struct dns_query *query);
