#include "envd/routes.h"

#include "envd/files/service.h"
#include "envd/files/transfer.h"
#include "envd/files/verb.h"
#include "envd/identity.h"
#include "envd/metrics.h"
#include "envd/process/native.h"
#include "envd/process/service.h"

static void serve_health(struct http_exchange *exchange)
{
    http_reply_empty(exchange, 204);
}

static void serve_variables(struct http_exchange *exchange)
{
    http_reply_json(exchange, 200, json_incref(identity_variables()));
}

static void serve_metrics(struct http_exchange *exchange)
{
    http_reply_json(exchange, 200, metrics_sample());
}

static const struct route {
    const char *method, *path;
    void (*serve)(struct http_exchange *exchange);
    bool local;
} routes[] = {
    {"GET", "/health", serve_health, true},    {"GET", "/envs", serve_variables, true},
    {"GET", "/metrics", serve_metrics, false}, {"GET", "/files", download_serve, false},
    {"POST", "/files", upload_serve, false},   {"POST", "/files/compose", compose_serve, false},
};

static const struct {
    const char *prefix;
    const struct rpc_method *methods;
} services[] = {
    {"/process.Process/", process_methods},
    {"/native/process/", native_process_methods},
    {"/filesystem.Filesystem/", filesystem_methods},
};

static const struct rpc_method *find_method(const char *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(services); i++) {
        const char *name = startswith(path, services[i].prefix);
        for (const struct rpc_method *method = services[i].methods; name && method->name; method++)
            if (streq(method->name, name))
                return method;
    }
    return NULL;
}

static void route(struct http_exchange *exchange, bool local)
{
    const struct http_head *head = http_request(exchange);
    const struct rpc_method *rpc = local ? NULL : find_method(head->path);
    if (rpc && streq(head->method, "POST")) {
        rpc_serve(exchange, rpc);
        return;
    }
    const struct verb *verb = local ? NULL : verb_find(head->path);
    if (verb && streq(head->method, "POST")) {
        verb_serve(exchange, verb);
        return;
    }

    const char *method = streq(head->method, "HEAD") ? "GET" : head->method;
    bool path_known = rpc || verb;
    for (const struct route *route = routes; route < routes + ARRAY_SIZE(routes); route++) {
        if (!streq(route->path, head->path) || (local && !route->local))
            continue;
        if (streq(route->method, method)) {
            route->serve(exchange);
            return;
        }
        path_known = true;
    }
    http_reply_error(exchange, path_known ? 405 : 404, "no route for %s %s", head->method, head->path);
}

static void handle_host(struct http_exchange *exchange, void *data)
{
    route(exchange, false);
}

static void handle_local(struct http_exchange *exchange, void *data)
{
    route(exchange, true);
}

const struct http_service host_service = {.handle = handle_host};
const struct http_service local_service = {
    .handle = handle_local,
    .head_timeout = SECONDS(10),
    .idle_timeout = SECONDS(60),
};
