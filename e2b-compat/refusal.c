/* The errors of E2B's proxy: JSON, or a page for a person who has opened a sandbox's URL in a browser. */
#include <stdarg.h>

#include "e2b-compat/visit.h"
#include "envd/protocol.h"

static const char page[] = "<!doctype html>\n"
                           "<html lang=\"en\">\n"
                           "<meta name=\"viewport\" content=\"width=device-width\">\n"
                           "<title>%s</title>\n"
                           "<style>\n"
                           ":root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }\n"
                           "body { max-width: 40rem; margin: 20vh auto; padding: 0 1rem; overflow-wrap: anywhere }\n"
                           "h1 { font-size: 1.25rem }\n"
                           "</style>\n"
                           "<h1>%s</h1>\n"
                           "<p>Error %d, for port %d of the sandbox <code>%s</code>.\n";

static bool header_has(const struct http_head *head, const char *name, const char *text)
{
    const char *value = http_header(head, name);
    return value && strcasestr(value, text);
}

/* A page's scripts have the browser's User-Agent too, and expect JSON. Browsers send Sec-Fetch-Mode only to secure
 * origins. */
static bool is_navigation(const struct http_head *head)
{
    if (header_has(head, "Accept", "application/json") && !header_has(head, "Accept", "text/html"))
        return false;
    bool navigates = http_header(head, "Sec-Fetch-Mode") ? header_has(head, "Sec-Fetch-Mode", "navigate")
                                                         : !http_header(head, "X-Requested-With");
    return navigates && header_has(head, "User-Agent", "Mozilla");
}

static char *html_escape(const char *text)
{
    cleanup_buf struct buf out = {0};
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            buf_printf(&out, "&#%d;", *text);
        else
            buf_append(&out, text, 1);
    }
    return buf_take_string(&out);
}

static void reply_page(const struct visit *visit, int status, const char *message)
{
    cleanup_free char *title = html_escape(message), *id = html_escape(visit->to.id);
    cleanup_buf struct buf body = {0};
    buf_printf(&body, page, title, title, status, visit->to.port, id);
    http_reply_header(visit->exchange, "Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'");
    http_reply_buffer(visit->exchange, status, "text/html; charset=utf-8", &body);
}

void refuse(const struct visit *visit, int status, json_t *details, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    /* Of envd's port, only the 502 is the proxy's. The rest are envd's own errors, which name no sandbox. Clients
     * compare whole bodies, so the order of the members matters. */
    bool of_proxy = visit->to.port != ENVD_PORT || status == 502;
    cleanup_json json_t *body = of_proxy ? json_pack("{s:o, s:o, s:i}", "sandboxId", json_text(visit->to.id), "message",
                                                     json_text(message), "code", status)
                                         : json_pack("{s:i, s:o}", "code", status, "message", json_text(message));
    json_object_update_new(body, details);
    if (visit->to.named == NAMED_BY_HOST && is_navigation(http_request(visit->exchange)))
        reply_page(visit, status, message);
    else
        http_reply_json(visit->exchange, status, TAKE(body));
}

/* The SDKs match this text. */
void refuse_as_not_found(const struct visit *visit)
{
    refuse(visit, 502, NULL, "The sandbox was not found");
}

void refuse_as_overloaded(const struct visit *visit)
{
    refuse(visit, 503, NULL, "the server is overloaded: it has no descriptors or memory to spare");
}
