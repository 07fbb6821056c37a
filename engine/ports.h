/* Reaching the TCP ports of a running sandbox, through its envd. Loop thread only. */
#pragma once

#include "engine/engine.h"

#define TRAFFIC_HEADER "e2b-traffic-access-token"

/* What a request for a private port must have in that header. It opens nothing else. */
static inline const char *port_token(const struct sandbox_record *sandbox, char room[static DIGEST_SIZE])
{
    const char *stored = sandbox->ingress.traffic_token;
    return isempty(stored) ? keyed_digest(sandbox->access_token, "ports", room) : stored;
}

/* From those of a record, which may be NULL. NULL if the port has none. */
static inline const json_t *exposure_find(const json_t *exposures, int port)
{
    char key[16];
    snprintf(key, sizeof(key), "%d", port);
    return json_object_get(exposures, key);
}

/* The stream lasts through checkpoints and forks. Leave it alone until engine_port_answer() has returned 1. */
struct stream *engine_dial_port(const struct sandbox_record *sandbox, uint16_t port);
/* Ask whenever the stream has news. Returns 1 once it is connected, and 0 to wait. It fails with -ECONNREFUSED if
 * nothing listens, -EMFILE or -ENOBUFS if the host or the guest is short of descriptors or memory, and -ECONNRESET if
 * envd said nothing: the sandbox is leaving, or its envd is from before there were tunnels. */
int engine_port_answer(struct stream *stream);
/* False if the sandbox, or the memory that it was restored from, began under another release. */
bool engine_envd_is_current(const struct sandbox_record *sandbox);

/* How many streams are open from engine_dial_port(), or else from engine_dial(). */
size_t engine_stream_count(const struct sandbox_record *sandbox, bool to_ports);
