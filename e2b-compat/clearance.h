/* Which scope a route of the control plane needs, and what the audit log says of a request for it. */
#pragma once

#include "e2b-compat/e2b.h"

enum scope clearance_scope(const char *method, const char *pattern);
/* Has the ticket recorded, unless its request changes nothing. `id` is the path from its "{id}" on. */
void clearance_audit(struct ticket *ticket, const char *kind, const struct http_head *head, const char *id);
/* The same for a call, whose reply shows what it made. */
void clearance_audit_call(struct engine *engine, struct call *call, const struct caller *caller, const char *pattern,
                          const char *id);
