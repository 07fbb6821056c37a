/* The server's end of the connection on which the gateway speaks (wire.h). The gateway parses what guests send, so
 * nothing that it says is trusted further than it must be. Loop thread only. */
#pragma once

#include "common/json.h"
#include "common/loop.h"

/* The gateway's request for the values of placeholders. It must be answered or dropped, once. */
struct session_ask {
    const char *sandbox, *host;
    uint16_t port;
    json_t *placeholders; /* An array of strings. */

    json_t *message; /* Those point into it. */
    struct session *session;
    int64_t number;
    TAILQ_ENTRY(session_ask) entry;
};

struct session_handlers {
    void (*on_log)(void *data, const char *sandbox, const char *message, const json_t *fields);
    void (*on_ask)(void *data, struct session_ask *ask);
    void *data;
};

struct session *session_new(const struct session_handlers *handlers, callback *on_lost, void *data);
/* Takes a connection to the gateway. */
void session_attach(struct session *session, int fd);
void session_free(struct session *session);

/* With `values`, or with an `error`: EACCES, EDQUOT or any other become 403, 429 and 503 for the guest. `data` is
 * the ask, so that this can be a callback. */
void session_answer(void *data, json_t *values, const struct error *error);
/* Leaves it for the next server. */
void session_drop(struct session_ask *ask);
