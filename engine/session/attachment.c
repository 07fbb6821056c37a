#include "engine/session/attachment.h"

#include "common/clock.h"
#include "engine/activity.h"
#include "engine/ports.h"
#include "engine/session/errand.h"

#define WAKE_TIMEOUT SECONDS(45)

struct attachment {
    struct engine *engine;
    const struct attachment_handlers *handlers;
    void *data;

    struct session_record session;
    struct attachment_plan plan;
    char token_digest[DIGEST_SIZE];
    struct task adoption;
    struct timer *timer; /* The wait for the sandbox, and then the session's life. */
    bool first;          /* It bound the session to its guest just now, so nobody has sent the command yet. */
    bool ready, joined, ended;
    bool busy, freed; /* A callback of the engine's is still to come, and must then free it. */
    TAILQ_ENTRY(attachment) link;
};

/* Those that have not ended. */
static TAILQ_HEAD(, attachment) attachments = TAILQ_HEAD_INITIALIZER(attachments);

static void retire(struct attachment *attachment)
{
    if (!attachment->ended)
        TAILQ_REMOVE(&attachments, attachment, link);
    attachment->ended = true;
    task_cancel(&attachment->adoption);
    timer_free(TAKE(attachment->timer));
}

static void end(struct attachment *attachment, const struct error *why)
{
    retire(attachment);
    attachment->handlers->end(attachment->data, why);
}

void attachment_free(struct attachment *attachment)
{
    if (!attachment)
        return;
    retire(attachment);
    attachment->freed = true;
    if (attachment->busy)
        return;
    session_record_done(&attachment->session);
    free(attachment);
}

/* Begins each of those callbacks. Returns false if it must do no more. */
static bool carry_on(struct attachment *attachment, const struct error *failure)
{
    attachment->busy = false;
    if (attachment->freed)
        attachment_free(attachment);
    else if (!attachment->ended && failure)
        end(attachment, failure);
    else
        return !attachment->ended;
    return false;
}

const struct session_record *attachment_session(const struct attachment *attachment)
{
    return &attachment->session;
}

const struct sandbox_record *attachment_sandbox(const struct attachment *attachment)
{
    const struct session_record *session = &attachment->session;
    const struct sandbox_record *sandbox = engine_find(attachment->engine, session->tenant, session->sandbox);
    return sandbox && sandbox->state != STATE_DELETED ? sandbox : NULL;
}

static bool has_command(const struct attachment *attachment)
{
    return json_object_size(attachment->session.command) > 0;
}

static bool check_room(struct attachment *attachment, const struct sandbox_record *sandbox)
{
    const struct attachment_plan *plan = &attachment->plan;
    if (engine_stream_count(sandbox, plan->to_port) < plan->max_streams)
        return true;
    struct error err;
    error_format(&err, EMFILE, false, "the sandbox has its limit of %zu open streams", plan->max_streams);
    end(attachment, &err);
    return false;
}

static void hand_over(struct attachment *attachment, const struct sandbox_record *sandbox)
{
    struct session_record *session = &attachment->session;
    cleanup_json json_t *command = TAKE(session->command);
    bool starts = json_object_size(command) > 0 && streq(session->slot, sandbox->slot);
    attachment->ready = true;
    timer_start(attachment->timer, session->expires_at - clock_wall());
    attachment->handlers->ready(attachment->data, sandbox,
                                (struct attachment_start){starts ? command : NULL, !attachment->first});
}

static void await_sandbox(struct attachment *attachment);

static int claim(struct store *store, struct errand *errand, struct error *err)
{
    int r = store_claim_session(store, errand->session.id, errand->session.slot, err);
    return r < 0 ? r : !r; /* Which the outcome calls a replay. */
}

static void on_claimed(void *data, const struct session_outcome *outcome)
{
    struct attachment *attachment = data;
    if (!carry_on(attachment, outcome->error))
        return;
    TEXT_COPY(attachment->session.slot, outcome->sessions->slot);
    const struct sandbox_record *sandbox = attachment_sandbox(attachment);
    bool running = sandbox && sandbox->state == STATE_RUNNING;
    attachment->first = running && !outcome->replayed;
    if (!running)
        await_sandbox(attachment);
    else if (check_room(attachment, sandbox))
        hand_over(attachment, sandbox);
}

static struct errand errand_about(const struct attachment *attachment)
{
    struct errand errand = {.engine = attachment->engine};
    TEXT_COPY(errand.session.id, attachment->session.id);
    return errand;
}

static void on_running(void *data, const struct outcome *outcome)
{
    struct attachment *attachment = data;
    if (!carry_on(attachment, outcome->error) || !check_room(attachment, outcome->sandbox))
        return;
    if (!has_command(attachment) || !isempty(attachment->session.slot)) {
        hand_over(attachment, outcome->sandbox);
        return;
    }
    struct errand errand = errand_about(attachment);
    errand.work = claim;
    errand.done = on_claimed;
    errand.data = attachment;
    TEXT_COPY(errand.session.slot, outcome->sandbox->slot);
    attachment->busy = true;
    errand_run(errand);
}

