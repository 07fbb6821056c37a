#include "native-api/sessions/kinds.h"

#include "common/clock.h"
#include "engine/session/attachment.h"

/* The names are stored. */
const struct kind process_kind = {"process", "proc_", SESSION_EVENTS | SESSION_ATTACH};
const struct kind terminal_kind = {"terminal", "term_", SESSION_ATTACH};
const struct kind watch_kind = {"file_watch", "watch_", SESSION_EVENTS | SESSION_ATTACH};
const struct kind port_kind = {"port", "port_", SESSION_PROXY};
const struct kind protocol_kind = {"protocol", "proto_", SESSION_PROXY};

static const struct kind *const kinds[] = {&process_kind, &terminal_kind, &watch_kind, &port_kind, &protocol_kind};

const struct kind *kind_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (streq(kinds[i]->name, name))
            return kinds[i];
    return NULL;
}

const struct kind *kind_of(const struct session_record *session)
{
    static const struct kind unknown = {"unknown", "session_", 0};
    const struct kind *kind = kind_named(session->kind);
    return kind ? kind : &unknown;
}

char *session_public_id(const struct session_record *session, char text[static PUBLIC_ID_SIZE])
{
    return public_id(kind_of(session)->prefix, session->id, text);
}

int session_id_parse(const char *text, const struct kind **ret_kind, char ret[static ID_SIZE], struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (startswith(text, kinds[i]->prefix)) {
            *ret_kind = kinds[i];
            return public_id_parse(kinds[i]->prefix, text, ret, err);
        }
    }
    return error_say(err, EINVAL, "'%.100s' is not the id of a session", text);
}

static const char *state_of(const struct session_record *session)
{
    if (streq(session->state, SESSION_REVOKED) || streq(session->state, SESSION_FAILED))
        return session->state;
    if (attachments_count(session->id, true) > 0)
        return "open";
    if (attachments_count(session->id, false) > 0)
        return "attaching";
    if (session->expires_at <= clock_wall())
        return "closed";
    if (streq(session->state, SESSION_USED))
        return kind_of(session)->routes & SESSION_PROXY ? "open" : "reconnecting";
    return session->state;
}

static json_t *render_attach(const struct session_record *session, const char *token)
{
    if (!token)
        return json_null();
    char id[PUBLIC_ID_SIZE];
    session_public_id(session, id);
    unsigned routes = kind_of(session)->routes;
    bool proxied = routes & SESSION_PROXY;
    return json_pack("{s:o, s:o?, s:s, s:o, s:o}", "url",
                     json_sprintf("/v1/sessions/%s/%s", id, proxied ? "proxy" : "attach"), "events_url",
                     routes & SESSION_EVENTS ? json_sprintf("/v1/sessions/%s/events", id) : NULL, "token", token,
                     "expires_at", json_time(session->token_expires_at), "token_transport",
                     proxied ? json_pack("[s, s]", "authorization_header", "sec_websocket_protocol")
                             : json_pack("[s, s, s]", "first_frame", "sec_websocket_protocol", "authorization_header"));
}

/* Takes `own`, and adds what both forms have. */
static json_t *render(json_t *own, const struct session_record *session, const char *token)
{
    json_object_update_new(own,
                           json_pack("{s:o, s:s, s:o, s:o, s:o, s:o}", "sandbox_id", json_id("sbx_", session->sandbox),
                                     "state", state_of(session), "attach", render_attach(session, token), "created_at",
                                     json_time(session->created_at), "updated_at", json_time(session->changed_at),
                                     "expires_at", json_time(session->expires_at)));
    return own;
}

json_t *render_session(const struct session_record *session, const char *token)
{
    char id[PUBLIC_ID_SIZE];
    const json_t *target = session->target;
    json_int_t reconnects = kind_of(session)->routes & SESSION_PROXY ? 0 : MAX(session->attachments - 1, 0);
    return render(json_pack("{s:s, s:s, s:I, s:s?, s:[o], s:O?, s:O?, s:O?}", "id", session_public_id(session, id),
                            "kind", session->kind, "reconnect_count", reconnects, "last_reconnect_reason",
                            reconnects > 0 ? "client_reattached" : NULL, "scopes",
                            json_sprintf("%s:connect", session->kind), "target_port", json_object_get(target, "port"),
                            "target_protocol", json_object_get(target, "protocol"), "target_path",
                            json_object_get(target, "path")),
                  session, token);
}

json_t *render_command(const struct session_record *session, const char *token)
{
    char id[PUBLIC_ID_SIZE];
    session_public_id(session, id);
    return render(json_pack("{s:s, s:s}", "session_id", id, "process_id", id), session, token);
}
