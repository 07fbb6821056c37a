/* Which of a cluster's nodes a request is for. A request that is malformed goes to any, which then says so. */
#include "common/encoding.h"
#include "e2b-compat/e2b.h"
#include "e2b-compat/visit.h"

/* The first that fits applies. A final slash stands for the id that follows it. */
static const struct rule {
    const char *method, *path;
    enum bearing_kind kind;
} rules[] = {
    {"POST", "/sandboxes", BEARING_UNREAD},  {"GET", "/sandboxes/metrics", BEARING_ALL},
    {NULL, "/sandboxes/", BEARING_SANDBOX},  {NULL, "/events/sandboxes/", BEARING_SANDBOX},
    {NULL, "/sandboxes", BEARING_ANY},       {NULL, "/events/sandboxes", BEARING_ANY},
    {NULL, "/snapshots", BEARING_ANY},       {NULL, E2B_VOLUME_PREFIX, BEARING_VOLUME},
    {NULL, E2B_UPLOAD_PREFIX, BEARING_HOME}, {NULL, NULL, BEARING_WORKER},
};

static const char *match_rule(const struct rule *rule, const char *method, const char *path)
{
    const char *rest = rule->method && !streq(rule->method, method) ? NULL : startswith(path, rule->path);
    return rest && (!*rest || rest[-1] == '/') ? rest : NULL;
}

static void read_path(const struct http_head *head, struct bearing *ret)
{
    const char *path = startswith(head->path, "/v2") ?: startswith(head->path, "/v3") ?: head->path, *rest = NULL;
    const struct rule *rule = rules;
    while (rule->path && !(rest = match_rule(rule, head->method, path)))
        rule++;
    ret->kind = rule->kind;
    if (rest) /* Old clients append "-<clientID>". */
        text_copy(ret->id, MIN(strcspn(rest, "/-") + 1, sizeof(ret->id)), rest);
    else if (startswith(path, "/templates") || startswith(path, "/builtin-templates") || startswith(path, "/volumes"))
        ret->kind = BEARING_HOME;
    ret->wakes = words_contain("/connect /resume", strrchr(head->path, '/') ?: "");
}

void e2b_bearing(const struct e2b *e2b, const struct e2b_client *client, const struct http_head *head,
                 struct bearing *ret)
{
    struct destination to;
    *ret = (struct bearing){0};
    if (destination_of(head, e2b->domain, !client->address, &to)) {
        ret->kind = to.named == NAMED_BY_SIGNATURE ? BEARING_SIGNED : BEARING_SANDBOX;
        TEXT_COPY(ret->id, to.id);
        return;
    }
    read_path(head, ret);
    ret->shows_key = !startswith(head->path, E2B_VOLUME_PREFIX) && !startswith(head->path, E2B_UPLOAD_PREFIX) &&
                     !startswith(head->path, "/.well-known/");
    ret->token = http_header(head, "X-API-Key");
    ret->behalf = http_header(head, TENANT_HEADER);
}

void e2b_bearing_of_create(const struct e2b *e2b, const json_t *body, struct bearing *bearing)
{
    bearing->size.cpus = json_integer_value(json_object_get(body, "cpuCount"));
    bearing->size.memory_mib = json_integer_value(json_object_get(body, "memoryMB"));
    bearing_set_source(e2b->engine, bearing, json_get_string(body, "templateID"), NULL,
                       json_array_size(json_object_get(body, "volumeMounts")) > 0);
}

const char *e2b_find_signer(const struct e2b *e2b, struct http_exchange *exchange)
{
    cleanup_strv char **query = NULL;
    if (query_parse(http_request(exchange)->query, &query) < 0)
        return NULL;
    const struct sandbox_record *signer =
        envd_find_signer(&(struct visit){.e2b = e2b, .exchange = exchange, .query = query});
    return signer ? signer->id : NULL;
}
