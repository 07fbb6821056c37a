/* The Connect protocol with its JSON codec, the only one that E2B's clients use. A failure's errno picks its code. */
#pragma once

#include "common/http/server.h"
#include "envd/offload.h"
#include "envd/user.h"

struct rpc;
typedef int rpc_function(struct rpc *rpc, struct error *err);

enum rpc_kind {
    RPC_UNARY,
    RPC_SERVER_STREAM,
    RPC_CLIENT_STREAM
};

/* For each request message `blocking` runs on a thread and then `call` on the loop; either may be NULL. Unless the
 * call is held, a unary one is then answered with `reply`, and a client stream goes on to its next message. */
struct rpc_method {
    const char *name;
    enum rpc_kind kind;
    rpc_function *blocking, *call;
    const char *fields; /* Any other in a request is refused. */
};

struct rpc {
    json_t *request;
    struct buf reply; /* JSON text; empty means {}. */
    char *username;
    int64_t timeout; /* The client's, or 0. */
    bool legacy;     /* An old Python client, which rejects fields that it does not know. */

    /* For the method to set. */
    callback *on_drain; /* A stream may be able to take more. */
    callback *on_close; /* The call is over, however it ended. */
    void *data;

    const struct rpc_method *method;
    struct http_exchange *exchange;
    struct offload offload;
    struct error error;
    struct buf in;
    struct timer *deadline, *keepalive;
    const char *keepalive_message;
    int64_t keepalive_interval;
    bool called, held, ended;
};

void rpc_serve(struct http_exchange *exchange, const struct rpc_method *method);

/* Finds the calling user and resolves the request's path of that `key`. */
int rpc_user_path(struct rpc *rpc, const char *key, struct user *ret_user, char **ret_path, struct error *err);

/* Puts off the answer, or the next message, until rpc_resume(). */
void rpc_hold(struct rpc *rpc);
void rpc_resume(struct rpc *rpc);

/* Server streams, and client streams that answer as they go. A message is JSON text. */
void rpc_send(struct rpc *rpc, const char *message, size_t size);
/* One that is no JSON, which its flags must say. */
void rpc_send_frame(struct rpc *rpc, uint8_t flags, const char *message, size_t size);
void rpc_send_json(struct rpc *rpc, json_t *message); /* Takes it. */
/* Sends `message`, a literal, whenever the stream has been silent for as long as the client asked. */
void rpc_keep_alive(struct rpc *rpc, const char *message);
bool rpc_congested(const struct rpc *rpc);

/* Ends a stream, or any call that fails. `err` is NULL for success. */
void rpc_end(struct rpc *rpc, const struct error *err);
