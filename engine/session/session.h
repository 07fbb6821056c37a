/* Sessions live in the store alone, since a busy server makes millions in the day that each lasts. The calls here reach
 * it in the order made, and call back later. Loop thread only. */
#pragma once

#include "engine/engine.h"
#include "engine/session/record.h"

#define SESSION_TOKEN_PREFIX "dpt_"
#define SESSION_TOKEN_DIGITS 64
#define SESSION_TOKEN_SIZE (sizeof(SESSION_TOKEN_PREFIX) + SESSION_TOKEN_DIGITS)

struct session_outcome {
    const struct error *error; /* NULL for success. */
    const struct session_record *sessions;
    size_t count;
    const char *token; /* Of a create. It is kept nowhere. */
    bool replayed;
};

typedef void session_callback(void *data, const struct session_outcome *outcome);

struct session_request {
    const char *tenant, *sandbox, *kind;
    json_t *target, *command; /* The command may be NULL. */
    const char *key, *fingerprint;
    const struct error *refusal; /* Unless it is NULL, this is the outcome if the key is new. */
    bool attaching; /* Its creator attaches at once, so it may be bound to its guest in the same transaction. */
};

/* A known key gives its session again, with a new token in place of the old. The outcome may be EEXIST if the requests
 * differ, EKEYREVOKED if that session or its sandbox has ended, and EMFILE if the sandbox has too many. */
void session_create(struct engine *engine, const struct session_request *request, session_callback *done, void *data);
/* The outcome of the next two may be ENOENT. */
void session_find(const struct sandbox_record *sandbox, const char *kind, const char *id, session_callback *done,
                  void *data);
/* Voids its token and ends its attachments. */
void session_revoke(const struct sandbox_record *sandbox, const char *kind, const char *id, session_callback *done,
                    void *data);
/* Newest first, from below that number. A NULL kind means any. */
void session_list(const struct sandbox_record *sandbox, const char *kind, int64_t below, size_t limit,
                  session_callback *done, void *data);
