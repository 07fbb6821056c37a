/* Follows each request at the front door, from its head until its reply begins. Loop thread only. */
#pragma once

#include "e2b-compat/e2b.h"

/* Gives the request its id, and the ticket the client's address. */
void passage_begin(struct ticket *ticket, struct engine *engine, const struct e2b_client *client,
                   const struct http_head *head);
/* Audits, counts and logs it. `status` is 0 if the client left first. */
void passage_end(struct ticket *ticket, int status);
/* Else only those that end in a 5xx are logged. */
void passage_log_all(bool on);
