/* The control plane's routes. Each lists the fields and parameters that it serves, and the router refuses any other by
 * name, so no handler can ignore one by accident. */
#include "common/encoding.h"
#include "e2b-compat/clearance.h"
#include "e2b-compat/events.h"
#include "e2b-compat/templates.h"
#include "e2b-compat/volumes.h"
#include "engine/cluster/cluster.h"

#define BODY_MAX MIB(1)
#define BODY_TIMEOUT SECONDS(30)

#define CREATE_FIELDS                                                                                               \
    "templateID timeout metadata envVars cpuCount memoryMB secure allow_internet_access autoPause autoPauseMemory " \
    "autoResume pausedRetentionSeconds network iam volumeMounts mcp"
#define BUILD_FIELDS "name alias tags cpuCount memoryMB minFreeDiskMb"
#define EVENT_PARAMETERS "offset limit orderAsc types"
#define WEBHOOK_FIELDS "name url enabled events signatureSecret"
/* Clients join their items with commas, or repeat the name. */
#define LIST_PARAMETERS "state sandbox_ids types"

enum subject {
    FOR_ANYONE, /* On nothing, and without a key. */
    ON_NOTHING,
    ON_RUNNING,
    ON_EXISTING, /* Also a paused one. */
    ON_ANY       /* Also one that has just ended. */
};

