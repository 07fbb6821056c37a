#include "server/monitor.h"

#include "common/clock.h"
#include "engine/metrics/metric.h"
#include "engine/metrics/report.h"

static int64_t started_at;

__attribute__((constructor)) static void note_start(void)
{
    started_at = clock_wall();
}

static void serve_health(struct http_exchange *exchange, struct ticket *ticket, const char *version)
{
    http_reply_json(exchange, 200, json_pack("{s:s}", "status", "ok"));
}

static void serve_ready(struct http_exchange *exchange, struct ticket *ticket, const char *version)
{
    const struct hindrance *why = engine_hindrance(ticket->engine);
    if (why)
        http_reply_json(exchange, 503,
                        json_pack("{s:i, s:s, s:s}", "code", 503, "status", why->name, "message", why->message));
    else
        http_reply_json(exchange, 200, json_pack("{s:s}", "status", "ready"));
}

/* Whichever comes last frees it: the report, or the end of the exchange. */
struct scrape {
    struct http_exchange *exchange; /* NULL once the client has left. */
    const char *version, *runtime;
    bool reported;
};

static void on_release(void *data)
{
    struct scrape *scrape = data;
    scrape->exchange = NULL;
    if (scrape->reported)
        free(scrape);
}

static void on_report(void *data, struct buf *text)
{
    struct scrape *scrape = data;
    if (!scrape->exchange) {
        free(scrape);
        return;
    }
    cleanup_free char *labels = xasprintf("version=\"%s\",runtime=\"%s\"", scrape->version, scrape->runtime);
    metric_describe(text, "build_info", "gauge", "Always 1.");
    metric_write(text, "build_info", labels, 1);
    metric_describe(text, "start_time_seconds", "gauge", "When the server started, since the Unix epoch.");
    metric_write(text, "start_time_seconds", "", started_at / 1000);
    scrape->reported = true;
    http_reply_buffer(scrape->exchange, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}

/* It is not counted against the tenant's rate, so that a server under load stays in sight. */
static void serve_metrics(struct http_exchange *exchange, struct ticket *ticket, const char *version)
{
    const char *token = startswith(http_header(http_request(exchange), "Authorization"), "Bearer ");
    struct error err = {EACCES, "send a key with the scope 'metrics' or 'admin' as 'Authorization: Bearer KEY'"};
    if (!token || caller_identify(ticket->engine, token, NULL, &ticket->caller, &err) < 0) {
        http_reply_header(exchange, "WWW-Authenticate", "Bearer");
        http_reply_error(exchange, 401, "%s", err.message);
    } else if (caller_check(&ticket->caller, SCOPE_METRICS, &err) < 0) {
        http_reply_error(exchange, 403, "%s", err.message);
    } else {
        struct scrape *scrape = xzalloc(sizeof(*scrape));
        *scrape =
            (struct scrape){.exchange = exchange, .version = version, .runtime = engine_runtime_name(ticket->engine)};
        http_attach(exchange, NULL, on_release, scrape);
        metrics_report(ticket->engine, on_report, scrape);
    }
}

static const struct page {
    const char *path;
    void (*serve)(struct http_exchange *exchange, struct ticket *ticket, const char *version);
} pages[] = {
    {"/health", serve_health},
    {"/ready", serve_ready},
    {"/admin/metrics", serve_metrics},
};

static const struct page *page_at(const char *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
        if (streq(pages[i].path, path))
            return &pages[i];
    return NULL;
}

bool monitor_owns(const char *path, bool refusing)
{
    const struct page *page = page_at(path);
    return page && (!refusing || page->serve == serve_ready);
}

void monitor_serve(struct http_exchange *exchange, struct ticket *ticket, const char *version)
{
    const struct http_head *head = http_request(exchange);
    const struct page *page = page_at(head->path);
    ticket->api = "monitor";
    ticket->route = page->path;
    if (words_contain("GET HEAD", head->method)) {
        page->serve(exchange, ticket, version);
        return;
    }
    http_reply_header(exchange, "Allow", "GET, HEAD");
    http_reply_error(exchange, 405, "%s takes only GET and HEAD", page->path);
}
