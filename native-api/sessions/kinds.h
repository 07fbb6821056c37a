/* The kinds of session, and how sessions look on the wire. */
#pragma once

#include "engine/session/session.h"
#include "native-api/request.h"
#include "native-api/values.h"

enum session_route {
    SESSION_EVENTS = 1 << 0,
    SESSION_ATTACH = 1 << 1,
    SESSION_PROXY = 1 << 2
};

struct kind {
    const char *name, *prefix;
    unsigned routes; /* Those of the data plane that serve it. */
};

extern const struct kind process_kind, terminal_kind, watch_kind, port_kind, protocol_kind;

/* NULL if there is none. */
const struct kind *kind_named(const char *name);
const struct kind *kind_of(const struct session_record *session);

char *session_public_id(const struct session_record *session, char text[static PUBLIC_ID_SIZE]);
/* Fails with -EINVAL. */
int session_id_parse(const char *text, const struct kind **ret_kind, char ret[static ID_SIZE], struct error *err);

/* With a token, they say how to attach. */
json_t *render_session(const struct session_record *session, const char *token);
json_t *render_command(const struct session_record *session, const char *token);
