/* The routes that make, show, prolong, pause, wake and end one sandbox. Each waits for its operation. */
#include <inttypes.h>

#include "e2b-compat/network.h"
#include "e2b-compat/render.h"
#include "e2b-compat/request.h"
#include "e2b-compat/volumes.h"
#include "engine/build/build.h"

#define V1_TIMEOUT 15
#define V2_TIMEOUT 300
#define FIRST_USE_PATIENCE SECONDS(45) /* The SDKs give up on a request after 60. */
#define REFRESH_MIN 15
#define REFRESH_MAX 3600
#define RETENTION_MIN 3600
#define RETENTION_MAX (100L * 366 * 24 * 3600)

/* 204 has no body, and the others say how to connect. */
static void on_outcome(void *data, const struct outcome *outcome)
{
    cleanup_free struct waiting *waiting = data;
    if (outcome->error) {
        struct error err = *outcome->error;
        if (err.code == ENOENT)
            (void)sandbox_not_found(outcome->sandbox->id, &err);
        e2b_reply_error(waiting->call, &err);
        return;
    }
    call_reply(waiting->call, outcome->woke ? 201 : waiting->status,
               waiting->status == 204 ? NULL : render_connection(waiting->e2b, outcome->sandbox));
}

static void on_created(void *data, const struct outcome *outcome)
{
    const struct waiting *waiting = data;
    if (!outcome->error && !outcome->replayed && call_abandoned(waiting->call))
        engine_abandon(waiting->e2b->engine, outcome->sandbox->id);
    on_outcome(data, outcome);
}

static bool client_has_left(const void *data)
{
    const struct waiting *waiting = data;
    return call_abandoned(waiting->call);
}

static struct completion answer_with(const struct request *request, int status)
{
    return (struct completion){on_outcome, waiting_new(request, status)};
}

static int read_retention(const json_t *body, int64_t *ret, struct error *err)
{
    int64_t seconds = 0;
    int r = json_read_int(body, "pausedRetentionSeconds", RETENTION_MIN, RETENTION_MAX, &seconds, err);
    *ret = SECONDS(seconds);
    return r;
}

static int read_lifecycle(const json_t *body, struct lifecycle *ret, struct error *err)
{
    json_t *auto_resume = NULL;
    ret->auto_pause_memory = true;
    if (json_read_bool(body, "autoPause", &ret->auto_pause, err) < 0 ||
        json_read_bool(body, "autoPauseMemory", &ret->auto_pause_memory, err) < 0 ||
        json_read_object(body, "autoResume", &auto_resume, err) < 0 ||
        json_read_bool(auto_resume, "enabled", &ret->auto_resume, err) < 0 ||
        read_retention(body, &ret->retention, err) < 0)
        return -EINVAL;
    if (!ret->auto_pause_memory && (!ret->auto_pause || ret->auto_resume))
        return error_say(err, EINVAL, "'autoPauseMemory: false' needs 'autoPause', and excludes 'autoResume'");
    return json_refuse_others(auto_resume, "autoResume.", "enabled", err);
}

static void on_template_built(void *data, const struct error *error)
{
    cleanup_free struct waiting *waiting = data;
    if (error || call_abandoned(waiting->call))
        e2b_reply_error(waiting->call, error ?: &(struct error){EAGAIN, "the client has left"});
    else
        e2b_handle((void *)waiting->e2b, waiting->call);
}

static bool waits_for_template(const struct request *request, const char *template)
{
    struct waiting *waiting = waiting_new(request, 201);
    if (build_await_builtin(request->e2b->engine, request->tenant, template, FIRST_USE_PATIENCE, on_template_built,
                            waiting))
        return true;
    free(waiting);
    return false;
}

static int create_sandbox(const struct request *request, int64_t timeout, struct error *err)
{
    const json_t *body = request->body;
    struct create_request create = {.tenant = request->tenant, .token_required = true, .is_abandoned = client_has_left};
    char fingerprint[DIGEST_SIZE];
    json_t *mcp = NULL; /* Asks nothing of the server: the SDK gives it to the template's `mcp-gateway` itself. */
    timeout = MIN(timeout, longest_timeout(request));
    if (json_read_string(body, "templateID", &create.template, err) < 0 ||
        json_read_int(body, "timeout", 1, longest_timeout(request), &timeout, err) < 0 ||
        json_read_int(body, "cpuCount", 1, INT32_MAX, &create.cpus, err) < 0 ||
        json_read_int(body, "memoryMB", 1, INT32_MAX, &create.memory_mib, err) < 0 ||
        json_read_string_map(body, "metadata", &create.metadata, err) < 0 ||
        json_read_variables(body, "envVars", &create.variables, err) < 0 ||
        json_read_bool(body, "secure", &create.token_required, err) < 0 ||
        json_read_object(body, "mcp", &mcp, err) < 0 || read_lifecycle(body, &create.lifecycle, err) < 0 ||
        volume_mounts_read(body, &create.volumes, err) < 0 ||
        read_idempotency_key(request, &create.idempotency, fingerprint, err) < 0)
        return -EINVAL;
    if (!create.template)
        return error_say(err, EINVAL, "'templateID' is required");
    if (waits_for_template(request, create.template))
        return 0;

    create.lifecycle.lifetime = SECONDS(timeout);
    struct completion completion = {on_created, waiting_new(request, 201)};
    int r = e2b_network_read_create(body, &create, err);
    if (r >= 0)
        r = engine_create(request->e2b->engine, &create, completion, err);
    json_decref(create.policy);
    if (r < 0)
        free(completion.data);
    return r;
}

