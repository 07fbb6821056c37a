#include "engine/audit/ticket.h"

#include "engine/engine.h"

static int64_t now(void)
{
    return (int64_t)(uv_hrtime() / 1000);
}

void ticket_open(struct ticket *ticket, struct engine *engine, const char *method, const char *id, const char *address)
{
    *ticket = (struct ticket){.engine = engine, .began = now()};
    TEXT_COPY(ticket->record.method, method);
    TEXT_COPY(ticket->record.request_id, id ?: "");
    TEXT_COPY(ticket->record.address, address ?: "");
}

void ticket_vouch(struct ticket *ticket, const char *tenant, const char *actor)
{
    TEXT_COPY(ticket->record.tenant, tenant);
    TEXT_COPY(ticket->record.actor, actor);
}

/* The actor is named now, since the request may be the one that revokes its key. */
void ticket_audit(struct ticket *ticket, const char *kind, const char *path, const char *target_type,
                  const char *target)
{
    struct audit_record *record = &ticket->record;
    TEXT_COPY(record->kind, kind);
    TEXT_COPY(record->path, path);
    TEXT_COPY(record->target_type, target_type);
    TEXT_COPY(record->target, target ?: "");
    snprintf(record->action, sizeof(record->action), "%s %s", record->method, ticket->route);
    const struct key_record *key = key_find(ticket->engine, ticket->caller.key);
    if (!key)
        return;
    TEXT_COPY(record->tenant, ticket->caller.tenant);
    TEXT_COPY(record->actor_key, key->id);
    TEXT_COPY(record->actor_tenant, key->tenant);
    snprintf(record->actor, sizeof(record->actor), "%.63s/%.63s", engine_tenant_name(ticket->engine, key->tenant),
             key->name);
}

void ticket_explain(struct ticket *ticket, int status, const char *message)
{
    if (status >= 400)
        TEXT_COPY(ticket->record.detail, message && (status == 403 || status == 429) ? message : "");
}

int64_t ticket_age(const struct ticket *ticket)
{
    return now() - ticket->began;
}

void ticket_close(struct ticket *ticket, int status)
{
    ticket->record.status = status;
    ticket->record.duration = ticket_age(ticket) / 1000;
    if (!isempty(ticket->record.kind))
        audit_add(ticket->engine, &ticket->record);
}
