/* Which of a cluster's nodes a request is for. A request that is malformed goes to any, which then says so. */
#include "common/encoding.h"
#include "native-api/sandboxes.h"
#include "native-api/sessions/kinds.h"

#define ADMIN "/admin/api/v1"

/* The first that the path begins with applies. A final slash is followed by an id with that prefix. */
static const struct rule {
    const char *path, *prefix;
    enum bearing_kind kind;
} rules[] = {
    {"/v1/sandboxes/", "sbx_", BEARING_SANDBOX},
    {"/v1/operations/", "op_", BEARING_OPERATION},
    {"/v1/sessions/", "", BEARING_SESSION},
    {"/v1/sandboxes", NULL, BEARING_ANY},
    {"/v1/templates", NULL, BEARING_HOME},
    {"/auth/", NULL, BEARING_ANY},
    {"/openapi", NULL, BEARING_ANY},
    {ADMIN "/whoami", NULL, BEARING_ANY},
    {ADMIN "/tenants", NULL, BEARING_ANY},
    {ADMIN "/keys", NULL, BEARING_ANY},
    {ADMIN "/audit-events", NULL, BEARING_ANY},
    {ADMIN "/nodes", NULL, BEARING_ANY},
    {ADMIN "/templates", NULL, BEARING_HOME},
    {ADMIN "/builds", NULL, BEARING_HOME},
    {ADMIN "/status", NULL, BEARING_NODE},
    {ADMIN "/drain", NULL, BEARING_NODE},
    {ADMIN "/config", NULL, BEARING_NODE},
    {ADMIN "/pool", NULL, BEARING_NODE},
    {"", NULL, BEARING_WORKER},
};

static void read_id(const struct rule *rule, const char *rest, struct bearing *ret)
{
    cleanup_free char *text = url_decode(rest, strcspn(rest, "/"), false);
    const struct kind *kind;
    if (!text)
        return;
    char *verb = text;
    strsep(&verb, ":");
    ret->wakes = verb && words_contain("wake resume restore start", verb);
    if (rule->kind == BEARING_SESSION)
        session_id_parse(text, &kind, ret->id, NULL);
    else
        public_id_parse(rule->prefix, text, ret->id, NULL);
}

void native_bearing(const struct http_head *head, struct bearing *ret)
{
    const char *path = startswith(head->path, "/api/") ? head->path + strlen("/api") : head->path, *rest;
    const struct rule *rule = rules;
    while (!(rest = startswith(path, rule->path)))
        rule++;
    *ret = (struct bearing){
        .kind = rule->kind,
        .shows_key = rule->kind != BEARING_SESSION && !startswith(path, "/openapi"),
        .token = startswith(http_header(head, "Authorization"), "Bearer "),
        .behalf = http_header(head, TENANT_HEADER),
    };
    const char *node = http_header(head, NODE_HEADER);
    if (rule->prefix) {
        read_id(rule, rest, ret);
    } else if (streq(path, "/v1/sandboxes") && streq(head->method, "POST")) {
        ret->kind = BEARING_UNREAD;
    } else if (rule->kind == BEARING_NODE || (node && startswith(path, ADMIN "/warm-pool"))) {
        ret->kind = node || !words_contain("GET HEAD", head->method) ? BEARING_NODE : BEARING_WORKER;
        TEXT_COPY(ret->id, node ?: "");
    }
}

void native_bearing_of_create(const struct native *native, const json_t *body, struct bearing *bearing)
{
    const json_t *resources = json_object_get(body, "resources");
    const char *template = json_get_string(body, "template"), *snapshot = json_get_string(body, "snapshot_id");
    struct request request = {.native = native, .engine = native->engine};
    struct release release;
    char id[ID_SIZE];
    TEXT_COPY(request.tenant, bearing->tenant);
    bearing->size.cpus = json_integer_value(json_object_get(resources, "vcpu"));
    bearing->size.memory_mib = json_integer_value(json_object_get(resources, "memory_mib"));
    bearing_set_source(native->engine, bearing,
                       template && release_look_up(&request, template, &release, NULL) >= 0 ? release.reference : NULL,
                       snapshot && public_id_parse("snap_", snapshot, id, NULL) >= 0 ? id : NULL, false);
}
