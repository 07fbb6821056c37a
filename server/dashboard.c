#include "server/dashboard.h"

#include "common/embed.h"

/* cmake/dashboard.cmake lists them, as DASHBOARD_FILES(X) with X(symbol, name, type, path) for each. */
#include DASHBOARD_LIST

#define DASHBOARD_PATH "/dashboard"

#define EMBED(symbol, name, type, path) EMBED_FILE(symbol, path);
DASHBOARD_FILES(EMBED)

#define DESCRIBE(symbol, name, type, path) {name, type, symbol, symbol##_end},
static const struct file {
    const char *name, *type, *start, *end;
} files[] = {DASHBOARD_FILES(DESCRIBE)};

static const struct http_header headers[] = {
    /* With Trusted Types and no policy, no text can become markup or a script. */
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; worker-src 'none'; style-src 'self'; "
     "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "no-referrer"},
    /* Sandboxes' own names are of the same site, so their pages would else share a process with this one. */
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    /* Routing headers send any path to a guest, whose 304 or 206 would amend a copy that the browser had kept. */
    {"Cache-Control", "no-store"},
};

bool dashboard_owns(const char *path)
{
    const char *rest = startswith(path, DASHBOARD_PATH);
    return rest && strchr("/", *rest);
}

static const struct file *find(const char *name)
{
    for (const struct file *file = files; file < files + ARRAY_SIZE(files); file++)
        if (streq(file->name, isempty(name) ? "index.html" : name))
            return file;
    return NULL;
}

static void reply_file(struct http_exchange *exchange, const struct file *file)
{
    size_t size = (size_t)(file->end - file->start);
    for (size_t i = 0; i < ARRAY_SIZE(headers); i++)
        http_reply_header(exchange, headers[i].name, "%s", headers[i].value);
    http_reply_header(exchange, "Content-Type", "%s; charset=utf-8", file->type);
    http_reply_begin(exchange, 200, (int64_t)size);
    http_reply_write(exchange, file->start, size);
    http_reply_end(exchange);
    embed_page_out(file->start, size);
}

void dashboard_serve(struct http_exchange *exchange, struct ticket *ticket)
{
    ticket->api = "dashboard";
    ticket->route = DASHBOARD_PATH "/{file}";
    const struct http_head *head = http_request(exchange);
    const char *name = startswith(head->path, DASHBOARD_PATH "/");
    const struct file *file = find(name);
    if (!streq(head->method, "GET") && !streq(head->method, "HEAD")) {
        http_reply_header(exchange, "Allow", "GET, HEAD");
        http_reply_error(exchange, 405, "the dashboard takes only GET and HEAD");
    } else if (!name) {
        http_reply_header(exchange, "Location", DASHBOARD_PATH "/");
        http_reply_empty(exchange, 302);
    } else if (!file) {
        http_reply_error(exchange, 404, "the dashboard has no file '%.100s'", name);
    } else {
        reply_file(exchange, file);
    }
}
