/* The guests that the server has admitted, and their flows. A packet from any other link is dropped. */
#pragma once

#include <netinet/in.h>

#include "common/loop.h"
#include "egress/gateway/bindings.h"
#include "egress/gateway/gateway.h"

struct flow_key {
    uint32_t link, protocol, address;
    uint16_t port, source_port;
};

/* The first member of whatever holds a descriptor for a guest. */
struct flow {
    struct flow_key key;
    const struct flow_type *type;
    struct guest *guest;
    TAILQ_ENTRY(flow) entry;
};

struct flow_type {
    /* After a change of policy: whether it may go on. May be NULL. */
    bool (*review)(struct flow *flow);
    /* Ends and frees it, and no other. */
    void (*cut)(struct flow *flow);
    bool findable; /* Its key is unique, and flow_find() knows it. */
};

struct guest {
    uint32_t link; /* First, for the tree. */
    char *sandbox;
    struct policy *policy;
    struct bindings bindings;
    struct reports *reports;
    TAILQ_HEAD(, flow) flows;
    int64_t flow_count, held_bodies;
    int64_t connections, refusals, forwarded; /* Of TCP so far; and the bytes to and from the far side of any flow. */
    int64_t credit, credited_at;              /* For new flows, in thousandths. */
    TAILQ_ENTRY(guest) entry;
};

struct guest *guest_find(uint32_t link);
/* Walks them all. Start with NULL. */
struct guest *guest_next(const struct guest *previous);
/* Takes the policy. `inherit` may be NULL. */
void guest_admit(uint32_t link, const char *sandbox, struct policy *policy, const char *inherit);
void guest_remove(struct guest *guest);
/* Cuts the flows that are no longer allowed. */
void guest_review(struct guest *guest);
/* The answer to "count" (wire.h). */
json_t *guest_count(const struct guest *guest);

/* Each attempt at a flow costs 1, whether or not it is allowed. These report a refusal. */
bool guest_may_try(struct guest *guest, const struct flow_key *key);
bool guest_has_room(struct guest *guest, const struct flow_key *key);
/* For work that costs as much as that many attempts. It may leave a debt. */
void guest_charge(struct guest *guest, int64_t attempts);

/* From a socket's two addresses in the hub. */
struct flow_key flow_key_of(int protocol, const struct sockaddr_in *from, const struct sockaddr_in *to);
void flow_add(struct flow *flow, const struct flow_type *type, struct guest *guest, const struct flow_key *key);
void flow_remove(struct flow *flow);
struct flow *flow_find(const struct flow_key *key);
