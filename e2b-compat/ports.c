/* Requests for a port that a sandbox's own programs serve. Each gets a tunnel of its own, and is relayed once envd has
 * said that the port accepted it. */
#include <strings.h>

#include "common/http/relay.h"
#include "common/tls.h"
#include "e2b-compat/visit.h"

#define PORT_PLACEHOLDER "${PORT}"
#define HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._"
#define SECURED "Sandbox is secured with traffic access token. "

const char *port_check(const struct visit *visit, const struct sandbox_record *sandbox)
{
    const char *token = http_header(http_request(visit->exchange), TRAFFIC_HEADER);
    const json_t *exposure = exposure_find(sandbox->ingress.exposures, visit->to.port);
    if (exposure && !json_is_true(json_object_get(exposure, "open")))
        return "The port has been closed";
    bool public =
        exposure ? json_is_true(json_object_get(exposure, "public")) : isempty(sandbox->ingress.traffic_token);
    if (public || secret_equal(token, port_token(sandbox, (char[DIGEST_SIZE]){0})))
        return NULL;
    return isempty(token) ? SECURED "Token header '" TRAFFIC_HEADER "' is missing"
                          : SECURED "Provided token in header '" TRAFFIC_HEADER "' is invalid";
}

/* Apps use these headers for credentials of their own, so only the value tells whether one is ours. The code
 * interpreter's client, for one, sends envd's token to a port that does not need it. */
static bool carries_our_credential(const struct visit *visit, const struct sandbox_record *sandbox, const char *name)
{
    const struct http_head *head = http_request(visit->exchange);
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++) {
        if (strcasecmp(header->name, name) != 0)
            continue;
        const char *space = strrchr(header->value, ' '), *value = space ? space + 1 : header->value; /* "Bearer" */
        if (secret_equal(value, sandbox->access_token) || engine_is_credential(visit->e2b->engine, value))
            return true;
    }
    return false;
}

/* Whether the operator's proxy has said who the client is. From anyone else, that is only a claim. */
static bool proxy_names_client(const struct visit *visit)
{
    return visit->client->is_proxy && http_header(http_request(visit->exchange), CLIENT_HEADER);
}

static char **withheld_headers(const struct visit *visit, const struct sandbox_record *sandbox)
{
    static const char *const if_ours[] = {ACCESS_HEADER, "X-API-Key", "Authorization"};
    char **names = NULL;
    strv_push(&names, xstrdup(TRAFFIC_HEADER));
    strv_push(&names, xstrdup("Forwarded"));
    if (!proxy_names_client(visit))
        strv_push(&names, xstrdup(CLIENT_HEADER));
    for (size_t i = 0; i < ARRAY_SIZE(if_ours); i++)
        if (carries_our_credential(visit, sandbox, if_ours[i]))
            strv_push(&names, xstrdup(if_ours[i]));
    return names;
}

static const char *public_host(const struct visit *visit)
{
    const char *host = http_header(http_request(visit->exchange), "Host");
    return host ? host : visit->e2b->domain;
}

static char *expand_mask(const char *mask, int port)
{
    cleanup_buf struct buf host = {0};
    for (const char *mark; (mark = strstr(mask, PORT_PLACEHOLDER)); mask = mark + strlen(PORT_PLACEHOLDER))
        buf_printf(&host, "%.*s%d", (int)(mark - mask), mask, port);
    buf_puts(&host, mask);
    return buf_take_string(&host);
}

int e2b_check_host_mask(const char *mask, struct error *err)
{
    cleanup_free char *host = expand_mask(mask, 1);
    const char *rest = host + strspn(host, HOST_CHARACTERS);
    if (rest == host || strlen(mask) >= HOST_MASK_SIZE ||
        (*rest && (*rest != ':' || parse_int(rest + 1, 1, UINT16_MAX, &(int64_t){0}) < 0)))
        return error_say(err, EINVAL, "'%.100s' is not a host such as localhost:" PORT_PLACEHOLDER, mask);
    return 0;
}

