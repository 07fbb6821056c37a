/* What decides where a request goes: the sandbox that it names, E2B's router, and the native API's patterns and shapes.
 * No handler runs. A name counts before any header, only a key or a public route gets past E2B's router, what a pattern
 * captures lies within the path, and a body that has been checked needs no further change. */
#include "common/encoding.h"
#include "e2b-compat/destination.h"
#include "engine/internal.h"
#include "fuzz.h"
#include "native-api/pattern.h"
#include "native-api/request.h"

#define KEY "key"
#define DOMAIN "alcove.test:4780"

static bool find_destination(const struct http_head *head)
{
    struct destination any, by_host;
    bool found = destination_of(head, DOMAIN, false, &any);
    check(!found || (any.port >= 0 && any.port <= UINT16_MAX && strlen(any.id) < sizeof(any.id)));
    if (destination_of(head, DOMAIN, true, &by_host))
        check(found && any.named == NAMED_BY_HOST && streq(any.id, by_host.id) && any.port == by_host.port);
    return found;
}

static bool admit(struct http_exchange *exchange)
{
    static struct key_record key = {.id = "id", .tenant = "tenant", .scopes = SCOPE_BIT(SCOPE_ADMIN)};
    static struct engine engine = {.keyring.initial = KEY};
    if (isempty(key.digest)) {
        digest_of(KEY, strlen(KEY), key.digest);
        keyring_replace(&engine.keyring, (struct roster){.keys = &key, .key_count = 1});
    }
    const struct http_head *head = http_request(exchange);
    bool admitted =
        e2b_admit(&(struct e2b){.engine = &engine, .domain = DOMAIN}, exchange, &(struct ticket){.engine = &engine});
    check(!admitted || streq(http_header(head, "X-API-Key"), KEY) || startswith(head->path, "/.well-known/"));
    return admitted;
}

static void check_segment(struct span span, const char *path)
{
    check(!span.text || (span.size > 0 && span.text >= path && span.text + span.size <= path + strlen(path) &&
                         !memchr(span.text, '/', span.size)));
}

static bool has_shape(const struct route *route, const struct buf *text)
{
    cleanup_json json_t *body = json_loadb(buf_data(text), text->size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    cleanup_free char *field = NULL;
    if (!body || shape_check(body, route->fields, route->flags & ROUTE_STRICT, &field, NULL) < 0)
        return false;
    cleanup_json json_t *again = json_deep_copy(body);
    check(shape_check(again, route->fields, true, &field, NULL) >= 0 && json_equal(body, again));
    return true;
}

static bool match_native(const struct http_head *head, const struct buf *body)
{
    bool found = false;
    for (const struct route *const *table = route_tables; *table; table++) {
        for (const struct route *route = *table; route->method; route++) {
            struct captures captures;
            if (!pattern_matches(route->pattern, head->path, false, &captures))
                continue;
            check_segment(captures.sandbox, head->path);
            check_segment(captures.parent, head->path);
            check_segment(captures.parameter, head->path);
            check(pattern_matches(route->pattern, head->path, true, &captures));
            found |= !route->fields || has_shape(route, body);
        }
    }
    return found;
}

static void route(struct http_exchange *exchange, void *data)
{
    bool *routed = data;
    const struct http_head *head = http_request(exchange);
    cleanup_strv char **query = NULL;
    query_parse(head->query, &query);
    *routed |= find_destination(head) || (!native_owns(head->path) && admit(exchange));
    http_reply_empty(exchange, 204);
}

/* The body is whatever follows the head, so that it can change without its length. */
static bool run(struct input input)
{
    bool routed = false;
    cleanup_buf struct buf replies = {0}, rest = {0};
    fuzz_converse(route, &routed, input, false, &replies);

    struct http_reader reader = {0};
    http_reader_expect_request(&reader);
    buf_append(&rest, input.data, input.size);
    if (http_read_head(&reader, &rest, NULL) > 0)
        routed |= match_native(&reader.head, &rest);
    http_reader_done(&reader);
    return routed;
}

static const struct input seeds[] = {
    SEED("GET / HTTP/1.1\r\nHost: 8080-abc-x.alcove.test:1\r\nE2b-Sandbox-Id: d\r\n\r\n"),
    SEED("GET /files?path=%2Fa+b HTTP/1.1\r\nE2b-Sandbox-Id: d\r\nE2b-Sandbox-Port: 80\r\n\r\n"),
    SEED("GET /templates/a/builds/b/status HTTP/1.1\r\nX-API-Key: " KEY "\r\n\r\n"),
    SEED("GET /.well-known/openid-configuration HTTP/1.1\r\n\r\n"),
    SEED("GET /v1/sandboxes/sbx_1 HTTP/1.1\r\n\r\n"),
    SEED("POST /v1/sandboxes HTTP/1.1\r\n\r\n{\"template\":\"base\",\"resources\":{\"vcpu\":1},\"env\":{\"A\":\"b\"}}"),
};

FUZZ_TARGET(routing)
