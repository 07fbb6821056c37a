/* What is known of one request, filled in by whoever learns it, for the log, the metrics and the audit log. Loop thread
 * only. */
#pragma once

#include "engine/audit/audit.h"
#include "engine/tenant/tenants.h"

#define STATUS_CLIENT_LEFT 499 /* Before the reply. What it asked for may or may not have happened. */

struct ticket {
    struct engine *engine;
    int64_t began;              /* Monotonic, in microseconds. */
    const char *api, *route;    /* Static. The route is a pattern, so it holds nothing of the client's; or NULL. */
    struct caller caller;       /* Its key is empty until one has been shown. */
    struct audit_record record; /* It goes to the audit log if it has a kind. */
};

void ticket_open(struct ticket *ticket, struct engine *engine, const char *method, const char *id, const char *address);
/* For one that has no key. */
void ticket_vouch(struct ticket *ticket, const char *tenant, const char *actor);
/* Has it recorded. `target` may be NULL. */
void ticket_audit(struct ticket *ticket, const char *kind, const char *path, const char *target_type,
                  const char *target);
/* Gives the record the reason for a refusal, unless that is of a kind which may quote the request. */
void ticket_explain(struct ticket *ticket, int status, const char *message);
/* In microseconds. */
int64_t ticket_age(const struct ticket *ticket);
void ticket_close(struct ticket *ticket, int status);
