/* One client's use of a session: from its token, through the wait for the sandbox to run, to the end of its stream.
 * Loop thread only.
 *
 * A command never runs twice. Before any guest hears of it, the session is bound to that guest's slot. A restore, a
 * rollback and a cold boot each take a new slot, so whichever guest has that one has all of its own past, and its envd
 * can tell a repeated start from the first. No other guest is ever given the command. */
#pragma once

#include "engine/session/session.h"

struct attachment;

struct attachment_plan {
    bool exclusive; /* A session has one such attachment at a time. */
    bool to_port;   /* Else to envd. */
    size_t max_streams;
};

struct attachment_start {
    json_t *command; /* NULL if this guest must not start anything. */
    bool retry;      /* It may have been told before. */
};

/* None is called from within a call of the owner's. */
struct attachment_handlers {
    /* The token is good. This may still refuse. */
    int (*plan)(void *data, const struct session_record *session, struct attachment_plan *ret, struct error *err);
    /* The sandbox runs and has room for a stream. */
    void (*ready)(void *data, const struct sandbox_record *sandbox, struct attachment_start start);
    /* Before `ready` or after it, and last. ENOENT: no such session or sandbox. EACCES: a wrong or expired token.
     * EALREADY: another is exclusive. EBUSY: the sandbox stays at rest. ETIMEDOUT: it did not run in time. EMFILE: too
     * many streams. EKEYREVOKED, EKEYEXPIRED: the session has ended. ESHUTDOWN: the server is stopping. Or why its
     * command could not be started. */
    void (*end)(void *data, const struct error *err);
};

struct attachment *attachment_new(struct engine *engine, const struct attachment_handlers *handlers, void *data);
/* At any moment. */
void attachment_free(struct attachment *attachment);

/* One of these sets it going. The second is for a session's own creator, from the callback of the create. */
void attachment_open(struct attachment *attachment, const char *kind, const char *id, const char *token);
void attachment_adopt(struct attachment *attachment, const struct session_outcome *created);

/* All zeroes until `plan`. */
const struct session_record *attachment_session(const struct attachment *attachment);
/* NULL until `plan`, and once it is deleted. */
const struct sandbox_record *attachment_sandbox(const struct attachment *attachment);

/* The guest has accepted the stream. */
void attachment_joined(struct attachment *attachment);
/* The session's process has ended; or, with an error, it is gone or can never be started. */
void attachment_finished(struct attachment *attachment, const struct error *err);

/* How many a session has that have joined, or else that have yet to. */
size_t attachments_count(const char *session, bool joined);
/* Those of one session, or all if that is NULL. */
void attachments_end(const char *session, const struct error *why);
