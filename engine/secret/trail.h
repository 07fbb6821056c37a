/* The audit trail. A change is stored in one transaction with its event. Uses and refusals are gathered here for a
 * moment and written together, so no request waits for them, and a crash can lose the last few. Loop thread only. */
#pragma once

#include "engine/secret/secrets.h"

struct trail;

struct trail *trail_new(struct store *store);
void trail_report(struct trail *trail, secret_reporter *report, void *data);
bool trail_busy(const struct trail *trail);
/* Blocks to write what is left. */
void trail_free(struct trail *trail);

/* An event that happens now. */
struct secret_event trail_event(struct trail *trail, const struct secret_record *secret, const char *kind);
void trail_add(struct trail *trail, const struct secret_event *event);

/* The result has all that was added before. */
void trail_read(struct trail *trail, const struct secret_ref *ref, secret_trail_callback *done, void *data);
