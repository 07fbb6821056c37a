/* What each verb does. It is judged by the state that the sandbox has when its turn comes. */
#include "engine/build/build.h"
#include "engine/order/internal.h"

#define CHECKPOINTS_MAX 100
#define IN(state) (1U << STATE_##state)
#define LIVE (IN(RUNNING) | IN(PAUSED))
#define LASTING (LIVE | IN(SUSPENDED) | IN(STOPPED) | IN(FAILED))

static json_t *argument(const struct order *order, const char *key)
{
    return json_object_get(order->record.arguments, key);
}

static void on_done(void *data, const struct outcome *outcome)
{
    order_end(data, outcome->error,
              outcome->snapshot && outcome->snapshot->kind == SNAPSHOT_CHECKPOINT
                  ? json_pack("{s:s}", "snapshot", outcome->snapshot->id)
                  : NULL);
}

static struct completion then_end(struct order *order)
{
    return (struct completion){on_done, order};
}

static void do_pause(struct order *order, const struct sandbox_record *sandbox)
{
    engine_pause(sandbox, (struct pause_request){.keep_memory = true, .stay = true}, then_end(order));
}

static void on_resumed_again(void *data, const struct outcome *outcome)
{
    struct order *order = data;
    struct error error = order->error;
    order->error.code = 0;
    order_end(order, &error, NULL);
}

/* One that fails leaves the sandbox as it was. */
static void on_suspended_from_running(void *data, const struct outcome *outcome)
{
    struct order *order = data;
    if (!outcome->error) {
        on_done(order, outcome);
        return;
    }
    order->error = *outcome->error;
    engine_wake(outcome->sandbox, WAKE_ON_TRAFFIC, 0, (struct completion){on_resumed_again, order});
}

static void on_paused_for_suspend(void *data, const struct outcome *outcome)
{
    if (outcome->error)
        on_done(data, outcome);
    else
        engine_suspend(outcome->sandbox, (struct completion){on_suspended_from_running, data});
}

static void do_suspend(struct order *order, const struct sandbox_record *sandbox)
{
    if (sandbox->state == STATE_PAUSED || order->engine->no_memory.code != 0)
        engine_suspend(sandbox, then_end(order));
    else
        engine_pause(sandbox, (struct pause_request){.keep_memory = true, .stay = true},
                     (struct completion){on_paused_for_suspend, order});
}

static void do_wake(struct order *order, const struct sandbox_record *sandbox)
{
    engine_wake(sandbox, WAKE_ANY, 0, then_end(order));
}

static void do_stop(struct order *order, const struct sandbox_record *sandbox)
{
    if (sandbox->state == STATE_RUNNING)
        engine_pause(sandbox, (struct pause_request){.abrupt = streq(order->record.verb, "kill")}, then_end(order));
    else
        engine_stop(sandbox, then_end(order));
}

static void do_delete(struct order *order, const struct sandbox_record *sandbox)
{
    engine_delete(sandbox, then_end(order));
}

static void on_updated(void *data, const struct outcome *outcome)
{
    const struct sandbox_record *sandbox = outcome->sandbox;
    order_end(data, outcome->error,
              json_pack("{s:O*, s:I, s:O*}", "idle", argument(data, "idle_delay") ? sandbox->lifecycle.idle : NULL,
                        "idle_deadline", (json_int_t)engine_next_deadline(sandbox), "exposures",
                        argument(data, "exposure") ? sandbox->ingress.exposures : NULL));
}

static void do_update(struct order *order, const struct sandbox_record *sandbox)
{
    engine_update(sandbox, order->record.arguments, (struct completion){on_updated, order});
}

static void do_switch_snapshots(struct order *order, const struct sandbox_record *sandbox)
{
    cleanup_json json_t *changes = json_pack("{s:b}", "snapshots", streq(order->record.verb, "enable_snapshots"));
    engine_update(sandbox, changes, then_end(order));
}

/* The snapshot has the order's id, so the next server can name it. */
static void do_checkpoint(struct order *order, const struct sandbox_record *sandbox)
{
    size_t count = 0;
    for (const struct snapshot_record *snapshot = NULL; (snapshot = engine_next_snapshot(order->engine, snapshot));)
        count += snapshot->kind == SNAPSHOT_CHECKPOINT && streq(snapshot->sandbox, sandbox->id);
    struct error err;
    error_format(&err, ENOTSUP, false, "a sandbox can keep %d checkpoints: delete one", CHECKPOINTS_MAX);
    if (count >= CHECKPOINTS_MAX)
        order_end(order, &err, NULL);
    else
        lifecycle_keep_checkpoint(sandbox_of(sandbox), order->record.id, json_string_value(argument(order, "label")),
                                  !json_is_false(argument(order, "memory")), then_end(order));
}

