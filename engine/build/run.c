#include "common/clock.h"
#include "engine/build/internal.h"

#define READY_TIMEOUT SECONDS(600)
#define READY_INTERVAL_MIN 50
#define READY_INTERVAL_MAX SECONDS(2)
#define UNCHECKED_START_TIME SECONDS(20)

void build_mix_key(struct build *build, json_t *ingredient)
{
    cleanup_json json_t *both = json_pack("[s, o]", build->key, ingredient);
    cleanup_free char *text = json_dumps(both, JSON_COMPACT | JSON_SORT_KEYS);
    digest_of(text, strlen(text), build->key);
}

void build_set(struct build *build, json_t *members)
{
    json_t *settings = json_copy(build->settings);
    json_object_update_new(settings, members);
    json_decref(build->settings);
    build->settings = settings;
}

/* The values of variables may be secrets. */
static char *describe(const json_t *step)
{
    if (!isempty(json_get_string(step, "name")))
        return xstrdup(json_get_string(step, "name"));
    const char *type = json_get_string(step, "type");
    const json_t *arguments = json_object_get(step, "args");
    cleanup_buf struct buf text = {0};
    buf_puts(&text, type);
    for (size_t i = 0; i < json_array_size(arguments); i += words_contain("ENV ARG", type) ? 2 : 1)
        if (json_string_length(json_array_get(arguments, i)) > 0)
            buf_printf(&text, " %s", json_string_value(json_array_get(arguments, i)));
    return buf_take_string(&text);
}

