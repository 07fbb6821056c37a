/* A guest's TCP connection, from its SYN to its end. gate.c has it until the hub has accepted it, and tcp.c from then.
 */
#pragma once

#include "egress/gateway/dial.h"
#include "egress/gateway/packet.h"
#include "egress/gateway/sniff.h"

enum tcp_aim {
    AIM_WORLD,
    AIM_STAND_IN, /* An address that we made up for a name. */
    AIM_DOOR,     /* Another sandbox's public name. */
    AIM_DNS
};

struct tcp_flow {
    struct flow flow;
    enum tcp_aim aim;
    struct headers syn;
    bool on_host;
    bool by_address; /* It needs no name to be allowed. */
    bool admitted, accepted;
    struct timer *timer;

    enum speech speech;
    char *name; /* That it claims, or NULL. */
    enum proof proof;
    size_t sniffed_size;
    int sniffs;

    bool dialled, direct, bare;
    char *dialled_name;  /* That a proxy was given, or NULL. */
    struct proxy *proxy; /* The sandbox's, as it was then. */
    struct dial *dial;
    struct stream *near, *far;

    /* At most one of these, which then has the streams. */
    struct splice *splice;
    struct inspector *inspector;
    struct dns_query *query; /* But this leaves them here. */
    bool joined, sealed, intercepted;
};

/* Returns a flow that has yet to be judged. */
struct tcp_flow *tcp_new(struct guest *guest, const struct flow_key *key, const struct headers *syn);
/* Resets whatever is still open. */
void tcp_free(struct tcp_flow *self);

/* Judges it under a name, which may be NULL. */
bool tcp_allows(const struct tcp_flow *self, const char *name, struct error *why);
/* The name that it claims from now on, or NULL. */
void tcp_set_name(struct tcp_flow *self, const char *name);
/* Replaces the reason for a refusal, if what failed was the proof. */
void tcp_explain(const struct tcp_flow *self, const char *name, struct error *why);
/* Where it leads. The proof is that of `name`. */
struct destination tcp_destination(const struct tcp_flow *self, const char *name);

/* Takes the socket that the hub has accepted for it. */
void tcp_start(struct tcp_flow *self, int fd);
