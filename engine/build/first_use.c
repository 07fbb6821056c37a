/* Waiting for a build, above all for that of a built-in template, which starts when a tenant first asks for it. */
#include "engine/build/internal.h"
#include "engine/template/builtin.h"

struct waiter {
    struct build *build;
    build_callback *done;
    void *data;
    struct timer *patience;
    TAILQ_ENTRY(waiter) link;
};

const struct builtin *builtin_find(const char *name)
{
    const struct builtin *builtin = builtins;
    while (builtin->name && !streq(builtin->name, name))
        builtin++;
    return builtin->name ? builtin : NULL;
}

const struct builtin *builtin_of_reference(const char *text)
{
    struct reference reference;
    bool fits = reference_parse(text, &reference, NULL) >= 0 && streq(reference.tag, DEFAULT_TAG) &&
                (isempty(reference.space) || words_contain("e2b " DEFAULT_TENANT, reference.space));
    return fits ? builtin_find(reference.name) : NULL;
}

static void waiter_answer(struct waiter *waiter, const struct error *error)
{
    TAILQ_REMOVE(&waiter->build->waiters, waiter, link);
    timer_free(waiter->patience);
    waiter->done(waiter->data, error);
    free(waiter);
}

void waiters_answer(struct build *build)
{
    struct error err;
    error_format(&err, build->cancelled ? ESHUTDOWN : EIO, false, "cannot build the template '%s': %s",
                 build->record.name, build->record.failure ?: "");
    if (build->record.failure && builtin_find(build->record.name) && !TAILQ_EMPTY(&build->waiters))
        log_error("%s", err.message);
    for (struct waiter *waiter = TAILQ_FIRST(&build->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        waiter_answer(waiter, build->record.failure ? &err : NULL);
    }
}

static void on_impatience(void *data)
{
    struct waiter *waiter = data;
    cleanup_free char *line = build_last_line(waiter->build);
    struct error err;
    /* Not EAGAIN: clients retry that by themselves, until their own timeout hides the message. */
    error_format(&err, EBUSY, false,
                 "the template '%s' is still building, which takes some minutes on its first use: try again, or run "
                 "'alcove template build %s' to follow it. It is at: %.200s",
                 waiter->build->record.name, waiter->build->record.name, line);
    waiter_answer(waiter, &err);
}

void build_await(const struct build_record *build, int64_t patience, build_callback *done, void *data)
{
    struct waiter *waiter = xzalloc(sizeof(*waiter));
    *waiter = (struct waiter){
        .build = build_of(build), .done = done, .data = data, .patience = timer_new(on_impatience, waiter)};
    if (patience > 0)
        timer_start(waiter->patience, patience);
    TAILQ_INSERT_TAIL(&waiter->build->waiters, waiter, link);
}

int build_builtin(struct engine *engine, const char *tenant, const struct builtin *builtin,
                  const struct build_record **ret, struct error *err)
{
    for (*ret = NULL; (*ret = build_next(engine, tenant, *ret));)
        if ((*ret)->finished_at == 0 && streq(json_get_string(build_of(*ret)->recipe, "builtin"), builtin->name))
            return 0;
    struct build_request request = {tenant,
                                    builtin->name,
                                    NULL,
                                    MIN(builtin->cpus, engine->host_cpus),
                                    MIN(builtin->memory_mib, engine->memory_max >> 20),
                                    0};
    cleanup_json json_t *recipe = json_pack("{s:s}", "builtin", builtin->name);
    int r = build_new(engine, &request, ret, err);
    return r < 0 ? r : build_start(*ret, recipe, err);
}

bool build_await_builtin(struct engine *engine, const char *tenant, const char *text, int64_t patience,
                         build_callback *done, void *data)
{
    const struct builtin *builtin = builtin_of_reference(template_alias(engine, text) ?: text);
    const struct build_record *record;
    if (!builtin || engine_find_release(engine, tenant, text) ||
        build_builtin(engine, tenant, builtin, &record, NULL) < 0)
        return false;
    build_await(record, patience, done, data);
    return true;
}
