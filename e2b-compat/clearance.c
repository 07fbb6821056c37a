#include "e2b-compat/clearance.h"

/* The first whose part is in a route's pattern applies. What hands out a token, a link or a placeholder takes more than
 * the scope to read. */
static const struct rule {
    const char *part;
    enum scope to_read, to_change;
    const char *subject;
} rules[] = {
    {"/events/webhooks", SCOPE_MANAGE, SCOPE_MANAGE, "webhook"},
    {"/secrets", SCOPE_SECRETS, SCOPE_SECRETS, "secret"},
    {"/volumes/", SCOPE_VOLUMES, SCOPE_VOLUMES, "volume"},
    {"/volumes", SCOPE_READ, SCOPE_VOLUMES, "volume"},
    {"/files/", SCOPE_TEMPLATES, SCOPE_TEMPLATES, "template"},
    {"templates", SCOPE_READ, SCOPE_TEMPLATES, "template"},
    {"}/snapshots", SCOPE_READ, SCOPE_TEMPLATES, "sandbox"}, /* A snapshot is a template, and can replace one. */
    {"", SCOPE_READ, SCOPE_SANDBOXES, "sandbox"},
};

static const struct rule *rule_of(const char *pattern)
{
    const struct rule *rule = rules;
    while (!strstr(pattern, rule->part))
        rule++;
    return rule;
}

enum scope clearance_scope(const char *method, const char *pattern)
{
    return streq(method, "GET") ? rule_of(pattern)->to_read : rule_of(pattern)->to_change;
}

void clearance_audit(struct ticket *ticket, const char *kind, const struct http_head *head, const char *id)
{
    if (streq(head->method, "GET"))
        return;
    const char *subject = rule_of(ticket->route)->subject;
    cleanup_free char *target = xstrndup(id, strcspn(id, streq(subject, "sandbox") ? "/-" : "/"));
    ticket_audit(ticket, kind, head->path, subject, target);
}

static const char *id_made(const json_t *reply)
{
    static const char *const names[] = {"sandboxID", "snapshotID", "secretID", "volumeID", "templateID", "id"};
    reply = json_object_get(reply, "sandbox") ?: reply; /* One child of a fork. */
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (json_get_string(reply, names[i]))
            return json_get_string(reply, names[i]);
    return NULL;
}

static void on_reply(void *data, int status, const json_t *body)
{
    cleanup_free struct ticket *ticket = data;
    struct audit_record *record = &ticket->record;
    cleanup_buf struct buf made = {0};
    for (size_t i = 0; i < MAX(json_array_size(body), 1); i++) {
        const char *id = id_made(json_array_get(body, i) ?: body);
        if (id && isempty(record->target))
            TEXT_COPY(record->target, id);
        else if (id && !streq(id, record->target))
            buf_printf(&made, "%s %s", made.size > 0 ? "" : "made", id);
    }
    TEXT_COPY(record->detail, buf_string(&made));
    ticket_explain(ticket, status, json_get_string(body, "message"));
    ticket_close(ticket, status);
}

void clearance_audit_call(struct engine *engine, struct call *call, const struct caller *caller, const char *pattern,
                          const char *id)
{
    const struct http_head *head = &call->head;
    if (streq(head->method, "GET"))
        return;
    struct ticket *ticket = xzalloc(sizeof(*ticket));
    ticket_open(ticket, engine, head->method, http_header(head, REQUEST_ID_HEADER), http_header(head, CLIENT_HEADER));
    ticket->caller = *caller;
    ticket->route = pattern;
    clearance_audit(ticket, AUDIT_CHANGE, head, id);
    call->on_reply = on_reply;
    call->data = ticket;
}
