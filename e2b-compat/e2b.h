/* E2B's API on the engine: the control plane, and the rules for reaching a sandbox's envd and ports. Loop thread only.
 */
#pragma once

#include "common/http/call.h"
#include "common/http/server.h"
#include "engine/cluster/bearing.h"
#include "engine/engine.h"

/* The front door sets these two on what it passes to e2b_handle(). */
#define REQUEST_ID_HEADER "X-Request-Id"
#define CLIENT_HEADER "X-Forwarded-For"

struct e2b {
    struct engine *engine;
    const char *scheme, *domain; /* As clients know the server. The domain may end in a port. */
    const char *host_mask;       /* For sandboxes that have none of their own. May be NULL. */
    size_t max_streams;          /* To one sandbox's ports together, and as many again to its envd. */
};

/* Judges a control-plane request by its head alone. Returns false after it has refused it. */
bool e2b_admit(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket);
/* Returns false unless the request is the upload of a build's files, which this takes. */
bool e2b_serve_upload(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket);
/* Whether e2b_handle() may need a request's header of that name. */
bool e2b_reads_header(const char *name);
/* A call_handler. */
void e2b_handle(void *e2b, struct call *call);
webhook_composer e2b_compose_webhook;

#define E2B_VOLUME_PREFIX "/volumecontent/"
#define E2B_UPLOAD_PREFIX "/build-files/"
/* For a request whose path begins so: checks its token, and answers it. */
void e2b_serve_volume(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket);

/* Who is at the other end of a connection. */
struct e2b_client {
    const char *address; /* NULL for a sandbox, which reaches nothing but sandboxes, and those only by name. */
    bool is_proxy;       /* The operator's, whose X-Forwarded-For is believed. */
};

enum e2b_target {
    E2B_CONTROL_PLANE,
    E2B_ENVD,
    E2B_PORT
};

enum e2b_target e2b_target_of(const struct e2b *e2b, const struct e2b_client *client, const struct http_head *head);
/* For any target but the control plane: checks the request's token or signature, and relays it. The client and the
 * ticket must last as long as the exchange. */
void e2b_serve_sandbox(const struct e2b *e2b, const struct e2b_client *client, struct http_exchange *exchange,
                       struct ticket *ticket);
/* Fails with -EINVAL unless this is a host, with a port if wanted, once each "${PORT}" in it is a number. */
int e2b_check_host_mask(const char *mask, struct error *err);

/* In a cluster: which node a request is for. The second is for a create, once its caller and its body are known. */
void e2b_bearing(const struct e2b *e2b, const struct e2b_client *client, const struct http_head *head,
                 struct bearing *ret);
void e2b_bearing_of_create(const struct e2b *e2b, const json_t *body, struct bearing *bearing);
/* The id of this node's sandbox that has signed the request's URL, or NULL. */
const char *e2b_find_signer(const struct e2b *e2b, struct http_exchange *exchange);
