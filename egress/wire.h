/* What the server and the gateway say to each other: lines of JSON, on an abstract socket in the hub. Both come from
 * one build, since a server replaces any other gateway, so this needs no versions beyond the answer to "hello".
 *
 * The server asks, and each answer is {} or {"error": text}:
 *
 *     {"op": "hello"}                              the answer has "program", which names the gateway's build
 *     {"op": "configure", "settings", "authority", "trusted", "public_domain", "door"}
 *     {"op": "admit", "link", "sandbox", "policy", "inherit"}
 *                                                  anew, or in place of what the link had; "inherit" is the sandbox
 *                                                  whose lookups this one's memory may hold
 *     {"op": "remove", "link"}
 *     {"op": "keep", "links"}                      removes all others
 *     {"op": "count", "link"}                      the answer has its open "tcp" and "udp" flows, and so far its TCP
 *                                                  "connections" and "refusals", and the bytes "forwarded"
 *
 * After {"op": "subscribe"}, which has no answer, the connection is the gateway's to speak on:
 *
 *     {"sandbox", "message", "fields"}                       for that sandbox's logs
 *     {"sandbox", "ask": n, "host", "port", "placeholders"}  answered by {"answer": n, "values"}
 *                                                            or by {"answer": n, "status", "error"} */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "common/json.h"
#include "common/stream.h"

#define WIRE_SOCKET "gateway"
/* Nothing else on the host may use it. It follows the ids of containers. */
#define GATEWAY_ID 0x7ff00000U
#define GATEWAY_HUB_FD 3

/* Returns the size of the address. */
socklen_t abstract_address(const char *name, struct sockaddr_un *ret);

/* Returns the next message, or NULL to wait. `partial` holds what has come of it. One that is too long or malformed
 * comes out as an empty object. */
json_t *wire_read(struct stream *stream, struct buf *partial);
/* Takes the message. */
void wire_put(struct buf *out, json_t *message);
void wire_write(struct stream *stream, json_t *message);