static const struct route {
    const char *method, *pattern;
    handler *handle;
    enum subject subject;
    const char *fields, *parameters;
} routes[] = {
    {"POST", "/sandboxes", handle_create, ON_NOTHING, CREATE_FIELDS, ""},
    {"POST", "/v2/sandboxes", handle_create_v2, ON_NOTHING, CREATE_FIELDS, ""},
    {"GET", "/sandboxes", handle_list, ON_NOTHING, "", "metadata"},
    {"GET", "/v2/sandboxes", handle_list_v2, ON_NOTHING, "",
     "metadata state template startedAfter order limit nextToken"},
    {"GET", "/sandboxes/metrics", handle_latest_metrics, ON_NOTHING, "", "sandbox_ids"},
    {"GET", "/sandboxes/{id}", handle_get, ON_EXISTING, "", ""},
    {"DELETE", "/sandboxes/{id}", handle_kill, ON_EXISTING, "", ""},
    {"POST", "/sandboxes/{id}/connect", handle_connect, ON_EXISTING, "timeout memory", ""},
    {"POST", "/v2/sandboxes/{id}/connect", handle_connect_v2, ON_EXISTING, "timeout memory", ""},
    {"POST", "/sandboxes/{id}/timeout", handle_timeout, ON_RUNNING, "timeout", ""},
    {"POST", "/sandboxes/{id}/refreshes", handle_refresh, ON_RUNNING, "duration", ""},
    {"POST", "/sandboxes/{id}/pause", handle_pause, ON_EXISTING, "memory requireHealthyGuest", ""},
    {"POST", "/sandboxes/{id}/resume", handle_resume, ON_EXISTING, "timeout memory autoPause", ""},
    {"PUT", "/sandboxes/{id}/paused-retention", handle_retention, ON_EXISTING, "pausedRetentionSeconds", ""},
    {"PUT", "/sandboxes/{id}/network", handle_network, ON_EXISTING,
     "allowOut denyOut dnsServers egressProxy rules allow_internet_access", ""},
    {"POST", "/sandboxes/{id}/fork", handle_fork, ON_EXISTING, "count timeout", ""},
    {"POST", "/sandboxes/{id}/snapshots", handle_snapshot, ON_EXISTING, "name memory", ""},
    {"GET", "/snapshots", handle_list_snapshots, ON_NOTHING, "", "sandboxID name limit nextToken"},
    {"POST", "/v3/templates", handle_request_build, ON_NOTHING, BUILD_FIELDS, ""},
    {"POST", "/v2/templates", handle_request_build, ON_NOTHING, BUILD_FIELDS, ""},
    {"GET", "/templates", handle_list_templates, ON_NOTHING, "", ""},
    {"POST", "/templates/tags", handle_assign_tags, ON_NOTHING, "target tags", ""},
    {"DELETE", "/templates/tags", handle_remove_tags, ON_NOTHING, "name tags", ""},
    {"GET", "/templates/aliases/{id}", handle_alias, ON_NOTHING, "", ""},
    {"GET", "/templates/{id}", handle_get_template, ON_NOTHING, "", ""},
    {"GET", "/v2/templates/{id}", handle_get_template_v2, ON_NOTHING, "", ""},
    {"DELETE", "/templates/{id}", handle_delete_template, ON_NOTHING, "", ""},
    {"GET", "/templates/{id}/tags", handle_list_tags, ON_NOTHING, "", ""},
    {"GET", "/templates/{id}/files/{}", handle_upload_link, ON_NOTHING, "", ""},
    {"POST", "/v2/templates/{id}/builds/{}", handle_start_build, ON_NOTHING,
     "fromImage fromTemplate fromImageRegistry force steps startCmd readyCmd", ""},
    {"GET", "/templates/{id}/builds/{}/status", handle_build_status, ON_NOTHING, "", "logsOffset limit level"},
    {"GET", "/builtin-templates", handle_list_builtins, ON_NOTHING, "", ""},
    {"POST", "/builtin-templates/{id}/builds", handle_build_builtin, ON_NOTHING, "", ""},
    {"GET", "/sandboxes/{id}/metrics", handle_metrics, ON_ANY, "", "start end"},
    {"GET", "/sandboxes/{id}/logs", handle_logs, ON_ANY, "", "start limit"},
    {"GET", "/v2/sandboxes/{id}/logs", handle_logs_v2, ON_ANY, "", "cursor limit direction level search"},
    {"POST", "/secrets", handle_create_secret, ON_NOTHING, "name value metadata randomizedPlaceholder", ""},
    {"GET", "/secrets", handle_list_secrets, ON_NOTHING, "", "limit nextToken"},
    {"GET", "/secrets/{id}", handle_get_secret, ON_NOTHING, "", "includePlaceholder"},
    {"POST", "/secrets/{id}", handle_update_secret, ON_NOTHING, "value metadata", ""},
    {"DELETE", "/secrets/{id}", handle_delete_secret, ON_NOTHING, "", ""},
    {"GET", "/secrets/{id}/audit", handle_secret_audit, ON_NOTHING, "", "limit nextToken"},
    {"POST", "/volumes", handle_create_volume, ON_NOTHING, "name", ""},
    {"GET", "/volumes", handle_list_volumes, ON_NOTHING, "", ""},
    {"GET", "/volumes/{id}", handle_get_volume, ON_NOTHING, "", ""},
    {"DELETE", "/volumes/{id}", handle_delete_volume, ON_NOTHING, "", ""},
    {"GET", "/events/sandboxes", handle_list_events, ON_NOTHING, "", EVENT_PARAMETERS},
    {"GET", "/events/sandboxes/{id}", handle_sandbox_events, ON_NOTHING, "", EVENT_PARAMETERS},
    {"POST", "/events/webhooks", handle_create_webhook, ON_NOTHING, WEBHOOK_FIELDS, ""},
    {"GET", "/events/webhooks", handle_list_webhooks, ON_NOTHING, "", ""},
    {"GET", "/events/webhooks/{id}", handle_get_webhook, ON_NOTHING, "", ""},
    {"PATCH", "/events/webhooks/{id}", handle_update_webhook, ON_NOTHING, WEBHOOK_FIELDS, ""},
    {"DELETE", "/events/webhooks/{id}", handle_delete_webhook, ON_NOTHING, "", ""},
    {"GET", KEY_SET_PATH, handle_key_set, FOR_ANYONE, "", ""},
    {"GET", "/.well-known/openid-configuration", handle_issuer, FOR_ANYONE, "", ""},
};

