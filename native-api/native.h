/* SPACE's native API on the engine: management under /v1 and /api/v1, and the data plane under /v1/sessions. Many of
 * its replies stream, so it is served on the front door's own exchanges. Loop thread only. */
#pragma once

#include "common/http/server.h"
#include "engine/cluster/bearing.h"
#include "engine/engine.h"

struct native_options {
    const char *login_email; /* May be NULL. */
    int strict_runtime;      /* A create that names another runtime than the server's is refused. */
};

/* Gets either the error, or {"file", "changed", "needs_restart"}, which it does not own. */
typedef void reload_callback(void *data, const struct error *error, json_t *report);

/* What only the program around this knows. */
struct native_server {
    const char *version;
    /* Reads the settings again. It calls back later, unless it fails at once. */
    int (*reload)(void *self, reload_callback *done, void *data, struct error *err);
    void *self;
};

struct native {
    struct engine *engine;
    struct native_options options;
    const char *scheme, *domain; /* As clients know the server. The domain may end in a port. */
    size_t max_streams;          /* To one sandbox's ports together, and as many again to its envd. */
    struct native_server server;
};

bool native_owns(const char *path);
/* Whether a request for it may stay open for as long as its client likes. */
bool native_may_last(const char *path);
/* Takes a request whose path it owns. If `refusal` is not NULL, that is all it answers. The ticket must last as long as
 * the exchange. */
void native_serve(const struct native *native, struct http_exchange *exchange, struct ticket *ticket,
                  const struct error *refusal);
/* Answers with that error at once, whoever has attached to the exchange. */
void native_refuse(struct http_exchange *exchange, const struct ticket *ticket, const struct error *error);

/* In a cluster: which node a request is for. The second is for a create, once its caller and its body are known. */
void native_bearing(const struct http_head *head, struct bearing *ret);
void native_bearing_of_create(const struct native *native, const json_t *body, struct bearing *bearing);
