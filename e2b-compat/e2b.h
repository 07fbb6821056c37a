/* E2B's API on the engine: the control plane, and the rules for reaching a sandbox's envd. Loop thread only. */
#pragma once

#include "common/http/call.h"
#include "common/http/server.h"
#include "engine/engine.h"

struct e2b {
    struct engine *engine;
    const char *domain;
};

/* Judges a control-plane request by its head alone. Returns false after it has refused it. */
bool e2b_admit(const struct e2b *e2b, struct http_exchange *exchange);
/* A call_handler. */
void e2b_handle(void *e2b, struct call *call);

/* Whether a request is meant for a sandbox, not for the control plane. */
bool e2b_is_for_sandbox(const struct http_head *head);
/* Checks its token or signature, and relays it. */
void e2b_serve_sandbox(const struct e2b *e2b, struct http_exchange *exchange);
