/* Entries for a sandbox's logs. The first of a kind goes at once. Its repeats within a second are counted, and go as
 * one; so do all others beyond the first few kinds. `name` may be NULL. */
#pragma once

#include "egress/gateway/guest.h"

void report_denied(struct guest *guest, const struct flow_key *key, const char *name, const char *reason);
void report_denied_lookup(struct guest *guest, const char *name, const char *reason);
/* Of traffic that was allowed. */
void report_failed(struct guest *guest, const struct flow_key *key, const char *name, const char *reason);
void reports_flush(struct guest *guest);