/* By its id, or else by a label that no other of the sandbox's has. */
static const char *find_snapshot(const struct order *order, const struct sandbox_record *sandbox, struct error *err)
{
    const char *id = json_string_value(argument(order, "snapshot"));
    const char *label = json_string_value(argument(order, "label"));
    if (engine_find_snapshot(order->engine, sandbox->tenant, id))
        return id;
    size_t count = 0;
    for (const struct snapshot_record *snapshot = NULL; (snapshot = engine_next_snapshot(order->engine, snapshot));) {
        if (!isempty(label) && streq(snapshot->label, label) && streq(snapshot->sandbox, sandbox->id)) {
            id = snapshot->id;
            count++;
        }
    }
    error_format(err, EINVAL, false, "%s: give the snapshot_name from a checkpoint's result",
                 count > 1 ? "several checkpoints have that label" : "the sandbox has no such snapshot");
    return count == 1 ? id : NULL;
}

static void do_rollback(struct order *order, const struct sandbox_record *sandbox)
{
    struct error err;
    const char *snapshot = find_snapshot(order, sandbox, &err);
    if (!snapshot)
        order_end(order, &err, NULL);
    else if (json_is_true(argument(order, "restart")))
        engine_rollback(sandbox, snapshot, 0, then_end(order));
    else
        engine_rewind(sandbox, snapshot, then_end(order));
}

static void on_forked(void *data, const struct error *error, const struct outcome *children, size_t count)
{
    json_t *list = json_array();
    const struct error *shared = count > 0 ? children->error : error; /* It fails if no child lives. */
    for (const struct outcome *child = children; child < children + count; child++) {
        json_array_append_new(list, json_pack("{s:s, s:o*}", "id", child->sandbox->id, "failure",
                                              child->error ? json_text(child->error->message) : NULL));
        shared = child->error ? shared : NULL;
    }
    order_end(data, shared, json_pack("{s:o}", "children", list));
}

/* Returns false if an earlier server made none of the children. Those that it left half made are being removed. */
static bool end_with_earlier_children(struct order *order)
{
    const json_t *ids = argument(order, "children");
    size_t count = json_array_size(ids), found = 0;
    cleanup_free struct outcome *children = xzalloc(count * sizeof(*children));
    cleanup_free struct sandbox_record *missing = xzalloc(count * sizeof(*missing));
    static const struct error stopped = {EIO, "the server stopped"};
    for (size_t i = 0; i < count; i++) {
        TEXT_COPY(missing[i].id, json_string_value(json_array_get(ids, i)));
        const struct sandbox_record *child = engine_find(order->engine, NULL, missing[i].id);
        bool lives = child && (child->state == STATE_RUNNING || state_is_resting(child->state));
        children[i] = (struct outcome){.sandbox = &missing[i], .error = lives ? NULL : &stopped};
        found += child != NULL;
    }
    if (found > 0)
        on_forked(order, NULL, children, count);
    return found > 0;
}

static void do_fork(struct order *order, const struct sandbox_record *sandbox)
{
    json_t *ids = argument(order, "children");
    lifecycle_fork(sandbox_of(sandbox), json_array_size(ids), ids, sandbox->lifecycle.lifetime,
                   (struct fork_completion){on_forked, order});
}

static const struct verb {
    const char *names;
    unsigned acts_from, done_in;
    void (*act)(struct order *order, const struct sandbox_record *sandbox);
} verbs[] = {
    {"pause", IN(RUNNING), IN(PAUSED), do_pause},
    {"suspend", LIVE, IN(SUSPENDED), do_suspend},
    {"wake", IN(PAUSED) | IN(SUSPENDED), IN(RUNNING), do_wake},
    {"resume", IN(PAUSED), IN(RUNNING), do_wake},
    {"restore", IN(SUSPENDED), IN(RUNNING), do_wake},
    {"start", IN(SUSPENDED) | IN(STOPPED) | IN(FAILED), IN(RUNNING), do_wake},
    {"stop kill", LIVE | IN(SUSPENDED), IN(STOPPED), do_stop},
    {"delete", LASTING, IN(DELETED), do_delete},
    {"update", LASTING, 0, do_update},
    {"enable_snapshots disable_snapshots", LASTING, 0, do_switch_snapshots},
    {"checkpoint", LIVE, 0, do_checkpoint},
    {"fork", LIVE, 0, do_fork},
    {"rollback", LASTING, 0, do_rollback},
    {0},
};

