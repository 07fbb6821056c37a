/* Reads a flow as HTTP, to judge each request's Host and, under TLS, to apply the rules. */
#pragma once

#include "egress/gateway/tcp.h"

/* Takes the flow's streams, and frees the flow when they end. With no far side, it only refuses. */
void inspect(struct tcp_flow *flow);
void inspector_cut(struct inspector *inspector);