static char *host_for_guest(const struct visit *visit, const struct sandbox_record *sandbox)
{
    const char *mask = isempty(sandbox->ingress.host_mask) ? visit->e2b->host_mask : sandbox->ingress.host_mask;
    return isempty(mask) ? xstrdup(public_host(visit)) : expand_mask(mask, visit->to.port);
}

static bool speaks_tls(const struct sandbox_record *sandbox, int port)
{
    size_t i;
    json_t *listed;
    json_array_foreach(sandbox->ingress.https_ports, i, listed)
        if (json_integer_value(listed) == port)
            return true;
    return false;
}

/* Nothing is verified: the tunnel itself proves who answers. The name is for servers that choose by it. */
static struct stream *begin_tls(struct stream *tunnel, const char *host)
{
    static SSL_CTX *context;
    if (!context)
        context = tls_client_context();
    cleanup_free char *name = xstrndup(host, strcspn(host, ":["));
    return tls_connect(tunnel, context, isempty(name) ? NULL : name);
}

/* E2B gives these words for every failure to get a reply, and apps match them. `reason` tells which it was. */
static void refuse_as_closed(const struct visit *visit, const char *reason)
{
    refuse(visit, 502, json_pack("{s:i, s:s*}", "port", visit->to.port, "reason", reason),
           "The sandbox is running but port is not open");
}

static void on_failure(struct http_exchange *exchange, void *data)
{
    const struct visit *visit = data;
    const struct sandbox_record *sandbox = visit_sandbox(visit);
    if (!sandbox)
        refuse_as_not_found(visit);
    else if (is_shortage(visit->upstream->error))
        refuse_as_overloaded(visit);
    else if (speaks_tls(sandbox, visit->to.port))
        refuse_as_closed(visit, "the port is in httpsPorts and accepted the connection, but gave no reply in HTTPS");
    else
        refuse_as_closed(visit, "the port accepted the connection, but gave no reply in HTTP");
}

static void relay(struct visit *visit, const struct sandbox_record *sandbox)
{
    cleanup_free char *host = host_for_guest(visit, sandbox);
    cleanup_strv char **withheld = withheld_headers(visit, sandbox);
    struct http_header added[6] = {
        {"Host", host},
        {"X-Forwarded-Host", public_host(visit)},
        {"X-Forwarded-Proto", visit->e2b->scheme},
    };
    size_t count = 3;
    if (visit->client->address && !proxy_names_client(visit))
        added[count++] = (struct http_header){CLIENT_HEADER, visit->client->address};
    if (!http_asks_upgrade(http_request(visit->exchange)))
        added[count++] = (struct http_header){"Connection", "close"};

    if (visit->to.named == NAMED_BY_HEADERS)
        http_reply_header(visit->exchange, "Vary", ID_HEADER ", " PORT_HEADER);
    if (speaks_tls(sandbox, visit->to.port))
        visit->upstream = begin_tls(visit->upstream, host);
    visit->relayed = true;
    http_relay(visit->exchange, visit->upstream,
               &(struct http_relay_options){.withheld = (const char *const *)withheld,
                                            .added = added,
                                            .upgrades = true,
                                            .confined = visit->to.named != NAMED_BY_HOST,
                                            .on_failure = on_failure,
                                            .on_end = visit_free,
                                            .data = visit});
}

static void on_answer(void *data)
{
    struct visit *visit = data;
    int r = engine_port_answer(visit->upstream);
    if (r == 0)
        return;
    stream_set_owner(visit->upstream, NULL, NULL);
    const struct sandbox_record *sandbox = visit_sandbox(visit);
    if (r == -ECONNRESET || !sandbox)
        visit_unanswered(visit);
    else if (r == -ECONNREFUSED)
        refuse_as_closed(visit, NULL);
    else if (r == -ENOBUFS)
        refuse(visit, 503, NULL, "the sandbox has no descriptors or memory to spare");
    else if (r < 0)
        refuse_as_overloaded(visit);
    else
        relay(visit, sandbox);
    http_wake(visit->exchange);
}

void port_relay(struct visit *visit, const struct sandbox_record *sandbox)
{
    visit->upstream = engine_dial_port(sandbox, (uint16_t)visit->to.port);
    stream_set_owner(visit->upstream, on_answer, visit);
}