/* An earlier server may have done the work without storing the end, and the sandbox may have moved on since. */
static bool end_if_done(struct order *order, const struct sandbox_record *sandbox)
{
    const char *verb = order->record.verb, *part = order->record.last_part;
    if (isempty(part) || (streq(verb, "suspend") && !streq(part, "suspend")))
        return false;
    if (streq(verb, "fork"))
        return end_with_earlier_children(order);
    if (streq(verb, "update") && sandbox)
        on_updated(order, &(struct outcome){.sandbox = sandbox});
    else
        order_end(order, NULL, json_pack("{s:s*}", "snapshot", streq(verb, "checkpoint") ? order->record.id : NULL));
    return true;
}

/* The sandbox is NULL if it is long gone. */
static void act(struct order *order, const struct sandbox_record *sandbox)
{
    const struct verb *verb = verbs;
    while (verb->names && !words_contain(verb->names, order->record.verb))
        verb++;
    enum sandbox_state state = sandbox ? sandbox->state : STATE_DELETED;
    order_begin(order);
    if (end_if_done(order, sandbox))
        return;

    struct error err;
    error_format(&err, state == STATE_DELETED ? ENOENT : EBUSY, false, "cannot %s a sandbox that is %s",
                 order->record.verb, state_name(state));
    if (verb->done_in & (1U << state))
        order_end(order, NULL, json_pack("{s:b}", "unchanged", !order->resumed));
    else if (verb->acts_from & (1U << state))
        verb->act(order, sandbox);
    else
        order_end(order, &err, NULL);
}

static void on_turn(void *data, const struct outcome *outcome)
{
    act(data, outcome->sandbox);
}

static const struct operation_type *choose_nothing(struct operation *operation)
{
    return NULL;
}

/* A template that exists lacks only the release. */
static int why_missing(const struct engine *engine, const struct create_request *request)
{
    const char *text = request->template ?: "";
    cleanup_free char *name = xstrndup(text, strcspn(text, ":@"));
    return engine_find_template(engine, request->tenant, name) ? EMEDIUMTYPE : ENOMEDIUM;
}

static void create(struct order *order);

/* A server that stops first leaves the order open for the next. */
static void on_template_built(void *data, const struct error *error)
{
    if (!error)
        create(data);
    else if (error->code != ESHUTDOWN)
        order_end(data, error, NULL);
}

/* At the end of the longest run that the server allows, such a sandbox pauses. */
static void create(struct order *order)
{
    json_t *asked = argument(order, "asked");
    struct create_request request = {
        .tenant = order->record.tenant,
        .id = order->record.sandbox,
        .template = json_string_value(argument(order, "template")),
        .snapshot = json_string_value(argument(order, "snapshot")),
        .cpus = json_integer_value(json_object_get(asked, "cpus")),
        .memory_mib = json_integer_value(json_object_get(asked, "memory_mib")),
        .disk_mib = json_integer_value(json_object_get(asked, "disk_mib")),
        .lifecycle = {.auto_pause = true, .auto_pause_memory = true, .idle = argument(order, "idle")},
        .asked = asked,
        .metadata = argument(order, "metadata"),
        .variables = argument(order, "variables"),
        .policy = argument(order, "policy"),
        .ports_private = true,
        .token_required = true,
    };
    if (request.template &&
        build_await_builtin(order->engine, request.tenant, request.template, 0, on_template_built, order))
        return;
    struct error err;
    if (engine_create(order->engine, &request, then_end(order), &err) >= 0) {
        TAILQ_FIRST(&sandbox_of(engine_find(order->engine, NULL, request.id))->operations)->order = order;
        return;
    }
    if (err.code == ENOENT && request.template)
        error_format(&err, why_missing(order->engine, &request), false, "template '%s' not found",
                     json_get_string(asked, "template") ?: request.template);
    else if (err.code == ENOENT)
        err.code = why_missing(order->engine, &request);
    order_end(order, &err, NULL);
}

void order_carry_out(struct order *order)
{
    static const struct operation_type turn_type = {.choose = choose_nothing};
    /* By its event, the operations ahead of it know not to wait for room. */
    static const struct operation_type last_turn_type = {.event = EVENT_DELETE, .choose = choose_nothing};
    const struct sandbox_record *sandbox = engine_find(order->engine, NULL, order->record.sandbox);
    if (streq(order->record.verb, "create")) {
        order_begin(order);
        if (!end_if_done(order, sandbox))
            create(order);
    } else if (sandbox) {
        const struct operation_type *type = streq(order->record.verb, "delete") ? &last_turn_type : &turn_type;
        operation_submit(sandbox_of(sandbox), type, (struct completion){on_turn, order})->order = order;
    } else {
        act(order, NULL);
    }
}