/* Parts of E2B's API that this release lacks. A 404 would make the SDKs say that the sandbox is gone. */
static const struct {
    const char *pattern, *feature;
} unserved[] = {
    {"/templates*", "this route for templates"},
    {"/v2/templates*", "this route for templates"},
    {"/events/webhooks/{id}/deliveries", "the history of a webhook"},
    {"/events/webhooks/{id}/stats", "the history of a webhook"},
};

/* "{id}" stands for one segment, which it points *ret_id at, "{}" for another, and "*" for any further ones. */
static bool path_matches(const char *pattern, const char *path, const char **ret_id)
{
    while (*pattern != '*') {
        if (*pattern == '{' && !strchr("/", *path)) {
            *ret_id = startswith(pattern, "{id}") ? path : *ret_id;
            pattern += strcspn(pattern, "}") + 1;
            path += strcspn(path, "/");
        } else if (*pattern != *path) {
            return false;
        } else if (*pattern++ == '\0') {
            return true;
        } else {
            path++;
        }
    }
    return strchr("/", *path);
}

struct match {
    const struct route *route;
    const char *id;
    struct caller caller;
};

/* Returns 0, or the status to refuse the request with. */
static int match_request(const struct e2b *e2b, const struct http_head *head, struct match *ret, struct error *why)
{
    *ret = (struct match){.id = ""};
    bool path_known = false;
    for (const struct route *route = routes; route < routes + ARRAY_SIZE(routes) && !ret->route; route++) {
        if (!path_matches(route->pattern, head->path, &ret->id))
            continue;
        path_known = true;
        ret->route = streq(route->method, head->method) ? route : NULL;
    }
    const char *feature = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(unserved) && !ret->route; i++)
        if (path_matches(unserved[i].pattern, head->path, &ret->id))
            feature = unserved[i].feature;
    if (!ret->route && !feature) {
        error_format(why, ENOENT, false, "no route for %s %.200s", head->method, head->path);
        return path_known ? 405 : 404;
    }

    if (ret->route && ret->route->subject == FOR_ANYONE)
        return 0;
    const char *key = http_header(head, "X-API-Key");
    if (!key) {
        error_format(why, EACCES, false, "the X-API-Key header is missing; 'alcove env' prints this server's");
        return 401;
    }
    int r = caller_identify(e2b->engine, key, http_header(head, TENANT_HEADER), &ret->caller, why);
    if (r < 0)
        return r == -EACCES ? 401 : 403;
    if (feature)
        error_format(why, ENOTSUP, false, "this release of alcove does not support %s", feature);
    return feature ? 501 : 0;
}

/* Likewise, for a request with a valid key. `status` is what match_request() has made of it. */
static int clear(const struct match *match, int status, struct http_exchange *exchange, struct ticket *ticket,
                 struct error *why)
{
    const struct route *route = match->route;
    if (caller_spend(ticket->engine, &match->caller, why) < 0) {
        http_reply_header(exchange, "Retry-After", "1");
        return 429;
    }
    if (!route)
        return status;
    if (status == 0 && caller_check(&match->caller, clearance_scope(route->method, route->pattern), why) >= 0)
        return 0;
    clearance_audit(ticket, AUDIT_DENIED, http_request(exchange), match->id);
    return 403;
}

bool e2b_admit(const struct e2b *e2b, struct http_exchange *exchange, struct ticket *ticket)
{
    struct match match;
    struct error why;
    int status = match_request(e2b, http_request(exchange), &match, &why);
    ticket->route = match.route ? match.route->pattern : NULL;
    ticket->caller = match.caller;
    if (!isempty(match.caller.key))
        status = clear(&match, status, exchange, ticket, &why);
    if (status != 0)
        http_reply_error(exchange, status, "%s", why.message);
    return status == 0 && http_limit_body(exchange, BODY_MAX, BODY_TIMEOUT);
}

bool e2b_reads_header(const char *name)
{
    static const char *const names[] = {"Host",     "X-API-Key", TENANT_HEADER, "Idempotency-Key", "package_version",
                                        "publisher"};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcasecmp(name, names[i]) == 0)
            return true;
    return false;
}

