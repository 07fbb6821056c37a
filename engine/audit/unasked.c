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

/* Its request has a record that says only that it was accepted. A step's own failure may quote the guest. */
void audit_failed_order(struct engine *engine, const struct order_record *order)
{
    struct audit_record record = {.kind = AUDIT_CHANGE, .actor = "server", .target_type = "sandbox", .status = 500};
    record.duration = order->finished_at - order->created_at;
    TEXT_COPY(record.tenant, order->tenant);
    TEXT_COPY(record.target, order->sandbox);
    TEXT_COPY(record.action, order->verb);
    snprintf(record.detail, sizeof(record.detail), "op_%s failed: %.400s",
             id_format_uuid(order->id, (char[UUID_SIZE]){0}),
             order->code == EIO ? "see the sandbox's log" : order->failure);
    audit_add(engine, &record);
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
