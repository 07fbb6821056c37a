/* TLS on top of any stream, for either role. The owner sees plain text, and may write before the handshake is over:
 * nothing leaves until that has succeeded. Loop thread only. */
#pragma once

#include <openssl/ssl.h>

#include "common/error.h"
#include "common/stream.h"

DEFINE_CLEANUP(SSL_CTX *, SSL_CTX_free)

/* Both offer TLS 1.2 and later, and only HTTP/1.1. A client's context verifies nothing until it is told to. */
SSL_CTX *tls_server_context(void);
SSL_CTX *tls_client_context(void);
/* Makes a client's context insist on a certificate from one of these authorities. Returns how many there are. */
size_t tls_trust(SSL_CTX *context, const char *pem);

/* Both take the stream. `name` is a host name or an address to send and to verify, or NULL. */
struct stream *tls_accept(struct stream *inner, SSL_CTX *context);
struct stream *tls_connect(struct stream *inner, SSL_CTX *context, const char *name);

/* The rest is only for streams from those two. */
SSL *tls_session(const struct stream *stream);
bool tls_established(const struct stream *stream);
/* Why TLS broke the stream, or NULL. */
const char *tls_failure(const struct stream *stream);
