/* The hub's nftables rules, and where they send things. */
#pragma once

#include "egress/settings.h"

/* On the hub's loopback, transparent. DNS has its own queue, so that no flood of other datagrams can crowd it out. */
#define GATEWAY_TCP_PORT 1
#define GATEWAY_UDP_PORT 1
#define GATEWAY_DNS_PORT 2
/* The nflog group that gets SYNs, and packets that are neither TCP nor UDP. */
#define GATEWAY_LOG_GROUP 1

/* Replaces them in one transaction, which disturbs no flow. Blocks. */
int firewall_install(int hub, const struct settings *settings, struct error *err);
