/* The routes that an attach token opens. data_plane.c reads what a request claims, and one of the others serves it. */
#pragma once

#include "native-api/sessions/kinds.h"

#define PROTOCOL_HEADER "Sec-WebSocket-Protocol"

struct pass {
    const struct kind *kind;
    char session[ID_SIZE];
    char token[SESSION_TOKEN_SIZE]; /* Empty if no header has one. */
};

bool is_attach_token(const char *text);
/* The subprotocols that a request offers, without any that could be a token. */
char **offered_protocols(const struct http_head *head);
/* The one to answer a handshake with, or NULL. */
char *choose_protocol(const struct http_head *head);

/* request_surrender() for a request that was followed, whose owner hears no more of it. */
struct http_exchange *take_exchange(struct request *request);
/* Answers with a failure of engine/session/, or of a feed. The sandbox may be NULL. */
void refuse_attachment(struct request *request, const struct sandbox_record *sandbox, const struct error *err);

/* Each answers, or fails as a handler does. */
typedef int pass_handler(struct request *request, const struct pass *pass, struct error *err);
pass_handler sse_serve, socket_serve, proxy_serve;

/* Answers the request that made the session with its events, after the command itself, which this takes. */
void sse_serve_created(struct request *request, const struct session_outcome *created, json_t *command);
