/* The relay gets one end of a pipe and not the tunnel itself, so that a revocation can still cut a connection that has
 * switched protocols. */
#include <strings.h>

#include "common/http/relay.h"
#include "common/pipe.h"
#include "native-api/sessions/proxy.h"

static void on_failure(struct http_exchange *exchange, void *data)
{
    http_reply_json(exchange, 502,
                    json_pack("{s:{s:s, s:s, s:b}}", "error", "code", "upstream_error", "message",
                              "the port accepted the connection, but gave no reply in HTTP", "retryable", true));
}

static void on_news(void *data)
{
    struct proxy *proxy = data;
    if (proxy->relay->broken || stream_join(proxy->relay, proxy->tunnel))
        proxy_drop(proxy);
}

/* Apps have keys of their own in this header, so only the value tells whether one is ours. */
static bool carries_api_key(const struct request *request)
{
    const struct http_head *head = http_request(request->exchange);
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++)
        if (strcasecmp(header->name, "X-API-Key") == 0 && engine_is_credential(request->engine, header->value))
            return true;
    return false;
}

static char **withheld_headers(const struct proxy *proxy)
{
    static const char *const always[] = {"Authorization", PROTOCOL_HEADER, "Forwarded", "X-Forwarded-For"};
    char **names = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(always); i++)
        strv_push(&names, xstrdup(always[i]));
    if (carries_api_key(proxy->request))
        strv_push(&names, xstrdup("X-API-Key"));
    if (proxy_speaks(proxy, "cdp")) /* Chrome refuses a WebSocket that has one. */
        strv_push(&names, xstrdup("Origin"));
    return names;
}

static char *protocols_for_guest(const struct http_head *head)
{
    cleanup_strv char **offered = offered_protocols(head);
    struct buf list = {0};
    for (char **protocol = offered; protocol && *protocol; protocol++)
        buf_printf(&list, "%s%s", list.size > 0 ? ", " : "", *protocol);
    return buf_take_string(&list);
}

void proxy_relay_http(struct proxy *proxy)
{
    const struct http_head *head = http_request(proxy->request->exchange);
    cleanup_free char *path = proxy_guest_path(proxy), *prefix = proxy_prefix(proxy);
    cleanup_free char *host = xasprintf("localhost:%d", proxy_port(proxy)), *protocols = protocols_for_guest(head);
    cleanup_free char *origin = xasprintf("http://%s", host);
    cleanup_strv char **withheld = withheld_headers(proxy);
    struct http_header added[7] = {
        {"Host", host},
        {"X-Forwarded-Host", proxy_public_host(proxy)},
        {"X-Forwarded-Proto", proxy->request->native->scheme},
        {"X-Forwarded-Prefix", prefix},
    };
    size_t count = 4;
    if (!http_asks_upgrade(head))
        added[count++] = (struct http_header){"Connection", "close"};
    if (!isempty(protocols))
        added[count++] = (struct http_header){PROTOCOL_HEADER, protocols};

    struct http_exchange *exchange = take_exchange(TAKE(proxy->request));
    /* If the token was the only one, the guest has nothing to choose from, and a browser still wants a choice. */
    cleanup_free char *token = isempty(protocols) && http_asks_upgrade(head) ? choose_protocol(head) : NULL;
    if (token)
        http_reply_header(exchange, PROTOCOL_HEADER, "%s", token);

    struct stream *upstream;
    pipe_new(&proxy->relay, &upstream);
    stream_set_owner(proxy->relay, on_news, proxy);
    stream_set_owner(proxy->tunnel, on_news, proxy);
    http_relay(exchange, upstream,
               &(struct http_relay_options){.path = path,
                                            .withheld = (const char *const *)withheld,
                                            .added = added,
                                            .upgrades = true,
                                            .mount = prefix,
                                            .origin = origin,
                                            .confined = true,
                                            .on_failure = on_failure});
    http_wake(exchange);
    on_news(proxy);
}