int handle_create(const struct request *request, struct error *err)
{
    return create_sandbox(request, V1_TIMEOUT, err);
}

int handle_create_v2(const struct request *request, struct error *err)
{
    return create_sandbox(request, V2_TIMEOUT, err);
}

int handle_get(const struct request *request, struct error *err)
{
    json_t *detail = render_detail(request->e2b, request->sandbox);
    if (!caller_may(request->caller, SCOPE_SANDBOXES)) {
        json_object_del(detail, "envdAccessToken");
        json_object_del(detail, "trafficAccessToken");
        json_object_del(json_object_get(detail, "network"), "rules"); /* Their headers may hold credentials. */
    }
    call_reply(request->call, 200, detail);
    return 0;
}

int handle_kill(const struct request *request, struct error *err)
{
    engine_delete(request->sandbox, answer_with(request, 204));
    return 0;
}

static int read_timeout(const struct request *request, int64_t min, int64_t *ret, struct error *err)
{
    int r = json_read_int(request->body, "timeout", min, INT32_MAX, ret, err);
    return r != 0 ? r : error_say(err, EINVAL, "'timeout' is required");
}

static int connect_sandbox(const struct request *request, int64_t timeout, struct error *err)
{
    bool memory = true;
    if (json_read_bool(request->body, "memory", &memory, err) < 0)
        return -EINVAL;
    engine_wake(request->sandbox, memory ? WAKE_ANY : WAKE_FROM_DISK, SECONDS(timeout), answer_with(request, 200));
    return 0;
}

int handle_connect(const struct request *request, struct error *err)
{
    int64_t timeout = 0;
    int r = read_timeout(request, 0, &timeout, err);
    return r < 0 ? r : connect_sandbox(request, timeout, err);
}

int handle_connect_v2(const struct request *request, struct error *err)
{
    int64_t timeout = V2_TIMEOUT;
    int r = json_read_int(request->body, "timeout", 0, INT32_MAX, &timeout, err);
    return r < 0 ? r : connect_sandbox(request, timeout, err);
}

int handle_timeout(const struct request *request, struct error *err)
{
    int64_t timeout = 0;
    int r = read_timeout(request, INT32_MIN, &timeout, err);
    if (r >= 0)
        engine_set_lifetime(request->sandbox, SECONDS(MAX(timeout, 0)), false, answer_with(request, 204));
    return r;
}

int handle_refresh(const struct request *request, struct error *err)
{
    int64_t duration = 0;
    int r = json_read_int(request->body, "duration", 0, REFRESH_MAX, &duration, err);
    if (r >= 0)
        engine_set_lifetime(request->sandbox, SECONDS(MAX(duration, REFRESH_MIN)), true, answer_with(request, 204));
    return r;
}

int handle_pause(const struct request *request, struct error *err)
{
    struct pause_request pause = {.keep_memory = true};
    if (json_read_bool(request->body, "memory", &pause.keep_memory, err) < 0 ||
        json_read_bool(request->body, "requireHealthyGuest", &pause.strict, err) < 0)
        return -EINVAL;
    engine_pause(request->sandbox, pause, answer_with(request, 204));
    return 0;
}

/* Old clients send "autoPause: false" as their default, which must not undo what the create asked for. */
int handle_resume(const struct request *request, struct error *err)
{
    int64_t timeout = V1_TIMEOUT;
    bool auto_pause = false;
    if (json_read_int(request->body, "timeout", 0, INT32_MAX, &timeout, err) < 0 ||
        json_read_bool(request->body, "autoPause", &auto_pause, err) < 0)
        return -EINVAL;
    if (auto_pause && !request->sandbox->lifecycle.auto_pause)
        return error_say(err, EINVAL, "'autoPause' can be turned on only at create");
    if (request->sandbox->state == STATE_RUNNING)
        return error_say(err, EBUSY, "sandbox %s is already running", request->sandbox->id);
    return connect_sandbox(request, timeout, err);
}

int handle_retention(const struct request *request, struct error *err)
{
    int64_t retention;
    if (!json_object_get(request->body, "pausedRetentionSeconds"))
        return error_say(err, EINVAL, "'pausedRetentionSeconds' is required");
    int r = read_retention(request->body, &retention, err);
    if (r >= 0)
        engine_set_retention(request->sandbox, retention, answer_with(request, 204));
    return r;
}

int handle_network(const struct request *request, struct error *err)
{
    cleanup_json json_t *policy = NULL;
    struct completion completion = answer_with(request, 204);
    int r = e2b_network_read_update(request->body, request->sandbox, &policy, err);
    if (r >= 0)
        r = engine_set_policy(request->sandbox, policy, completion, err);
    if (r < 0)
        free(completion.data);
    return r;
}
