/* One request on its way to a sandbox. visit.c finds and wakes the sandbox, access.c and ports.c judge and relay
 * requests for envd and for the other ports, and refusal.c answers those that get no further. */
#pragma once

#include "e2b-compat/destination.h"
#include "engine/ports.h"

#define ACCESS_HEADER "X-Access-Token"

struct visit {
    const struct e2b *e2b;
    const struct e2b_client *client;
    struct http_exchange *exchange; /* NULL if the client left while the sandbox was waking. */
    struct ticket *ticket;          /* Lasts as long. */
    struct destination to;
    char **query;            /* Of a request for envd. */
    struct stream *upstream; /* Once dialled. */
    bool relayed;            /* The relay owns `upstream`. */
    bool waking, woken;
};

/* visit.c */
/* NULL unless it is running. */
const struct sandbox_record *visit_sandbox(const struct visit *visit);
/* For when envd hung up before any of the request had left. */
void visit_unanswered(struct visit *visit);
/* The exchange's release, and so the relay's on_end. */
void visit_free(void *data);

/* access.c and ports.c. The checks return why not, or NULL. */
const struct sandbox_record *envd_find_signer(const struct visit *visit);
const char *envd_check(const struct visit *visit, const struct sandbox_record *sandbox); /* Which may be NULL. */
/* Has a command or a write recorded in the audit log. */
void envd_note(const struct visit *visit, const struct sandbox_record *sandbox);
void envd_relay(struct visit *visit, const struct sandbox_record *sandbox);
const char *port_check(const struct visit *visit, const struct sandbox_record *sandbox);
void port_relay(struct visit *visit, const struct sandbox_record *sandbox);

/* refusal.c. `details` may be NULL; it is taken, and its members join the reply's. */
void refuse(const struct visit *visit, int status, json_t *details, const char *format, ...) PRINTF(4, 5);
void refuse_as_not_found(const struct visit *visit);
void refuse_as_overloaded(const struct visit *visit);
