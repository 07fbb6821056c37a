/* From a request's head to its handler. All that can be refused by the head alone is, before any body is read. */
#include "common/encoding.h"
#include "engine/cluster/cluster.h"
#include "native-api/clearance.h"
#include "native-api/pattern.h"
#include "native-api/values.h"

#define BODY_MAX MIB(2)
#define BODY_TIMEOUT SECONDS(120)
#define LARGE_BODY ((size_t)KIB(128))
#define VALUES_MAX 100000
#define KEY_MAX 1024

const struct route *const route_tables[] = {
    data_plane_routes, sandbox_routes,  operation_routes, verb_routes,  session_routes, process_routes,
    file_routes,       snapshot_routes, template_routes,  stats_routes, network_routes, port_routes,
    credential_routes, login_routes,    discovery_routes, build_routes, warm_routes,    tenant_routes,
    key_routes,        audit_routes,    operator_routes,  NULL,
};

static bool is_below(const char *path, const char *root)
{
    const char *rest = startswith(path, root);
    return rest && strchr("/", *rest);
}

static const char *unmounted(const char *path)
{
    return is_below(path, "/api") ? path + strlen("/api") : path;
}

bool native_owns(const char *path)
{
    return is_below(unmounted(path), "/v1") || is_below(path, "/auth/v1") || is_below(path, "/admin/api/v1") ||
           startswith(unmounted(path), "/openapi");
}

bool native_may_last(const char *path)
{
    const char *last = strrchr(path, '/') ?: "";
    return is_below(unmounted(path), "/v1/sessions") ||
           (native_owns(path) && words_contain("/events /lifecycle-events /metrics-stream /export", last));
}

static int authenticate(struct request *request, struct error *err)
{
    const char *token = startswith(request_header(request, "Authorization"), "Bearer ");
    if (!token)
        return error_say(err, EACCES,
                         "send a token as 'Authorization: Bearer TOKEN'; 'alcove env' prints this server's");
    int r = caller_identify(request->engine, token, request_header(request, TENANT_HEADER), &request->caller, err);
    if (r == -EACCES)
        return r;
    request->ticket->caller = request->caller;
    TEXT_COPY(request->tenant, request->caller.tenant);
    if (caller_spend(request->engine, &request->caller, err) < 0)
        return -EMFILE;
    if (r < 0)
        clearance_note_denial(request);
    return r;
}

struct match {
    const struct route *route;
    struct captures captures;
    bool takes_verbs;   /* With another verb, it would have a route. */
    struct buf methods; /* With which it would. */
};

static void match_done(struct match *match)
{
    buf_done(&match->methods);
}

static void find_route(const char *method, const char *path, struct match *match)
{
    for (const struct route *const *table = route_tables; *table; table++) {
        for (const struct route *route = *table; route->method; route++) {
            if (!pattern_matches(route->pattern, path, true, &match->captures))
                continue;
            bool method_fits = streq(route->method, "*") || streq(route->method, method) ||
                               (streq(route->method, "GET") && streq(method, "HEAD"));
            if (!pattern_matches(route->pattern, path, false, &match->captures)) {
                match->takes_verbs |= method_fits;
            } else if (method_fits) {
                match->route = route;
                return;
            } else {
                buf_printf(&match->methods, "%s%s", match->methods.size > 0 ? ", " : "", route->method);
            }
        }
    }
}

/* Generated clients escape the colon of a verb. */
static char *path_to_match(const struct request *request, const char *path)
{
    char *copy = xstrdup(unmounted(path));
    char *colon = request->on_data_plane ? NULL : strcasestr(strrchr(copy, '/') ?: copy, "%3A");
    if (colon) {
        *colon = ':';
        memmove(colon + 1, colon + 3, strlen(colon + 3) + 1);
    }
    return copy;
}

