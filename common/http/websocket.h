/* The serving side of a WebSocket, on wslay. Loop thread only. */
#pragma once

#include "common/http/server.h"

#define WEBSOCKET_MESSAGE_MAX MIB(1)

enum websocket_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_REFUSED = 1008,
    WEBSOCKET_FAILED = 1011,
    WEBSOCKET_RESTARTING = 1012,
};

struct websocket;

/* None is called from within a call of the owner's, nor after websocket_close(). */
struct websocket_handlers {
    void (*on_message)(void *data, const char *message, size_t size, bool binary);
    bool (*wants_messages)(void *data); /* When this turns true, call websocket_wake(). */
    callback *on_drain;                 /* There may be room for more. */
    callback *on_gone;                  /* The client has closed it or left. The owner must still close it. */
};

/* Fails with -EINVAL unless the request is a valid handshake. */
int websocket_check(const struct http_head *request, struct error *err);
/* Answers such a request, which ends the exchange. `protocol` may be NULL. */
struct websocket *websocket_accept(struct http_exchange *exchange, const char *protocol,
                                   const struct websocket_handlers *handlers, void *data);
/* Gives it up. It frees itself once the client has had what was sent, or has taken too long. Accepts NULL. */
void websocket_close(struct websocket *socket, enum websocket_code code);

void websocket_send(struct websocket *socket, const char *message, size_t size, bool binary);
/* While true, send no more than you must. */
bool websocket_congested(const struct websocket *socket);
void websocket_wake(struct websocket *socket);
