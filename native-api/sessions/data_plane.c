#include "native-api/sessions/data_plane.h"

#include <strings.h>

#include "common/encoding.h"

bool is_attach_token(const char *text)
{
    const char *digits = startswith(text, SESSION_TOKEN_PREFIX);
    return digits && hex_valid(digits, SESSION_TOKEN_DIGITS);
}

static char **list_protocols(const struct http_head *head, bool tokens)
{
    char **protocols = NULL;
    for (const struct http_header *header = head->headers; header < head->headers + head->header_count; header++) {
        cleanup_free char *list = strcasecmp(header->name, PROTOCOL_HEADER) == 0 ? xstrdup(header->value) : NULL;
        for (char *rest = list, *entry; (entry = strsep(&rest, ", \t"));)
            if (*entry && (strstr(entry, SESSION_TOKEN_PREFIX) != NULL) == tokens)
                strv_push(&protocols, xstrdup(entry));
    }
    return protocols;
}

char **offered_protocols(const struct http_head *head)
{
    return list_protocols(head, false);
}

/* A browser gives up unless one of its offers is chosen, even if that is only the token. */
char *choose_protocol(const struct http_head *head)
{
    cleanup_strv char **others = list_protocols(head, false), **tokens = list_protocols(head, true);
    return xstrdup(others ? others[0] : tokens ? tokens[0] : NULL);
}

/* Behind the proxy, an app may use these keys for tokens of its own. */
static bool has_token_in_url(const struct request *request, enum session_route route)
{
    static const char *const keys[] = {"token", "access_token", "data_plane_token"};
    for (char *const *pair = request->query; pair && *pair; pair += 2)
        for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
            if (streq(pair[0], keys[i]) && (route != SESSION_PROXY || is_attach_token(pair[1])))
                return true;
    return false;
}

static int read_token(const struct request *request, enum session_route route, char token[static SESSION_TOKEN_SIZE],
                      struct error *err)
{
    if (has_token_in_url(request, route))
        return error_say(err, EINVAL, "a token must not be in the URL, where logs would keep it");

    const char *authorization = request_header(request, "Authorization");
    cleanup_strv char **offered = list_protocols(http_request(request->exchange), true);
    if (!authorization && !offered)
        return 0;
    const char *text = authorization ? startswith(authorization, "Bearer ") : offered[0];
    if (!text || !is_attach_token(text))
        return error_say(err, EINVAL,
                         "this route takes only a session's attach token: " SESSION_TOKEN_PREFIX " and %d hex digits",
                         SESSION_TOKEN_DIGITS);
    text_copy(token, SESSION_TOKEN_SIZE, text);
    return 0;
}

static int admit(struct request *request, enum session_route route, pass_handler *serve, struct error *err)
{
    struct pass pass = {0};
    if (session_id_parse(request->parameter, &pass.kind, pass.session, err) < 0 ||
        read_token(request, route, pass.token, err) < 0)
        return -EINVAL;
    if (!(pass.kind->routes & route))
        return error_say(err, EINVAL, "this route does not serve a %s session", pass.kind->name);
    if (isempty(pass.token) && route != SESSION_ATTACH)
        return error_say(err, EACCES, "send the session's attach token as 'Authorization: Bearer'");
    return serve(request, &pass, err);
}

struct http_exchange *take_exchange(struct request *request)
{
    request_follow(request, NULL, NULL);
    return request_surrender(request);
}

void refuse_attachment(struct request *request, const struct sandbox_record *sandbox, const struct error *err)
{
    bool managing = !(request->route->flags & ROUTE_DATA_PLANE);
    struct error refusal = *err;
    if (err->code == EBUSY && sandbox) {
        refuse_not_running(request, sandbox, &refusal);
    } else if (err->code == EKEYREVOKED || err->code == EKEYEXPIRED) {
        refusal.code = managing ? EBUSY : EACCES;
        request_detail(request, "reason", "session_ended");
    } else if (err->code == EIO) { /* A wake that failed. */
        refusal.code = EAGAIN;
    }
    reply_error(request, &refusal);
}

static int serve_events(struct request *request, struct error *err)
{
    return admit(request, SESSION_EVENTS, sse_serve, err);
}

static int serve_attach(struct request *request, struct error *err)
{
    return admit(request, SESSION_ATTACH, socket_serve, err);
}

static int serve_proxy(struct request *request, struct error *err)
{
    return admit(request, SESSION_PROXY, proxy_serve, err);
}

const struct route data_plane_routes[] = {
    {"GET", "/v1/sessions/{session_id}/events", serve_events, ROUTE_DATA_PLANE, NULL, 0},
    {"GET", "/v1/sessions/{session_id}/attach", serve_attach, ROUTE_DATA_PLANE, NULL, 0},
    {"*", "/v1/sessions/{session_id}/proxy", serve_proxy, ROUTE_DATA_PLANE, NULL, 0},
    {"*", "/v1/sessions/{session_id}/proxy/{path}", serve_proxy, ROUTE_DATA_PLANE, NULL, 0},
    {0},
};
