/* A request is judged here, on the host, by its head alone. None of its body is read before the guest can take it. */
#include "e2b-compat/visit.h"

#include "common/encoding.h"
#include "engine/activity.h"
#include "envd/protocol.h"

static void proceed(struct visit *visit);

static bool is_for_envd(const struct visit *visit)
{
    return visit->to.port == ENVD_PORT;
}

static enum use use_of(const struct visit *visit)
{
    bool starts = is_for_envd(visit) && streq(http_request(visit->exchange)->path, "/process.Process/Start");
    return starts ? USE_COMMAND : USE_ACCESS;
}

void visit_free(void *data)
{
    struct visit *visit = data;
    visit->exchange = NULL;
    if (visit->waking)
        return;
    if (!visit->relayed)
        stream_free(visit->upstream);
    strv_free(visit->query);
    free(visit);
}

const struct sandbox_record *visit_sandbox(const struct visit *visit)
{
    const struct sandbox_record *sandbox = engine_find(visit->e2b->engine, NULL, visit->to.id);
    return sandbox && sandbox->state == STATE_RUNNING ? sandbox : NULL;
}

static void on_woken(void *data, const struct outcome *outcome)
{
    struct visit *visit = data;
    visit->waking = false;
    visit->woken = true;
    if (!visit->exchange) {
        visit_free(visit);
        return;
    }
    if (!outcome->error)
        proceed(visit);
    else if (outcome->error->code == ENOENT || outcome->error->code == EBUSY)
        refuse_as_not_found(visit);
    else
        refuse(visit, 503, NULL, "cannot resume the sandbox: %s", outcome->error->message);
    http_wake(visit->exchange);
}

static void wake(struct visit *visit, const struct sandbox_record *sandbox)
{
    visit->waking = true;
    engine_use(sandbox, use_of(visit), (struct completion){on_woken, visit});
}

/* Not for envd's /health: the SDKs ask that whenever a stream breaks, so every pause would end at once. */
static bool wakes_for(const struct visit *visit, const struct sandbox_record *sandbox)
{
    return engine_wakes_for(sandbox, use_of(visit)) && state_is_resting(sandbox->state) && engine_has_memory(sandbox) &&
           !(is_for_envd(visit) && streq(http_request(visit->exchange)->path, "/health"));
}

static void proceed(struct visit *visit)
{
    const struct e2b *e2b = visit->e2b;
    bool to_envd = is_for_envd(visit), unnamed = visit->to.named == NAMED_BY_SIGNATURE;
    const struct sandbox_record *sandbox =
        unnamed ? envd_find_signer(visit) : engine_find(e2b->engine, NULL, visit->to.id);
    bool wakes = sandbox && wakes_for(visit, sandbox);
    if (sandbox ? sandbox->state != STATE_RUNNING && !wakes : !unnamed) {
        refuse_as_not_found(visit);
        return;
    }

    const char *refusal = to_envd || !sandbox ? envd_check(visit, sandbox) : port_check(visit, sandbox);
    if (refusal || !sandbox) {
        refuse(visit, to_envd && !wakes ? 401 : 403, NULL, "%s", refusal);
        return;
    }
    engine_note_use(sandbox, use_of(visit));
    if (to_envd)
        envd_note(visit, sandbox);
    if (wakes)
        wake(visit, sandbox);
    else if (engine_stream_count(sandbox, !to_envd) >= e2b->max_streams)
        refuse(visit, 429, json_pack("{s:I}", "connectionLimit", (json_int_t)e2b->max_streams),
               "The sandbox has too many concurrent incoming connections (limit: %zu)", e2b->max_streams);
    else if (to_envd)
        envd_relay(visit, sandbox);
    else
        port_relay(visit, sandbox);
}

void visit_unanswered(struct visit *visit)
{
    stream_free(TAKE(visit->upstream));
    const struct sandbox_record *sandbox = engine_find(visit->e2b->engine, NULL, visit->to.id);
    if (sandbox && engine_wakes_for(sandbox, use_of(visit)) && !visit->woken)
        wake(visit, sandbox); /* It may be pausing just now. If so, this takes its turn after that. */
    else if (visit_sandbox(visit) && !engine_envd_is_current(sandbox))
        refuse(visit, 502, json_pack("{s:i}", "port", visit->to.port),
               "The sandbox was started by a release of alcove that cannot reach ports. "
               "Pause it without its memory and resume it, or create a new one");
    else
        refuse_as_not_found(visit);
}

enum e2b_target e2b_target_of(const struct e2b *e2b, const struct e2b_client *client, const struct http_head *head)
{
    struct destination to;
    if (!destination_of(head, e2b->domain, !client->address, &to))
        return E2B_CONTROL_PLANE;
    return to.port == ENVD_PORT ? E2B_ENVD : E2B_PORT;
}

void e2b_serve_sandbox(const struct e2b *e2b, const struct e2b_client *client, struct http_exchange *exchange,
                       struct ticket *ticket)
{
    const struct http_head *head = http_request(exchange);
    struct visit *visit = xzalloc(sizeof(*visit));
    *visit = (struct visit){.e2b = e2b, .client = client, .exchange = exchange, .ticket = ticket};
    http_attach(exchange, NULL, visit_free, visit);
    destination_of(head, e2b->domain, !client->address, &visit->to);

    if (visit->to.port == 0)
        refuse(visit, 400, NULL, "%s must be a port number",
               visit->to.named == NAMED_BY_HOST ? "what the host name begins with" : PORT_HEADER);
    else if (is_for_envd(visit) && query_parse(head->query, &visit->query) < 0)
        refuse(visit, 400, NULL, "malformed query string");
    else
        proceed(visit);
}
