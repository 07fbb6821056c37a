/* Guests' way out, as the engine sees it: the hub, the links, and a gateway that is kept running and told of every
 * policy. Calls block and may come from any thread, unless they say otherwise. */
#pragma once

#include "common/listener.h"
#include "egress/session.h"
#include "egress/settings.h"
#include "egress/supervisor.h"

#define EGRESS_REMEDY \
    "modprobe -a veth nf_tables nft_tproxy nft_log nft_limit nfnetlink_log, or boot a kernel that has them"

struct egress;

struct egress_options {
    const char *directory; /* Its own. */
    json_t *settings;      /* As settings.h describes them. */
    const char *authority; /* Under which TLS is intercepted, in the stored form of common/authority.h. */
    const char *public_domain;
    struct gateway_program program;
    struct session_handlers handlers;
};

/* On the loop. Takes up the hub and the gateway that an earlier server left, whose flows go on. */
int egress_open(const struct egress_options *options, struct egress **ret, struct error *err);
/* On the loop, once the guests that were adopted are connected: the gateway forgets all others. */
void egress_settle(struct egress *egress);
/* On the loop. Whether work is under way that closing has to wait for. */
bool egress_busy(const struct egress *egress);
/* On the loop. False from when the gateway goes away until another has been told of every guest. */
bool egress_is_up(const struct egress *egress);
/* On the loop. How often it has gone away. */
int64_t egress_losses(const struct egress *egress);
/* On the loop. The hub and the gateway stay if any guest is connected. */
void egress_close(struct egress *egress);
/* Tries what it needs of the kernel, in namespaces that it throws away. */
int egress_probe(struct error *err);
/* With no server running: removes both. */
int egress_purge(const char *directory, struct error *err);

/* Finds what egress_open() would refuse in them. They may be NULL. */
int egress_check(json_t *settings, struct error *err);
/* Returns once the hub and the gateway go by these settings, and the flows that they refuse are cut; or leaves both as
 * they were. Hand the result to egress_take_settings(), on the loop, before the next call. */
int egress_configure(struct egress *egress, json_t *settings, struct settings **ret, struct error *err);
void egress_take_settings(struct egress *egress, struct settings *settings);

/* On the loop, and valid until the caller returns to that. */
const struct settings *egress_settings(const struct egress *egress);
/* On the loop. `on_visitor` gets the connections that the gateway makes to sandboxes' public names. */
void egress_accept_visitors(struct egress *egress, accept_callback *on_visitor, void *data);

struct egress_guest {
    const char *slot, *sandbox;
    json_t *policy;
    const char *inherit; /* The sandbox whose memory it has, or NULL. */
};

/* Gives the guest in that network namespace a link, and returns its index. All that it sends is dropped until it is
 * admitted. Both can be repeated. */
int egress_link(const struct egress *egress, const char *slot, int namespace, struct error *err);
/* Returns once its policy is in force. */
int egress_admit(struct egress *egress, const struct egress_guest *guest, int link, struct error *err);
/* Returns once the policy is in force and the flows that it refuses are cut. Without a guest there is nothing to do. */
int egress_set_policy(struct egress *egress, const char *slot, json_t *policy, struct error *err);
/* Cuts the slot's flows, and lets it have no more. An empty slot is no error. */
void egress_disconnect(struct egress *egress, const char *slot);

/* A guest's traffic since it got its link. */
struct traffic {
    int64_t sent, received;
    bool gateway_answers; /* Else the rest is 0. A new gateway counts anew. DNS is left out. */
    int64_t tcp_flows, udp_flows, connections, refusals, forwarded;
};

/* -ENODEV if the slot has no link. It waits for no other call, and only briefly for the gateway. */
int egress_count(const struct egress *egress, const char *slot, struct traffic *ret, struct error *err);
