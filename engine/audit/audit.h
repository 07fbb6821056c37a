/* The audit log. No request waits for it: a change is written as soon as the writer is free, and the frequent kinds are
 * gathered for a moment first. So a crash can lose the last few. Loop thread only. */
#pragma once

#include "engine/audit/record.h"

struct engine;

struct audit_options {
    int64_t retention_days; /* With 0, nothing is recorded. */
    int64_t max_records;    /* Of one tenant and kind. */
};

/* Gives it its id and time, and its tenant's name. */
void audit_add(struct engine *engine, const struct audit_record *record);

/* The result has all that was added before. `error` is NULL for success. */
typedef void audit_callback(void *data, const struct audit_record *records, size_t count, const struct error *error);
void audit_read(struct engine *engine, const struct audit_query *query, audit_callback *done, void *data);

/* Below the id of every record of that time or later, and above all others. */
char *audit_id_at(int64_t time, char id[static ID_SIZE]);
/* How many records could not be written since the start. */
int64_t audit_lost(const struct engine *engine);
