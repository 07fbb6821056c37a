/* Passes one exchange on to another HTTP server and its reply back, both bodies streaming at once. The other server
 * is not trusted: its reply is parsed, bounded and framed anew. When either side hangs up, so does the other. */
#pragma once

#include "common/http/server.h"

struct http_relay_options {
    const char *query;           /* Sent in place of the request's, unless NULL. */
    const char *const *withheld; /* Request headers to keep back, up to a NULL. May be NULL. */
    /* Must reply: the other server ended, or talked nonsense, before its reply began. */
    void (*on_failure)(struct http_exchange *exchange);
};

/* Takes the stream. Reply headers that were set before are kept. */
void http_relay(struct http_exchange *exchange, struct stream *upstream, const struct http_relay_options *options);
