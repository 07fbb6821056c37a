/* One request for a session's port. proxy.c gets it a tunnel, which is then used in one of three ways. */
#pragma once

#include "common/http/reader.h"
#include "engine/session/attachment.h"
#include "native-api/sessions/data_plane.h"

struct proxy {
    struct request *request; /* NULL once the exchange has been handed on. */
    struct attachment *attachment;
    struct stream *tunnel;

    struct stream *relay;     /* proxy_http.c: our end of the pipe to the relay. */
    struct websocket *socket; /* proxy_tcp.c */
    struct timer *linger;     /* Likewise, once its client has left. */
    struct http_reader reply; /* proxy_cdp.c */
    struct buf body;
};

void proxy_drop(struct proxy *proxy);
/* While it has its request. It is freed when that has been answered. */
void proxy_refuse(struct proxy *proxy, const struct error *err);

int proxy_port(const struct proxy *proxy);
bool proxy_speaks(const struct proxy *proxy, const char *protocol);
/* The path that the guest sees, and the one that stands before that for the client. */
char *proxy_guest_path(const struct proxy *proxy);
char *proxy_prefix(const struct proxy *proxy);
/* The host as the client knows it. */
const char *proxy_public_host(const struct proxy *proxy);

/* Each takes over the tunnel's news. */
void proxy_relay_http(struct proxy *proxy);
void proxy_carry_tcp(struct proxy *proxy);
void proxy_describe_browser(struct proxy *proxy);
