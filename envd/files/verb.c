/* A call does nothing until its whole request has arrived, so a client that leaves never causes half a write. Requests
 * and replies are thus held in memory, which is the workload's too: calls take turns within a budget. */
#include "envd/files/verb.h"

#include "common/clock.h"
#include "common/file.h"
#include "envd/files/replay.h"

#define REQUEST_MAX MIB(24)
#define MEMORY_BUDGET MIB(128)
#define PARSING_COST 4 /* Bytes of memory for each of a request, at the peak. */

static const struct verb verbs[] = {
    {"stat", VERB_AS_USER, verb_stat, NULL},
    {"list", VERB_AS_USER | VERB_LONG_REPLY, verb_list, NULL},
    {"read", VERB_AS_USER | VERB_LONG_REPLY, verb_read, NULL},
    {"write", VERB_AS_USER | VERB_BINDS | VERB_REPLAYS, verb_write, NULL},
    {"write_batch", VERB_AS_USER | VERB_BINDS | VERB_REPLAYS, verb_write_batch, NULL},
    {"rename", VERB_AS_USER | VERB_BINDS | VERB_REPLAYS, verb_rename, NULL},
    {"mkdir", VERB_AS_USER | VERB_BINDS, verb_mkdir, NULL},
    {"remove", VERB_AS_USER | VERB_BINDS, verb_remove, NULL},
    {"changes_enable", 0, changes_arm, changes_enable},
    {"changes_disable", 0, NULL, changes_disable},
    {"modified", VERB_LONG_REPLY, NULL, changes_report},
};

static TAILQ_HEAD(, verb_call) calls = TAILQ_HEAD_INITIALIZER(calls); /* In order of arrival. */

int verb_path(const struct verb_call *call, const json_t *object, const char *key, char **ret, struct error *err)
{
    return user_resolve_path(&call->user, json_get_string(object, key), ret, err);
}

int verb_reply_line(struct verb_call *call, json_t *value, struct error *err)
{
    json_write(&call->reply, value);
    json_decref(value);
    buf_puts(&call->reply, "\n");
    if (call->reply.size > ENVD_FILES_REPLY_MAX)
        return error_say(err, E2BIG, "the reply would be larger than %d MiB", ENVD_FILES_REPLY_MAX >> 20);
    return 0;
}

static int run_blocking(struct verb_call *call, struct error *err)
{
    int r = user_find(json_get_string(call->request, "user"), &call->user, err);
    if (r < 0 || !call->verb->blocking)
        return r;
    if (!(call->verb->flags & VERB_AS_USER))
        return call->verb->blocking(call, err);
    r = user_assume(&call->user, err);
    if (r >= 0)
        r = call->verb->blocking(call, err);
    user_resign();
    return r;
}

static int run_keyed(struct verb_call *call, struct error *err)
{
    struct replay *replay;
    int r = replay_begin(json_get_string(call->request, "key"), json_get_string(call->request, "fingerprint"),
                         clock_monotonic(), &replay, err);
    if (r <= 0)
        return r;
    r = run_blocking(call, err);
    replay_end(replay, call->verb->flags & VERB_REPLAYS, r < 0 ? err : NULL, clock_monotonic());
    return r;
}

static int work(void *data, struct error *unused)
{
    struct verb_call *call = data;
    int r = json_parse_object(buf_data(&call->body), call->body.size, &call->request, &call->failure);
    buf_done(&call->body);
    if (r >= 0)
        r = call->verb->flags & VERB_BINDS ? run_keyed(call, &call->failure) : run_blocking(call, &call->failure);
    if (r >= 0)
        call->failure.code = 0;
    call->worked = true;
    return 0;
}

static void answer(struct verb_call *call)
{
    struct http_exchange *exchange = call->transfer.exchange;
    struct error *err = &call->failure;
    if (!http_reply_begun(exchange)) {
        if (err->code != 0 || (call->verb->finish && call->verb->finish(call, err) < 0)) {
            http_reply_json(
                exchange, ENVD_FILES_FAILED,
                json_pack("{s:s?, s:o}", "errno", strerrorname_np(err->code), "message", json_text(err->message)));
            return;
        }
        http_reply_begin(exchange, 200, (int64_t)call->reply.size);
    }
    while (call->reply.size > 0 && !http_reply_congested(exchange)) {
        size_t size = MIN(call->reply.size, TRANSFER_CHUNK);
        http_reply_write(exchange, buf_data(&call->reply), size);
        buf_consume(&call->reply, size);
    }
    if (call->reply.size == 0)
        http_reply_end(exchange);
}

/* A call that costs next to nothing waits for no other. */
static bool has_turn(const struct verb_call *call)
{
    int64_t cost = call->cost;
    for (const struct verb_call *ahead = TAILQ_FIRST(&calls); ahead != call; ahead = TAILQ_NEXT(ahead, link))
        cost += ahead->cost;
    return cost <= MEMORY_BUDGET || call->cost <= (int64_t)STREAM_WINDOW;
}

static void progress(void *data)
{
    struct verb_call *call = data;
    call->admitted = call->admitted || has_turn(call);
    if (call->worked)
        answer(call);
    else if (call->admitted && http_body_read(call->transfer.exchange, &call->body) > 0)
        transfer_offload(&call->transfer);
}

static void call_done(void *data)
{
    struct verb_call *call = data, *other;
    if (call->release)
        call->release(call->data);
    json_decref(call->request);
    buf_done(&call->body);
    buf_done(&call->reply);
    TAILQ_REMOVE(&calls, call, link);
    TAILQ_FOREACH(other, &calls, link)
        if (!other->admitted)
            http_wake(other->transfer.exchange);
}

const struct verb *verb_find(const char *path)
{
    for (const struct verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++)
        if (streq(startswith(path, ENVD_FILES_PREFIX), verb->name))
            return verb;
    return NULL;
}

void verb_serve(struct http_exchange *exchange, const struct verb *verb)
{
    static const struct transfer_type type = {sizeof(struct verb_call), progress, work, call_done, NULL};
    struct verb_call *call = http_limit_body(exchange, REQUEST_MAX, 0) ? transfer_begin(exchange, &type) : NULL;
    if (!call)
        return;
    int64_t length = http_request(exchange)->length;
    call->verb = verb;
    call->cost = PARSING_COST * (length < 0 ? REQUEST_MAX : length);
    if (verb->flags & VERB_LONG_REPLY)
        call->cost += ENVD_FILES_REPLY_MAX;
    TAILQ_INSERT_TAIL(&calls, call, link);
}
