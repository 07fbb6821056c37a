#include "common/clock.h"
#include "common/encoding.h"
#include "engine/internal.h"
#include "engine/session/attachment.h"
#include "engine/session/errand.h"

#define SESSION_LIFETIME SECONDS(24 * 3600)
#define TOKEN_LIFETIME SECONDS(300)

static int put(struct store *store, struct errand *errand, struct error *err)
{
    return store_put_session(store, &errand->session, errand->reason.code != 0 ? &errand->reason : NULL, err);
}

static void conclude_put(struct errand *errand)
{
    const struct sandbox_record *sandbox = engine_find(errand->engine, NULL, errand->session.sandbox);
    if (errand->result > 0 && (!sandbox || sandbox->state == STATE_DELETED))
        errand->result =
            error_say(&errand->error, EKEYREVOKED, "the session that this idempotency key made ended with its sandbox");
}

void session_create(struct engine *engine, const struct session_request *request, session_callback *done, void *data)
{
    int64_t now = clock_wall();
    struct errand errand = {engine, put, conclude_put, done, data, .token = SESSION_TOKEN_PREFIX};
    if (request->refusal)
        errand.reason = *request->refusal;
    hex_random(errand.token + strlen(SESSION_TOKEN_PREFIX), SESSION_TOKEN_DIGITS + 1);

    struct session_record *session = &errand.session;
    *session = (struct session_record){
        .state = SESSION_PENDING,
        .target = json_incref(request->target),
        .command = request->command ? json_incref(request->command) : json_object(),
        .created_at = now,
        .changed_at = now,
        .token_expires_at = now + TOKEN_LIFETIME,
        .expires_at = now + SESSION_LIFETIME,
    };
    id_new(session->id);
    TEXT_COPY(session->tenant, request->tenant);
    TEXT_COPY(session->sandbox, request->sandbox);
    TEXT_COPY(session->kind, request->kind);
    TEXT_COPY(session->key, request->key);
    TEXT_COPY(session->fingerprint, request->fingerprint);
    const struct sandbox_record *sandbox = engine_find(engine, NULL, request->sandbox);
    session->rewinds = sandbox ? sandbox->rewinds : 0;
    if (request->attaching && sandbox && sandbox->state == STATE_RUNNING &&
        TAILQ_EMPTY(&sandbox_of(sandbox)->operations))
        TEXT_COPY(session->slot, sandbox->slot);
    digest_of(errand.token, strlen(errand.token), session->token_digest);
    errand_run(errand);
}

static void run_within(const struct sandbox_record *sandbox, const char *kind, const char *id, struct errand *errand)
{
    errand->engine = sandbox_of(sandbox)->engine;
    TEXT_COPY(errand->session.id, id);
    TEXT_COPY(errand->session.kind, kind);
    TEXT_COPY(errand->session.tenant, sandbox->tenant);
    TEXT_COPY(errand->session.sandbox, sandbox->id);
    errand_run(*errand);
}

void session_find(const struct sandbox_record *sandbox, const char *kind, const char *id, session_callback *done,
                  void *data)
{
    run_within(sandbox, kind, id, &(struct errand){.work = errand_find, .done = done, .data = data});
}

static int revoke_session(struct store *store, struct errand *errand, struct error *err)
{
    return store_revoke_session(store, &errand->session, err);
}

static void conclude_revoke(struct errand *errand)
{
    if (errand->result >= 0)
        attachments_end(errand->session.id, &(struct error){EKEYREVOKED, "the session was revoked"});
}

void session_revoke(const struct sandbox_record *sandbox, const char *kind, const char *id, session_callback *done,
                    void *data)
{
    run_within(sandbox, kind, id,
               &(struct errand){.work = revoke_session, .conclude = conclude_revoke, .done = done, .data = data});
}

static int list(struct store *store, struct errand *errand, struct error *err)
{
    const struct session_record *wanted = &errand->session;
    return store_list_sessions(store, wanted->tenant, wanted->sandbox, isempty(wanted->kind) ? NULL : wanted->kind,
                               wanted->number, (int64_t)errand->count, &errand->list, &errand->count, err);
}

void session_list(const struct sandbox_record *sandbox, const char *kind, int64_t below, size_t limit,
                  session_callback *done, void *data)
{
    struct errand errand = {.work = list, .done = done, .data = data, .session.number = below, .count = limit};
    run_within(sandbox, kind ? kind : "", "", &errand);
}
