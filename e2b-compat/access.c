/* Requests for a sandbox. They are judged here, on the host, by their head alone, and no credential goes on to envd. */
#include "common/clock.h"
#include "common/encoding.h"
#include "common/http/relay.h"
#include "e2b-compat/e2b.h"
#include "e2b-compat/signature.h"
#include "envd/protocol.h"

#define ID_HEADER "E2b-Sandbox-Id"
#define SIGNED_QUERY_MAX KIB(8)
#define WOKEN_LIFETIME_MIN SECONDS(300)

static const char *const credentials[] = {"X-Access-Token", "X-API-Key", "E2b-Traffic-Access-Token", "Cookie", NULL};

/* A signed URL comes with no header at all. */
bool e2b_is_for_sandbox(const struct http_head *head)
{
    return http_header(head, ID_HEADER) || streq(head->path, "/files");
}

/* The SDKs match this text. */
static void reply_not_found(struct http_exchange *exchange)
{
    const char *id = http_header(http_request(exchange), ID_HEADER);
    http_reply_json(exchange, 502,
                    json_pack("{s:o, s:s, s:i}", "sandboxId", json_text(id ? id : ""), "message",
                              "The sandbox was not found", "code", 502));
}

static void on_envd_failure(struct http_exchange *exchange, void *data)
{
    reply_not_found(exchange);
}

static struct signed_request signed_request_of(const struct http_head *head, char **query)
{
    return (struct signed_request){
        .path = query_get(query, "path"),
        .username = query_get(query, "username"),
        .write = !streq(head->method, "GET") && !streq(head->method, "HEAD"),
        .expiration = query_get(query, "signature_expiration"),
    };
}

/* With one URL for all sandboxes, only the signature tells which one is meant. */
static const struct sandbox_record *find_signer(const struct e2b *e2b, const struct http_head *head, char **query)
{
    struct signed_request request = signed_request_of(head, query);
    const char *signature = query_get(query, "signature");
    const struct sandbox_record *sandbox = NULL;
    /* Anyone may make us hash this once for every sandbox. */
    if (strlen(head->query ? head->query : "") > SIGNED_QUERY_MAX)
        return NULL;
    while (signature && (sandbox = engine_next(e2b->engine, sandbox)))
        if (signature_matches(signature, &request, sandbox->access_token))
            break;
    return sandbox;
}

/* Returns why not, or NULL. The texts and their order are upstream's. */
static const char *check_signature(const struct sandbox_record *sandbox, const struct http_head *head, char **query)
{
    struct signed_request request = signed_request_of(head, query);
    const char *signature = query_get(query, "signature");
    int64_t expiration = INT64_MAX;
    if (!signature)
        return "missing signature query parameter";
    if (!sandbox || !signature_matches(signature, &request, sandbox->access_token) ||
        (request.expiration && parse_int(request.expiration, INT64_MIN, INT64_MAX, &expiration) < 0))
        return "invalid signature";
    return expiration < clock_wall() / 1000 ? "signature is already expired" : NULL;
}

static const char *check_access(const struct sandbox_record *sandbox, const struct http_head *head, char **query)
{
    if (!sandbox)
        return check_signature(NULL, head, query);
    if (streq(head->path, "/health") && head->length == 0)
        return NULL;
    const char *token = http_header(head, "X-Access-Token");
    if (token)
        return secret_equal(token, sandbox->access_token) ? NULL : "invalid access token";
    if (streq(head->path, "/files") && (sandbox->token_required || query_get(query, "signature")))
        return check_signature(sandbox, head, query);
    return sandbox->token_required ? "the X-Access-Token header is missing" : NULL;
}

static void relay(struct http_exchange *exchange, const struct sandbox_record *sandbox, char **query)
{
    cleanup_buf struct buf kept = {0};
    for (char **pair = query; pair && *pair; pair += 2) {
        if (startswith(pair[0], "signature"))
            continue;
        buf_puts(&kept, kept.size > 0 ? "&" : "");
        url_encode(&kept, pair[0]);
        buf_puts(&kept, "=");
        url_encode(&kept, pair[1]);
    }
    http_relay(exchange, engine_dial(sandbox),
               &(struct http_relay_options){
                   .query = buf_string(&kept), .withheld = credentials, .on_failure = on_envd_failure});
}

/* A request that waits for its sandbox to wake. */
struct held {
    const struct e2b *e2b;
    struct http_exchange *exchange; /* NULL once the client has left. */
};

static void on_client_left(void *data)
{
    struct held *held = data;
    held->exchange = NULL;
}

static void on_woken(void *data, const struct outcome *outcome)
{
    cleanup_free struct held *held = data;
    if (!held->exchange)
        return;
    http_attach(held->exchange, NULL, NULL, NULL);
    if (!outcome->error)
        e2b_serve_sandbox(held->e2b, held->exchange);
    else if (outcome->error->code == ENOENT || outcome->error->code == EBUSY)
        reply_not_found(held->exchange);
    else
        http_reply_error(held->exchange, 503, "cannot resume the sandbox: %s", outcome->error->message);
    http_wake(held->exchange);
}

static void hold_and_wake(const struct e2b *e2b, struct http_exchange *exchange, const struct sandbox_record *sandbox)
{
    struct held *held = xzalloc(sizeof(*held));
    *held = (struct held){e2b, exchange};
    http_attach(exchange, NULL, on_client_left, held);
    engine_wake(sandbox, WAKE_ON_TRAFFIC, MAX(sandbox->lifecycle.lifetime, WOKEN_LIFETIME_MIN),
                (struct completion){on_woken, held});
}

/* Not for /health: the SDKs ask that whenever a stream breaks, so every pause would end at once. */
static bool wakes_for(const struct sandbox_record *sandbox, const struct http_head *head)
{
    return sandbox->lifecycle.auto_resume && state_is_resting(sandbox->state) && engine_has_memory(sandbox) &&
           !streq(head->path, "/health");
}

void e2b_serve_sandbox(const struct e2b *e2b, struct http_exchange *exchange)
{
    const struct http_head *head = http_request(exchange);
    const char *id = http_header(head, ID_HEADER), *port_text = http_header(head, "E2b-Sandbox-Port");
    cleanup_strv char **query = NULL;
    int64_t port = ENVD_PORT;
    if (port_text && parse_int(port_text, 1, UINT16_MAX, &port) < 0) {
        http_reply_error(exchange, 400, "E2b-Sandbox-Port must be a port number");
        return;
    }
    if (query_parse(head->query, &query) < 0) {
        http_reply_error(exchange, 400, "malformed query string");
        return;
    }

    const struct sandbox_record *sandbox = id ? engine_find(e2b->engine, NULL, id) : find_signer(e2b, head, query);
    const char *refusal;
    bool wakes = sandbox && wakes_for(sandbox, head);
    if (sandbox ? sandbox->state != STATE_RUNNING && !wakes : id != NULL)
        reply_not_found(exchange);
    else if (port != ENVD_PORT)
        http_reply_error(exchange, 501, "this release of alcove does not support reaching a sandbox's ports");
    else if ((refusal = check_access(sandbox, head, query)))
        http_reply_error(exchange, wakes ? 403 : 401, "%s", refusal);
    else if (wakes)
        hold_and_wake(e2b, exchange, sandbox);
    else
        relay(exchange, sandbox, query);
}
