/* The gateway: one unprivileged, single-threaded process that listens in the hub and dials from the host.
 *
 *     gate.c ──► tcp.c ──► splice.c     a SYN is judged, then the connection's first bytes, then it is relayed
 *                      └─► inspect.c    or read as HTTP, under our own TLS if a rule needs that
 *     udp.c                             datagrams
 *     dns.c ───► lookup.c               queries on port 53, of either protocol
 *
 * It holds a secret only while it puts it into one request (uplink.h). Addresses and ports are in host byte order. */
#pragma once

#include "egress/host.h"
#include "egress/verdict.h"

extern struct gateway {
    const char *program;       /* Its digest. */
    struct settings *settings; /* Set before there is any guest. */
    struct endpoint public;    /* Sandboxes' public names are below its host. */
    char *door;                /* The server's socket for those. */
} gateway;

bool is_public_name(const char *name);
/* Whether the operator's proxy is to look it up, and we are not. */
bool proxy_resolves(const char *name);
