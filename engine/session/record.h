/* What is stored of a session: the right of whoever has its token to reach one process, directory or port of a
 * sandbox. Its kind, target and command are the API's, and are stored too: add to them, and change nothing. */
#pragma once

#include "common/json.h"
#include "engine/id.h"

/* The stored states. */
#define SESSION_PENDING "pending" /* Nobody has attached yet. */
#define SESSION_USED "used"
#define SESSION_CLOSED "closed" /* Its process has ended. */
#define SESSION_FAILED "failed" /* Its process cannot be started. */
#define SESSION_REVOKED "revoked"

struct session_record {
    char id[ID_SIZE], tenant[ID_SIZE], sandbox[ID_SIZE];
    int64_t number; /* Rises within a sandbox. */
    char kind[16], state[16];
    json_t *target;

    json_t *command;      /* What its first attachment starts. Emptied once that is known to have happened. */
    char slot[SLOT_SIZE]; /* Of the one guest that may have been told to start it; or empty. */
    int64_t code;         /* The errno of its failure. */
    char *failure;

    char token_digest[DIGEST_SIZE], key[DIGEST_SIZE], fingerprint[DIGEST_SIZE];
    int64_t attachments; /* So far. */
    int64_t rewinds;     /* Its sandbox's, when it was made. */
    int64_t created_at, changed_at, token_expires_at, expires_at;
};

static inline struct session_record session_record_copy(const struct session_record *record)
{
    struct session_record copy = *record;
    json_incref(copy.target);
    json_incref(copy.command);
    copy.failure = xstrdup(copy.failure);
    return copy;
}

static inline void session_record_done(struct session_record *record)
{
    json_decref(TAKE(record->target));
    json_decref(TAKE(record->command));
    free(TAKE(record->failure));
}
