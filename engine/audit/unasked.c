/* The records of what no request of a client's explains. */
#include <inttypes.h>

#include "common/clock.h"
#include "engine/operation.h"

void audit_unasked(const struct operation *operation)
{
    const struct sandbox_record *sandbox = &operation->sandbox->record;
    struct audit_record record = {.kind = AUDIT_SYSTEM, .actor = "server", .target_type = "sandbox"};
    record.status = operation->error.code != 0 ? 500 : 200;
    record.duration = clock_wall() - operation->began_at;
    TEXT_COPY(record.tenant, sandbox->tenant);
    TEXT_COPY(record.target, sandbox->id);
    TEXT_COPY(record.action, operation->type->name);
    TEXT_COPY(record.detail, operation->cause);
    audit_add(operation->engine, &record);
}

void audit_secret_use(void *data, const struct secret_event *event)
{
    struct audit_record record = {.kind = AUDIT_SECRET, .target_type = "secret"};
    record.status = streq(event->kind, "used") ? 200 : 403;
    TEXT_COPY(record.tenant, event->tenant);
    TEXT_COPY(record.target, event->name);
    TEXT_COPY(record.action, event->kind);
    snprintf(record.actor, sizeof(record.actor), "sandbox %s", event->sandbox);
    snprintf(record.detail, sizeof(record.detail), "version %" PRId64 " for %s:%" PRId64 ", %" PRId64 " time%s%s%s",
             event->version, event->host, event->port, event->count, event->count == 1 ? "" : "s",
             isempty(event->reason) ? "" : ": ", event->reason);
    audit_add(data, &record);
}