static int run_steps(struct build *build, struct error *err)
{
    const json_t *steps = json_object_get(build->recipe, "steps"), *step;
    size_t i;
    json_array_foreach(steps, i, step) {
        cleanup_free char *name = xasprintf("%zu", i + 1), *description = describe(step);
        build_enter_step(build, name);
        build_mix_key(build, json_pack("[O, O, O?]", json_object_get(step, "type"), json_object_get(step, "args"),
                                       json_object_get(step, "files")));
        build->forced |= json_is_true(json_object_get(step, "force"));
        bool cached = machine_recall(build);
        build_log(build, LEVEL_INFO, "%s[%s/%zu] %s", cached ? "CACHED " : "", name, json_array_size(steps),
                  description);
        int r = cached ? 0 : machine_boot(build, false, err);
        if (!cached && r >= 0)
            r = step_run(build, step, err);
        if (!cached && r >= 0)
            r = machine_save(build, false, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int check_ready(struct build *build, const json_t *ready, struct command *start, int64_t deadline,
                       struct error *err)
{
    struct command_spec spec = {
        .argv = (const char *[]){"/bin/bash", "-l", "-c", json_get_string(ready, "command"), NULL},
        .user = json_get_string(ready, "user"),
        .workdir = json_get_string(ready, "workdir"),
        .quiet = true,
    };
    CLEANUP(command_leave) struct command *check = NULL;
    int r = command_begin(build, &spec, &check, err);
    /* A check may wait by itself, and must not outlast a start command that has failed. */
    while (r == 0 && clock_left(deadline) > 0 && (!start || command_wait(start, 0, NULL) >= 0))
        r = command_wait(check, READY_INTERVAL_MAX / 10, err);
    return r == -ECHILD ? 0 : r;
}

/* A start command that has exited with 0 has left its service in the background. */
static int watch_start(struct build *build, struct command *start, int64_t duration, struct error *err)
{
    int64_t until = clock_monotonic() + duration;
    int r = start ? command_wait(start, duration, err) : 1;
    if (r < 0)
        return error_wrap(err, r, "the start command failed");
    while (clock_left(until) > 0 && (r = build_check(build, err)) >= 0)
        clock_sleep(MIN(clock_left(until), READY_INTERVAL_MIN));
    return MIN(r, 0);
}

static int wait_until_ready(struct build *build, struct error *err)
{
    const json_t *ready = json_object_get(build->settings, "ready");
    CLEANUP(command_leave) struct command *start = NULL;
    int r =
        json_object_get(build->settings, "start") ? command_begin(build, &(struct command_spec){0}, &start, err) : 0;
    if (r < 0)
        return error_wrap(err, r, "the start command failed");
    if (!ready)
        return start ? watch_start(build, start, UNCHECKED_START_TIME, err) : 0;

    build_log(build, LEVEL_INFO, "Waiting for: %s", json_get_string(ready, "command"));
    int64_t deadline = clock_monotonic() + READY_TIMEOUT;
    for (int64_t interval = READY_INTERVAL_MIN; clock_left(deadline) > 0;
         interval = MIN(interval * 5 / 4, READY_INTERVAL_MAX)) {
        int checked = check_ready(build, ready, start, deadline, err);
        r = checked < 0 ? error_wrap(err, checked, "the ready command failed")
                        : watch_start(build, start, checked ? 0 : interval, err);
        if (r < 0 || checked > 0)
            return r;
    }
    return error_say(err, ETIMEDOUT, "the ready command has not succeeded within 10 minutes");
}

static json_t *command_of(const struct build *build, const char *name)
{
    json_t *command = json_object_get(build->recipe, name);
    return json_string_length(command) == 0
               ? NULL
               : json_pack("{s:O, s:s, s:s}", "command", command, "user", settings_user(build->settings), "workdir",
                           settings_workdir(build->settings));
}

/* It boots afresh, so that it runs the same whichever steps came from the cache. A VM is saved with its memory in any
 * case, since restoring that is faster than booting. */
static int finalize(struct build *build, struct error *err)
{
    const struct engine *engine = build->engine;
    build_enter_step(build, "finalize");
    machine_end(build);
    build_set(build,
              json_pack("{s:o*, s:o*}", "start", command_of(build, "start"), "ready", command_of(build, "ready")));
    const struct resources *size = &build->makeup.resources;
    build_mix_key(build, json_pack("[s, O, I, I, I, b, s]", build->record.template_id, build->settings,
                                   (json_int_t)size->cpus, (json_int_t)size->memory_mib, (json_int_t)size->processes,
                                   engine->options.builds.keep_variables, engine->envd_digest));
    const json_t *start = json_object_get(build->settings, "start");
    bool with_memory = start || engine->runtime->own_kernel;
    bool cached = machine_recall(build);
    build_log(build, LEVEL_INFO, "%s[finalize] %s%s", cached ? "CACHED " : "",
              cached || !start ? "Saving the template" : "Starting: ",
              cached || !start ? "" : json_get_string(start, "command"));
    if (cached)
        return 0;

    int r = machine_boot(build, true, err);
    if (r >= 0)
        r = step_label(build, err);
    if (r >= 0)
        r = wait_until_ready(build, err);
    if (r >= 0 && with_memory && engine->no_memory.code != 0)
        build_log(build, LEVEL_WARN,
                  "Memory cannot be saved here, so each sandbox will run the start command by itself");
    return r < 0 ? r : machine_save(build, with_memory, err);
}

/* Any node may be asked for it as soon as it has a tag. */
static int publish(struct build *build, struct error *err)
{
    if (!build->engine->cluster || build->layer->archived)
        return 0;
    build_log(build, LEVEL_INFO, "Uploading the template");
    return snapshot_store(build->engine, build->layer, NULL, &(struct archive_usage){0}, err);
}

static void on_time_limit(void *data)
{
    ((struct build *)data)->abandoned = true;
}

static void limit_time(struct build *build, void *data)
{
    build->time_limit = timer_new(on_time_limit, build);
    timer_start(build->time_limit, SECONDS(build->engine->options.builds.timeout_seconds));
    errand_finish(build, NULL);
}

void build_run(void *data)
{
    struct build *build = data;
    struct error *err = &build->error;
    build->makeup = engine_base(build->engine);
    build->makeup.resources = build->record.size;
    build->settings = json_pack("{s:o*}", "systemd", build->engine->runtime->own_kernel ? json_true() : NULL);
    build->forced = json_is_true(json_object_get(build->recipe, "force"));

    build_enter_step(build, "base");
    if (json_object_get(build->recipe, "about"))
        build_log(build, LEVEL_INFO, "%s", json_get_string(build->recipe, "about"));
    int r = errand_await(build, limit_time, NULL, err);
    if (r >= 0)
        r = build_check(build, err);
    if (r >= 0)
        r = origin_prepare(build, err);
    if (r >= 0)
        r = run_steps(build, err);
    if (r >= 0)
        r = finalize(build, err);
    if (r >= 0)
        r = publish(build, err);
    err->code = r < 0 ? -r : 0;
    machine_end(build);
}
