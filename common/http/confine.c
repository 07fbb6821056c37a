#include "common/http/confine.h"

#include <strings.h>

void http_confine(struct http_exchange *exchange)
{
    http_reply_header(exchange, "Content-Security-Policy", "sandbox allow-downloads");
    http_reply_header(exchange, "X-Content-Type-Options", "nosniff");
    http_reply_header(exchange, "Cache-Control", "no-store");
}

bool http_header_escapes(const char *name)
{
    static const char *const names[] = {
        "Alt-Svc",
        "Cache-Control",
        "Clear-Site-Data",
        "NEL",
        "Report-To",
        "Service-Worker-Allowed",
        "Strict-Transport-Security",
        "X-Accel-Expires", /* With it, nginx keeps a copy whatever Cache-Control says. */
        "X-Content-Type-Options",
    };
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (strcasecmp(names[i], name) == 0)
            return true;
    return false;
}
