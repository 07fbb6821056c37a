/* Makes a connection from the host: directly, or through the operator's proxy, the sandbox's, or both in that order. */
#pragma once

#include "common/stream.h"
#include "egress/gateway/gateway.h"

struct dial;

/* Gets the stream, or an error. With `bare`, the stream is a socket's. */
typedef void dial_callback(void *data, struct stream *stream, bool bare, const struct error *error);

/* Whether dialling it would use no proxy. */
bool dial_is_direct(const struct policy *policy, const struct destination *destination);
/* The sandbox's proxy is given the name, and the operator's only if there is no address. Calls back later, unless it is
 * cancelled first. `meter` becomes the socket's. */
struct dial *dial_start(const struct policy *policy, const struct destination *destination, int64_t *meter,
                        dial_callback *done, void *data);
void dial_cancel(struct dial *dial);

/* No delay for small writes, and probes that find a peer that has vanished. Accepted sockets inherit these. */
void tune_socket(int fd);
