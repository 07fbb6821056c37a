#include <endian.h>
#include <search.h>

#include "egress/addresses.h"
#include "engine/internal.h"
#include "engine/ports.h"

#define DELETED_MAX 64

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b); /* A sandbox begins with its id. */
}

_Static_assert(offsetof(struct sandbox, record.id) == 0, "compare_ids() and sandbox_of() rely on this");

struct sandbox *sandbox_new(struct engine *engine, struct sandbox_record record)
{
    struct sandbox *sandbox = xzalloc(sizeof(*sandbox));
    sandbox->record = record;
    sandbox->engine = engine;
    sandbox->timer = timer_new(schedule_act, sandbox);
    TAILQ_INIT(&sandbox->operations);
    tsearch(sandbox, &engine->by_id, compare_ids);
    TAILQ_INSERT_TAIL(&engine->live, sandbox, link);
    engine->live_count++;
    return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
    struct engine *engine = sandbox->engine;
    sandbox_disconnect(sandbox);
    struct guest *guest = sandbox_lend_guest(sandbox);
    if (guest)
        engine->runtime->release(guest, false);
    tdelete(sandbox, &engine->by_id, compare_ids);
    if (sandbox->record.state == STATE_DELETED) {
        TAILQ_REMOVE(&engine->deleted, sandbox, link);
        engine->deleted_count--;
    } else {
        TAILQ_REMOVE(&engine->live, sandbox, link);
        engine->live_count--;
    }
    timer_free(sandbox->timer);
    journal_done(&sandbox->journal);
    record_done(&sandbox->record);
    free(sandbox);
}

void sandbox_retire(struct sandbox *sandbox)
{
    struct engine *engine = sandbox->engine;
    TAILQ_REMOVE(&engine->live, sandbox, link);
    engine->live_count--;
    TAILQ_INSERT_TAIL(&engine->deleted, sandbox, link);
    struct sandbox *oldest = TAILQ_FIRST(&engine->deleted);
    if (++engine->deleted_count > DELETED_MAX && TAILQ_EMPTY(&oldest->operations))
        sandbox_free(oldest);
}

static void on_guest_exit(void *data, int events)
{
    struct sandbox *sandbox = data;
    watch_set(sandbox->exit, 0);
    lifecycle_crash(sandbox);
}

void sandbox_keep_guest(struct sandbox *sandbox, struct guest *guest)
{
    sandbox->guest = guest;
    sandbox->exit = watch_new(sandbox->engine->runtime->exit_fd(guest), UV_READABLE, on_guest_exit, sandbox);
}

struct guest *sandbox_lend_guest(struct sandbox *sandbox)
{
    if (sandbox->exit)
        watch_release(TAKE(sandbox->exit));
    return TAKE(sandbox->guest);
}

void sandbox_connect(struct sandbox *sandbox, uint32_t epoch)
{
    if (!sandbox->channel) {
        sandbox->channel = channel_new(&sandbox->record.accessed_at);
        sandbox->events = events_new(channel_dial(sandbox->channel, ENVD_EVENTS), &sandbox->journal);
    }
    sandbox->epoch = epoch;
    channel_open(sandbox->channel, (struct guest_ref){sandbox->engine->runtime, sandbox->guest}, epoch);
}

void sandbox_disconnect(struct sandbox *sandbox)
{
    events_free(TAKE(sandbox->events));
    channel_free(TAKE(sandbox->channel));
}

const struct sandbox_record *engine_find(const struct engine *engine, const char *tenant, const char *id)
{
    struct sandbox **found = tfind(id, &engine->by_id, compare_ids);
    return found && (!tenant || streq((*found)->record.tenant, tenant)) ? &(*found)->record : NULL;
}

const struct sandbox_record *engine_next(const struct engine *engine, const struct sandbox_record *previous)
{
    const struct sandbox *next = previous ? TAILQ_NEXT(sandbox_of(previous), link) : TAILQ_FIRST(&engine->live);
    while (next && record_is_builder(&next->record))
        next = TAILQ_NEXT(next, link);
    return next ? &next->record : NULL;
}

const struct journal *engine_journal(const struct sandbox_record *sandbox)
{
    journal_catch_up(&sandbox_of(sandbox)->journal);
    return &sandbox_of(sandbox)->journal;
}

struct stream *engine_dial(const struct sandbox_record *sandbox)
{
    return channel_dial(sandbox_of(sandbox)->channel, ENVD_HTTP);
}

size_t engine_stream_count(const struct sandbox_record *sandbox, bool to_ports)
{
    return channel_count(sandbox_of(sandbox)->channel, to_ports ? ENVD_TUNNEL : ENVD_HTTP);
}

struct stream *engine_dial_port(const struct sandbox_record *sandbox, uint16_t port)
{
    struct envd_tunnel request = {htobe32(GUEST_ADDRESS), htobe16(port),
                                  htobe16(sandbox->ingress.hides_loopback ? 0 : ENVD_TUNNEL_LOOPBACK)};
    struct stream *stream = channel_dial(sandbox_of(sandbox)->channel, ENVD_TUNNEL);
    buf_append(&stream->out, &request, sizeof(request));
    stream_kick(stream);
    return stream;
}

int engine_port_answer(struct stream *stream)
{
    if (stream->in.size == 0)
        return !stream->eof ? 0 : is_shortage(stream->error) ? -EMFILE : -ECONNRESET;
    uint8_t answer = (uint8_t)*buf_data(&stream->in);
    buf_consume(&stream->in, 1);
    return answer == ENVD_CONNECTED ? 1 : answer == ENVD_EXHAUSTED ? -ENOBUFS : -ECONNREFUSED;
}

bool engine_envd_is_current(const struct sandbox_record *sandbox)
{
    return streq(sandbox->makeup.envd_digest, sandbox_of(sandbox)->engine->envd_digest);
}
