/* Connections between a cluster's nodes: HTTP over mutual TLS. Each node gives itself a certificate for its id, from an
 * authority that only those with the cluster's key have. Loop thread only. */
#pragma once

#include "common/stream.h"
#include "engine/cluster/cluster.h"

struct peers;

/* Owns the stream, on which a node will send requests. */
typedef void peer_callback(void *data, struct stream *stream);

/* Takes the listening socket. */
int peers_open(struct engine *engine, int fd, peer_callback *on_peer, void *data, struct peers **ret,
               struct error *err);
/* Stops accepting. */
void peers_close(struct peers *peers);

/* To any node, also this one. It may be one that has served before. NULL if it cannot even be tried. */
struct stream *peers_connect(struct peers *peers, const struct node_record *node);
/* Whether the right node has answered at the other end. Until then nothing has been sent. */
bool peers_have_met(const struct peers *peers, const char *node, const struct stream *stream);
/* Takes one that can carry another request. */
void peers_keep(struct peers *peers, const char *node, struct stream *stream);
