#include "native-api/clearance.h"

#include "native-api/values.h"

#define ADMIN "/admin/api/v1"

/* The first whose part is in a route's pattern applies. What shows a token, a rule's headers or the inside of a
 * sandbox takes more than the scope to read. */
static const struct rule {
    const char *part;
    enum scope to_read, to_change;
    const char *kind, *subject; /* Without a kind, it changes nothing whatever its method. */
} rules[] = {
    {ADMIN "/whoami", SCOPE_READ, SCOPE_READ},
    {ADMIN "/templates", SCOPE_READ, SCOPE_TEMPLATES, AUDIT_CHANGE, "template"},
    {ADMIN "/builds", SCOPE_READ, SCOPE_TEMPLATES},
    {ADMIN "/warm-pool", SCOPE_READ, SCOPE_ADMIN, AUDIT_CHANGE, "warm_pool"},
    {ADMIN "/tenants", SCOPE_READ, SCOPE_ADMIN, AUDIT_CHANGE, "tenant"},
    {ADMIN "/keys", SCOPE_MANAGE, SCOPE_MANAGE, AUDIT_CHANGE, "key"},
    {ADMIN "/audit-events", SCOPE_MANAGE, SCOPE_MANAGE},
    {"/admin/", SCOPE_ADMIN, SCOPE_ADMIN, AUDIT_CHANGE, "server"},
    {"/credential-references", SCOPE_SECRETS, SCOPE_SECRETS, AUDIT_CHANGE, "secret"},
    {"/files:stat", SCOPE_SANDBOXES, SCOPE_SANDBOXES},
    {"/files:list", SCOPE_SANDBOXES, SCOPE_SANDBOXES},
    {"/files:read", SCOPE_SANDBOXES, SCOPE_SANDBOXES},
    {"/files:modified", SCOPE_SANDBOXES, SCOPE_SANDBOXES},
    {"/files:", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_USE, "sandbox"},
    {"/commands", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_USE, "sandbox"},
    {"/processes", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_USE, "sandbox"},
    {"sessions", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_USE, "sandbox"},
    {"/ports", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_CHANGE, "sandbox"},
    {"/network-policy", SCOPE_SANDBOXES, SCOPE_SANDBOXES, AUDIT_CHANGE, "sandbox"},
    {"", SCOPE_READ, SCOPE_SANDBOXES, AUDIT_CHANGE, "sandbox"},
};

static const struct rule *rule_of(const struct route *route)
{
    const struct rule *rule = rules;
    while (!strstr(route->pattern, rule->part))
        rule++;
    return rule;
}

static void audit(struct request *request, bool denied)
{
    const struct rule *rule = rule_of(request->route);
    if (!streq(request->route->method, "GET") && rule->kind)
        ticket_audit(request->ticket, denied ? AUDIT_DENIED : rule->kind, http_request(request->exchange)->path,
                     rule->subject, isempty(request->sandbox) ? request->parameter : request->sandbox);
}

int clearance_check(struct request *request, struct error *err)
{
    const struct rule *rule = rule_of(request->route);
    int r = caller_check(&request->caller, streq(request->route->method, "GET") ? rule->to_read : rule->to_change, err);
    audit(request, r < 0);
    return r;
}

void clearance_note_denial(struct request *request)
{
    if (request->route)
        audit(request, true);
}

void request_concerns(const struct request *request, const char *tenant, const char *target, const char *detail)
{
    struct audit_record *record = request->exchange ? &request->ticket->record : NULL;
    if (record && tenant)
        TEXT_COPY(record->tenant, tenant);
    if (record && target)
        TEXT_COPY(record->target, target);
    if (record && detail)
        TEXT_COPY(record->detail, detail);
}

/* A sandbox has the same id in the log whichever API was used: E2B's. */
void clearance_note_reply(const struct request *request, int status, const json_t *body)
{
    if (!request->exchange || isempty(request->ticket->record.kind))
        return;
    char sandbox[ID_SIZE];
    const char *made = json_get_string(body, "sandbox_id");
    if (made && public_id_parse("sbx_", made, sandbox, NULL) >= 0)
        made = sandbox;
    made = made ?: json_get_string(body, "credential_reference_id") ?: json_get_string(body, "name");
    made = made ?: json_get_string(body, "template_name");
    request_concerns(request, NULL, isempty(request->ticket->record.target) ? made : NULL,
                     json_get_string(body, "operation_id"));
    ticket_explain(request->ticket, status, json_get_string(body, "message"));
}
