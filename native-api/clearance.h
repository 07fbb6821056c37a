/* Which scope a route needs, and what the audit log says of a request for it. */
#pragma once

#include "native-api/request.h"

/* For a request whose route and captures are known. Fails with -EKEYREJECTED. */
int clearance_check(struct request *request, struct error *err);
/* For one that has named a tenant which its key cannot act for. */
void clearance_note_denial(struct request *request);
/* Notes in the request's record what its reply says was made, or why not. */
void clearance_note_reply(const struct request *request, int status, const json_t *body);
/* Tells the record what the request acts on, where its path does not. Each may be NULL. */
void request_concerns(const struct request *request, const char *tenant, const char *target, const char *detail);