static int take_captures(struct request *request, const struct captures *captures, struct error *err)
{
    cleanup_free char *sandbox =
        captures->sandbox.text ? xstrndup(captures->sandbox.text, captures->sandbox.size) : NULL;
    if (sandbox && public_id_parse("sbx_", sandbox, request->sandbox, err) < 0)
        return -EINVAL;
    if (captures->rest.text)
        request->rest = xstrndup(captures->rest.text, captures->rest.size);
    if (captures->parent.text)
        request->parent = xstrndup(captures->parent.text, captures->parent.size);
    if (captures->parameter.text)
        request->parameter = url_decode(captures->parameter.text, captures->parameter.size, false);
    if (captures->parameter.text && !request->parameter)
        return error_say(err, EINVAL, "the path is not validly escaped");
    /* A guest's own server may read its queries as it likes. */
    if (query_parse(http_request(request->exchange)->query, &request->query) < 0 && !streq(request->route->method, "*"))
        return error_say(err, EINVAL, "the query is not validly escaped");
    return 0;
}

static int read_key(struct request *request, struct error *err)
{
    const char *key = request_header(request, "Idempotency-Key");
    bool valid = !isempty(key) && strlen(key) <= KEY_MAX;
    for (const char *c = key; valid && *c; c++)
        valid = (*c >= ' ' && *c <= '~') || *c == '\t';
    if (!valid)
        return error_say(err, EINVAL, "this needs an Idempotency-Key header of 1 to %d printable ASCII characters",
                         KEY_MAX);
    cleanup_free char *scoped = xasprintf("%s %s %s", request->route->method, request->route->pattern, key);
    digest_of(scoped, strlen(scoped), request->key);
    return 0;
}

static int parse_body(struct request *request, struct error *err)
{
    const struct route *route = request->route;
    if (json_has_more_values(buf_data(&request->text), request->text.size, VALUES_MAX))
        return error_say(err, EINVAL, "the body has more than %d values", VALUES_MAX);
    json_error_t problem = {0};
    bool none = request->text.size == 0 && (route->flags & ROUTE_BODY_OPTIONAL);
    request->body =
        none ? json_object()
             : json_loadb(buf_data(&request->text), request->text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!request->body) {
        const char *quotation = strstr(problem.text, " near '"); /* It may be of a password. */
        return error_say(err, json_error_code(&problem) == json_error_numeric_overflow ? EDOM : EINVAL,
                         "malformed JSON at byte %d: %.*s", problem.position,
                         quotation ? (int)(quotation - problem.text) : -1, problem.text);
    }
    cleanup_free char *field = NULL;
    int r = shape_check(request->body, route->fields, route->flags & ROUTE_STRICT, &field, err);
    if (r < 0 && field)
        request_detail(request, "field", field);
    return r;
}

/* May run on a thread. */
static void digest_body(void *data)
{
    struct request *request = data;
    int r = request->route->fields ? parse_body(request, &request->error) : 0;
    buf_done(&request->text);
    if (r < 0 || !(request->route->flags & ROUTE_KEYED))
        return;
    cleanup_json json_t *whole =
        json_pack("[s, o, O?]", request->sandbox, json_text(request->parameter ?: ""), request->body);
    cleanup_free char *canonical = json_dumps(whole, JSON_COMPACT | JSON_SORT_KEYS);
    digest_of(canonical, strlen(canonical), request->fingerprint);
}

/* A client that left while its body was being read has had no reply, and so may count on nothing. */
static void handle(void *data, const struct error *error)
{
    struct request *request = data;
    struct error err = error ? *error : request->error;
    int r = -err.code;
    if (r == 0 && !request->exchange)
        r = error_say(&err, EAGAIN, "the client has left");
    if (r == 0 && !isempty(request->caller.key) && !caller_stands(request->engine, &request->caller))
        r = error_say(&err, EACCES, "the key has been revoked");
    if (r == 0 && !isempty(request->sandbox) && !(request->route->flags & ROUTE_REPLAYS) && !request_sandbox(request))
        r = refuse_missing_sandbox(request, &err);
    if (r == 0)
        r = request->route->handle(request, &err);
    if (r < 0)
        reply_error(request, &err);
}

