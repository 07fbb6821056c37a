/* Passes one exchange on to another HTTP server and its reply back, both bodies streaming at once. The other server
 * is not trusted: its reply is parsed, bounded and framed anew. When either side hangs up, so does the other. */
#pragma once

#include "common/http/server.h"

struct http_relay_options {
    const char *path;                /* Sent in place of the request's, unless NULL. */
    const char *query;               /* Likewise. */
    const char *const *withheld;     /* Request headers to keep back, up to a NULL. May be NULL. */
    const struct http_header *added; /* Sent in place of those of the same names; up to one without a name, or NULL. */
    const struct buf *body;          /* Sent in place of the request's, which the caller has read; or NULL. */
    bool upgrades;                   /* Lets the two switch protocols, as for a WebSocket. */
    /* Unless NULL: the path under which the client knows the other server, whose own name for itself is `origin`. Its
     * redirects are made to stay there. */
    const char *mount, *origin;
    bool confined;               /* The client reaches it on an origin of ours: see confine.h. */
    const char *const *returned; /* Unless NULL: the only reply headers to pass on, up to a NULL. It must last. */

    /* Must reply: the other server ended, or talked nonsense, before its reply began. */
    void (*on_failure)(struct http_exchange *exchange, void *data);
    /* If set, it is given the stream back when that can carry another request. When not, the client's connection ends
     * with this exchange. The two then live as one, so a client's half-close is passed on too. */
    void (*on_idle)(struct stream *upstream, void *data);
    void *data;
    callback *on_end; /* May be NULL. Runs last, however the exchange ended. */
};

/* Whether a header describes one connection or its framing, and so is never passed on. */
bool http_is_hop_header(const char *name);

/* Whether a request asks for a switch of protocols that `upgrades` would let through. */
bool http_asks_upgrade(const struct http_head *request);

/* Takes the stream. Reply headers that were set before are kept. */
void http_relay(struct http_exchange *exchange, struct stream *upstream, const struct http_relay_options *options);