static int refuse_unserved(const struct route *route, const struct request *request, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach(request->body, name, value) {
        /* SDKs spell "not set" in all of these ways. */
        bool unset = json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0) ||
                     (json_is_object(value) && json_object_size(value) == 0);
        if (!unset && !words_contain(route->fields, name))
            return error_say(err, EINVAL, "this release of alcove does not support the field '%.100s'", name);
    }
    for (char **pair = request->query; pair && *pair; pair += 2) {
        if (!words_contain(route->parameters, *pair))
            return error_say(err, EINVAL, "this release of alcove does not support the parameter '%.100s'", *pair);
        if (query_get(pair + 2, *pair) && !words_contain(LIST_PARAMETERS, *pair))
            return error_say(err, EINVAL, "'%s' is given more than once", *pair);
    }
    return 0;
}

static int find_subject(const struct match *match, struct request *request, struct error *err)
{
    /* Old clients append "-<clientID>". */
    cleanup_free char *id = xstrndup(match->id, strcspn(match->id, "/-"));
    request->sandbox = engine_find(request->e2b->engine, match->caller.tenant, id);
    enum subject subject = match->route->subject;
    if (request->sandbox && (subject == ON_ANY || request->sandbox->state == STATE_RUNNING ||
                             (subject == ON_EXISTING && state_is_resting(request->sandbox->state))))
        return 0;
    cleanup_free char *asked = xstrndup(match->id, strcspn(match->id, "/"));
    return sandbox_not_found(asked, err);
}

/* In a cluster, these go by what is on all nodes. */
static enum survey_kind survey_of(const struct route *route)
{
    static handler *const handlers[] = {handle_list,         handle_list_v2,         handle_list_templates,
                                        handle_get_template, handle_get_template_v2, handle_delete_template};
    for (size_t i = 0; i < ARRAY_SIZE(handlers); i++)
        if (route->handle == handlers[i])
            return SURVEY_SANDBOXES;
    return route->handle == handle_request_build || route->handle == handle_build_builtin ? SURVEY_QUOTA : SURVEY_NONE;
}

static cluster_callback on_surveyed;

static int dispatch(const struct e2b *e2b, struct call *call, bool surveyed, struct error *err)
{
    struct match match;
    if (match_request(e2b, &call->head, &match, err) != 0)
        return -err->code; /* e2b_admit() has let it through, so only a key revoked since then gets here. */
    if (!surveyed && engine_in_cluster(e2b->engine) && survey_of(match.route) != SURVEY_NONE) {
        struct waiting *waiting = waiting_new(&(struct request){.e2b = e2b, .call = call}, 0);
        if (engine_survey(e2b->engine, survey_of(match.route), match.caller.tenant, on_surveyed, waiting))
            return 0;
        free(waiting);
    }
    clearance_audit_call(e2b->engine, call, &match.caller, match.route->pattern, match.id);

    cleanup_strv char **query = NULL;
    cleanup_json json_t *body = NULL;
    if (query_parse(call->head.query, &query) < 0)
        return error_say(err, EINVAL, "malformed query string");
    int r = json_parse_object(call->body, call->body_size, &body, err);
    struct request request = {.e2b = e2b,
                              .call = call,
                              .tenant = match.caller.tenant,
                              .caller = &match.caller,
                              .query = query,
                              .body = body,
                              .id = match.id};
    if (r >= 0)
        r = refuse_unserved(match.route, &request, err);
    if (r >= 0 && match.route->subject > ON_NOTHING)
        r = find_subject(&match, &request, err);
    return r < 0 ? r : match.route->handle(&request, err);
}

static void on_surveyed(void *data, const struct error *error)
{
    cleanup_free struct waiting *waiting = data;
    struct error err;
    if (error || dispatch(waiting->e2b, waiting->call, true, &err) < 0)
        e2b_reply_error(waiting->call, error ?: &err);
}

void e2b_handle(void *e2b, struct call *call)
{
    struct error err;
    if (dispatch(e2b, call, false, &err) < 0)
        e2b_reply_error(call, &err);
}
