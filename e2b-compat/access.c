/* Requests for a sandbox's envd. Their tokens and signatures are checked here, and no credential goes on. */
#include "common/clock.h"
#include "common/encoding.h"
#include "common/http/relay.h"
#include "e2b-compat/signature.h"
#include "e2b-compat/visit.h"
#include "envd/protocol.h"

#define SIGNED_QUERY_MAX KIB(8)

static const char *const credentials[] = {ACCESS_HEADER, "X-API-Key", TRAFFIC_HEADER, "Cookie", NULL};
/* All that an honest envd sends. A signed URL opens in a browser, which another header could send elsewhere, or make
 * ask for a password in this server's name. */
static const char *const reply_headers[] = {
    "Accept-Ranges",
    "Content-Disposition",
    "Content-Encoding",
    "Content-Range",
    "Content-Type",
    "Last-Modified",
    "Vary",
    NULL,
};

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
const struct sandbox_record *envd_find_signer(const struct visit *visit)
{
    const struct http_head *head = http_request(visit->exchange);
    struct signed_request request = signed_request_of(head, visit->query);
    const char *signature = query_get(visit->query, "signature");
    const struct sandbox_record *sandbox = NULL;
    /* Anyone may make us hash this once for every sandbox. */
    if (strlen(head->query ? head->query : "") > SIGNED_QUERY_MAX)
        return NULL;
    while (signature && (sandbox = engine_next(visit->e2b->engine, sandbox)))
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

const char *envd_check(const struct visit *visit, const struct sandbox_record *sandbox)
{
    const struct http_head *head = http_request(visit->exchange);
    char **query = visit->query;
    if (!sandbox)
        return check_signature(NULL, head, query);
    if (streq(head->path, "/health") && head->length == 0)
        return NULL;
    const char *token = http_header(head, ACCESS_HEADER);
    if (token)
        return secret_equal(token, sandbox->access_token) ? NULL : "invalid access token";
    if (streq(head->path, "/files") && (sandbox->token_required || query_get(query, "signature")))
        return check_signature(sandbox, head, query);
    return sandbox->token_required ? "the " ACCESS_HEADER " header is missing" : NULL;
}

void envd_note(const struct visit *visit, const struct sandbox_record *sandbox)
{
    static const char *const changes[] = {
        "/process.Process/Start",
        "/process.Process/SendSignal",
        "/files",
        "/files/compose",
        "/filesystem.Filesystem/MakeDir",
        "/filesystem.Filesystem/Move",
        "/filesystem.Filesystem/Remove",
    };
    const struct http_head *head = http_request(visit->exchange);
    for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
        if (streq(head->path, changes[i]))
            visit->ticket->route = changes[i];
    if (!visit->ticket->route || !streq(head->method, "POST"))
        return;
    const char *actor = query_get(visit->query, "signature") ? "signed URL" : "sandbox id";
    ticket_vouch(visit->ticket, sandbox->tenant, http_header(head, ACCESS_HEADER) ? "sandbox token" : actor);
    ticket_audit(visit->ticket, AUDIT_USE, head->path, "sandbox", sandbox->id);
}

static void on_failure(struct http_exchange *exchange, void *data)
{
    const struct visit *visit = data;
    if (is_shortage(visit->upstream->error))
        refuse_as_overloaded(visit);
    else
        refuse_as_not_found(visit);
}

void envd_relay(struct visit *visit, const struct sandbox_record *sandbox)
{
    const struct http_head *head = http_request(visit->exchange);
    if (startswith(head->path, ENVD_NATIVE_PREFIX)) {
        http_reply_error(visit->exchange, 404, "no route for %s %s", head->method, head->path);
        return;
    }
    cleanup_buf struct buf kept = {0};
    for (char **pair = visit->query; pair && *pair; pair += 2) {
        if (startswith(pair[0], "signature"))
            continue;
        buf_puts(&kept, kept.size > 0 ? "&" : "");
        url_encode(&kept, pair[0]);
        buf_puts(&kept, "=");
        url_encode(&kept, pair[1]);
    }
    visit->upstream = engine_dial(sandbox);
    visit->relayed = true;
    http_relay(visit->exchange, visit->upstream,
               &(struct http_relay_options){.query = buf_string(&kept),
                                            .withheld = credentials,
                                            .confined = visit->to.named != NAMED_BY_HOST,
                                            .returned = reply_headers,
                                            .on_failure = on_failure,
                                            .on_end = visit_free,
                                            .data = visit});
}
