/* Who may reach a port at its public name. The front door reads the record for each request, so an exposure is in
 * force as soon as it is stored. */
#include "engine/ports.h"

#include "envd/protocol.h"
#include "native-api/orders.h"
#include "native-api/values.h"

static const struct field open_fields[] = {
    {.name = "protocol", .type = FIELD_STRING, .choices = "tcp"},
    {.name = "visibility", .type = FIELD_STRING, .choices = "private public"},
    {0},
};

static const struct field close_fields[] = {
    {.name = "protocol", .type = FIELD_STRING, .choices = "tcp"},
    {0},
};

/* The sandbox is NULL in the replay of a change to one that is gone. */
static json_t *render(const struct request *request, const struct sandbox_record *sandbox, int64_t port,
                      const json_t *exposure)
{
    bool open = json_is_true(json_object_get(exposure, "open")),
         public = json_is_true(json_object_get(exposure, "public"));
    int64_t changed_at = json_get_count(exposure, "updated_at", 0);
    json_t *url =
        json_sprintf("%s://%d-%s.%s", request->native->scheme, (int)port, request->sandbox, request->native->domain);
    json_t *token = sandbox && open && !public ? json_pack("{s:s, s:s}", "header", TRAFFIC_HEADER, "value",
                                                           port_token(sandbox, (char[DIGEST_SIZE]){0}))
                                               : NULL;
    return json_pack("{s:i, s:s, s:s, s:s, s:s, s:n, s:n, s:n, s:o, s:o, s:o, s:o, s:o?}", "port", (int)port,
                     "protocol", "tcp", "visibility", public ? "public" : "private", "desired_state",
                     open ? "open" : "closed", "apply_state", "applied", "last_error", "last_bridge_status",
                     "last_applied_bridge_generation", "last_observed_at", json_time(changed_at), "created_at",
                     json_time(json_get_count(exposure, "created_at", 0)), "updated_at", json_time(changed_at), "url",
                     url, "token", token);
}

static int handle_list(struct request *request, struct error *err)
{
    const struct sandbox_record *sandbox = request_sandbox(request);
    json_t *list = json_array(), *exposure;
    const char *key;
    json_object_foreach(sandbox->ingress.exposures, key, exposure) {
        int64_t port = strtoll(key, NULL, 10);
        size_t place = json_array_size(list);
        while (place > 0 && json_get_count(json_array_get(list, place - 1), "port", 0) > port)
            place--;
        json_array_insert_new(list, place, render(request, sandbox, port, exposure));
    }
    reply_json(request, 200, json_pack("{s:o}", "exposures", list));
    return 0;
}

static int read_port(const struct request *request, int64_t *ret, struct error *err)
{
    if (parse_int(request->parameter, 1, UINT16_MAX, ret) < 0 || *ret == ENVD_PORT)
        return error_say(err, EINVAL, "the port must be from 1 to %d, and not envd's, %d", UINT16_MAX, ENVD_PORT);
    return 0;
}

static int reply_exposure(struct request *request, const struct order_record *order, struct error *err)
{
    int64_t port;
    if (read_port(request, &port, err) < 0)
        return -EINVAL;
    const json_t *exposure = exposure_find(json_object_get(order->result, "exposures"), (int)port);
    reply_json(request, 200, json_pack("{s:o}", "exposure", render(request, request_sandbox(request), port, exposure)));
    return 0;
}

static int change(struct request *request, bool open, struct error *err)
{
    int64_t port;
    if (read_port(request, &port, err) < 0)
        return -EINVAL;
    const char *visibility = json_get_string(request->body, "visibility");
    json_t *arguments = json_pack("{s:{s:i, s:b, s:o*}}", "exposure", "port", (int)port, "open", open, "public",
                                  visibility ? json_boolean(streq(visibility, "public")) : NULL);
    order_await(request, "update", arguments, NULL, reply_exposure);
    return 0;
}

static int handle_open(struct request *request, struct error *err)
{
    return change(request, true, err);
}

static int handle_close(struct request *request, struct error *err)
{
    return change(request, false, err);
}

#define CHANGE (ROUTE_KEYED | ROUTE_REPLAYS | ROUTE_BODY_OPTIONAL)

const struct route port_routes[] = {
    {"GET", "/v1/sandboxes/{id}/ports", handle_list, 0, NULL, 0},
    {"POST", "/v1/sandboxes/{id}/ports/{port}/open", handle_open, CHANGE, open_fields, 0},
    {"POST", "/v1/sandboxes/{id}/ports/{port}/close", handle_close, CHANGE, close_fields, 0},
    {0},
};