static void await_sandbox(struct attachment *attachment)
{
    const struct sandbox_record *sandbox = attachment_sandbox(attachment);
    if (!sandbox) {
        end(attachment, &(struct error){ENOENT, "the session ended with its sandbox"});
        return;
    }
    attachment->busy = true;
    engine_use(sandbox, has_command(attachment) ? USE_COMMAND : USE_ACCESS,
               (struct completion){on_running, attachment});
}

static int make_plan(struct attachment *attachment, struct error *err)
{
    const struct session_record *session = &attachment->session;
    int r = attachment->handlers->plan(attachment->data, session, &attachment->plan, err);
    if (r < 0)
        return r;
    if (streq(session->state, SESSION_FAILED))
        return error_say(err, (int)session->code, "%s", session->failure ? session->failure : "the command failed");
    for (const struct attachment *other = TAILQ_FIRST(&attachments); other && attachment->plan.exclusive;
         other = TAILQ_NEXT(other, link))
        if (other != attachment && other->plan.exclusive && streq(other->session.id, session->id))
            return error_say(err, EALREADY, "another client is attached to this session");
    return 0;
}

static void begin(void *data)
{
    struct attachment *attachment = data;
    struct error err;
    if (make_plan(attachment, &err) < 0) {
        end(attachment, &err);
        return;
    }
    timer_start(attachment->timer, WAKE_TIMEOUT);
    await_sandbox(attachment);
}

void attachment_adopt(struct attachment *attachment, const struct session_outcome *created)
{
    attachment->session = session_record_copy(created->sessions);
    attachment->first = created->token && !created->replayed;
    task_queue(&attachment->adoption);
}

static void on_found(void *data, const struct session_outcome *outcome)
{
    struct attachment *attachment = data;
    const struct session_record *session = outcome->sessions;
    if (!carry_on(attachment, outcome->error))
        return;
    if (!secret_equal(attachment->token_digest, session->token_digest))
        end(attachment, &(struct error){EACCES, "this is not the session's token, or it was replaced or revoked"});
    else if (session->token_expires_at <= clock_wall())
        end(attachment, &(struct error){EACCES, "the token has expired: repeat the create, with its key, for another"});
    else
        attachment_adopt(attachment, outcome);
}

void attachment_open(struct attachment *attachment, const char *kind, const char *id, const char *token)
{
    struct errand errand = {attachment->engine, errand_find, .done = on_found, .data = attachment};
    TEXT_COPY(errand.session.id, id);
    TEXT_COPY(errand.session.kind, kind);
    digest_of(token, strlen(token), attachment->token_digest);
    attachment->busy = true;
    errand_run(errand);
}

static void on_timeout(void *data)
{
    struct attachment *attachment = data;
    if (attachment->ready)
        end(attachment, &(struct error){EKEYEXPIRED, "the session has expired"});
    else
        end(attachment, &(struct error){ETIMEDOUT, "the sandbox is not running yet"});
}

struct attachment *attachment_new(struct engine *engine, const struct attachment_handlers *handlers, void *data)
{
    struct attachment *attachment = xzalloc(sizeof(*attachment));
    *attachment = (struct attachment){engine, handlers, data, .adoption = {.run = begin, .data = attachment},
                                      .timer = timer_new(on_timeout, attachment)};
    TAILQ_INSERT_TAIL(&attachments, attachment, link);
    return attachment;
}

static int count_attachment(struct store *store, struct errand *errand, struct error *err)
{
    return store_count_attachment(store, errand->session.id, err);
}

void attachment_joined(struct attachment *attachment)
{
    attachment->joined = true;
    /* Each request for a port is an attachment, and they are not worth a write each. */
    if (attachment->plan.to_port && attachment->session.attachments > 0)
        return;
    struct errand errand = errand_about(attachment);
    errand.work = count_attachment;
    errand_run(errand);
}

static int close_session(struct store *store, struct errand *errand, struct error *err)
{
    return store_close_session(store, errand->session.id, &errand->reason, err);
}

void attachment_finished(struct attachment *attachment, const struct error *err)
{
    struct errand errand = errand_about(attachment);
    errand.work = close_session;
    if (err)
        errand.reason = *err;
    errand_run(errand);
}

size_t attachments_count(const char *session, bool joined)
{
    size_t count = 0;
    const struct attachment *attachment;
    TAILQ_FOREACH(attachment, &attachments, link)
        count += attachment->joined == joined && streq(attachment->session.id, session);
    return count;
}

void attachments_end(const char *session, const struct error *why)
{
    for (struct attachment *attachment = TAILQ_FIRST(&attachments), *next; attachment; attachment = next) {
        next = TAILQ_NEXT(attachment, link);
        if (!session || streq(attachment->session.id, session))
            end(attachment, why);
    }
}