static void dispatch(void *data)
{
    struct request *request = data;
    unsigned flags = request->error.code == 0 ? request->route->flags : 0;
    enum survey_kind kind = flags & ROUTE_SURVEYS  ? SURVEY_SANDBOXES
                            : flags & ROUTE_COUNTS ? SURVEY_USAGE
                            : flags & ROUTE_GROWS  ? SURVEY_QUOTA
                                                   : SURVEY_NONE;
    if (!engine_survey(request->engine, kind, request->tenant, handle, request))
        handle(request, NULL);
}

static void read_body(void *data)
{
    struct request *request = data;
    if (http_body_read(request->exchange, &request->text) <= 0)
        return;
    const struct route *route = request->route;
    bool wanted = route->fields && (request->text.size > 0 || !(route->flags & ROUTE_BODY_OPTIONAL));
    if (wanted && !http_has_type(http_request(request->exchange), "application/json")) {
        http_reply_error(request->exchange, 415, "this needs a body with 'Content-Type: application/json'");
        return;
    }
    request->on_progress = NULL;
    request->handled = true;
    request->large = request->text.size > LARGE_BODY;
    request_offload(request, digest_body, dispatch, request);
}

/* Returns 1 if the request is to go on. */
static int admit(struct request *request, struct error *err)
{
    const struct http_head *head = http_request(request->exchange);
    cleanup_free char *path = path_to_match(request, head->path);
    __attribute__((cleanup(match_done))) struct match match = {0};
    find_route(head->method, path, &match);
    const struct route *route = request->route = match.route;
    request->ticket->route = route ? route->pattern : NULL;
    bool needs_token = !request->on_data_plane && !(route && (route->flags & ROUTE_PUBLIC));
    if (needs_token && authenticate(request, err) < 0)
        return -err->code;

    if (!route && match.takes_verbs)
        return error_say(err, EINVAL, "%.200s does not end in a known ':verb'", head->path);
    if (!route && match.methods.size == 0)
        return error_say(err, ENOENT, "there is no route %.200s", head->path);
    if (!route) {
        http_reply_header(request->exchange, "Allow", "%s", buf_string(&match.methods));
        http_reply_error(request->exchange, 405, "%.200s takes only %s", head->path, buf_string(&match.methods));
        return 0;
    }
    if (take_captures(request, &match.captures, err) < 0 || (needs_token && clearance_check(request, err) < 0) ||
        ((route->flags & ROUTE_KEYED) && read_key(request, err) < 0))
        return -err->code;
    return request->on_data_plane || http_limit_body(request->exchange, route->body_max ?: BODY_MAX, BODY_TIMEOUT);
}

void native_serve(const struct native *native, struct http_exchange *exchange, struct ticket *ticket,
                  const struct error *refusal)
{
    struct request *request = request_new(native, exchange, read_body);
    request->on_data_plane = is_below(unmounted(http_request(exchange)->path), "/v1/sessions");
    request->ticket = ticket;
    TEXT_COPY(request->id, ticket->record.request_id);
    if (!request->on_data_plane)
        http_reply_header(exchange, "x-request-id", "%s", request->id);
    struct error err;
    /* That no node can take it comes after the checks, and so after the audit, if its caller is known and may call. */
    bool checked = !refusal || (!isempty(ticket->caller.key) && refusal->code != EMFILE);
    int r = checked ? admit(request, &err) : 1;
    if (r < 0 || (r > 0 && refusal)) {
        reply_error(request, r < 0 ? &err : refusal);
    } else if (r > 0 && request->on_data_plane) {
        request->on_progress = NULL;
        request->handled = true;
        dispatch(request);
    }
}

void native_refuse(struct http_exchange *exchange, const struct ticket *ticket, const struct error *error)
{
    struct request request = {.exchange = exchange};
    request.on_data_plane = is_below(unmounted(http_request(exchange)->path), "/v1/sessions");
    TEXT_COPY(request.id, ticket->record.request_id);
    request_refuse_now(&request, error);
}
