/* A small request that has arrived whole, and its one reply. The APIs see requests only in this form, and so know
 * nothing of the server that carries them. Loop thread only. */
#pragma once

#include "common/http/reader.h"
#include "common/json.h"

struct call {
    struct http_head head; /* The head and the body are valid until the call is answered or abandoned. */
    const char *body;
    size_t body_size;
    void (*on_reply)(void *data, int status, const json_t *body); /* The handler may set these two. */
    void *data;
};

/* A call stays valid until it is answered, which must happen exactly once, even if the client has left. */
bool call_abandoned(const struct call *call);
void call_header(struct call *call, const char *name, const char *value);
/* Takes the body, which may be NULL. */
void call_reply(struct call *call, int status, json_t *body);

typedef void call_handler(void *data, struct call *call);

struct call_server;

struct call_server *call_server_new(call_handler *handle, void *data);
/* Returns a socket on which the server answers HTTP, or a negative errno. */
int call_server_dial(struct call_server *server);
