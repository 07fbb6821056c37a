/* Asks a proxy for a tunnel: SOCKS5 (RFC 1928 and 1929), or HTTP's CONNECT. */
#pragma once

#include "common/http/reader.h"
#include "common/stream.h"
#include "egress/proxy.h"

/* Set the first two, and leave the rest as zeroes. */
struct handshake {
    const struct proxy *proxy;
    const struct endpoint *to;
    int stage;
    struct http_reader reply;
};

/* Call it to begin, and on all news. Returns 1 once the stream is the tunnel, and 0 to wait. */
int handshake_advance(struct handshake *handshake, struct stream *stream, struct error *err);
void handshake_done(struct handshake *handshake);
