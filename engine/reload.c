/* Only the gateway can still refuse, so it is told first. The rest is assignments. */
#include "engine/reload.h"

#include "engine/cluster/hooks.h"
#include "engine/event/history.h"
#include "engine/network.h"

/* The others are built into something at the start: a cgroup, a crew, a pool, a client. */
/* clang-format off */
#define RELOADING(X) \
    X(defaults) X(max_lifetime_seconds) X(max_sandboxes) X(volume_mib) X(memory_overcommit) X(queue_seconds) \
    X(snapshots.suspend_after_seconds) X(snapshots.keep_local_seconds) \
    X(snapshots.disk_interval_seconds) X(snapshots.disk_keep) \
    X(snapshots.full_interval_seconds) X(snapshots.full_keep) \
    X(builds.timeout_seconds) X(builds.cache_seconds) X(builds.max_upload_mib) X(builds.keep_variables) \
    X(warm) X(audit) X(events.retention_days) X(events.max_records) X(login_password)
/* clang-format on */

bool engine_option_reloads(size_t offset)
{
#define HOLDS(member) \
    || offset - offsetof(struct engine_options, member) < sizeof(__typeof__(((struct engine_options *)0)->member))
    return false RELOADING(HOLDS);
}

static void take_options(struct engine *engine, const struct engine_options *options)
{
#define ASSIGN(member) engine->options.member = options->member;
    RELOADING(ASSIGN)
    engine->options.network = options->network;
    json_t *aliases = options->builds.aliases;
    if (aliases && json_equal(aliases, engine->options.builds.aliases))
        return;
    engine->aliases = engine->aliases ?: json_array();
    json_array_append(engine->aliases, aliases);
    engine->options.builds.aliases = aliases;
}

/* Whatever sleeps until a time that it has worked out from the options. */
static void reconsider(struct engine *engine)
{
    struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, &engine->live, link)
        schedule_update(sandbox);
    warm_review(engine);
    curator_wake(engine);
    janitor_wake(engine->janitor, &audit_chore);
    janitor_wake(engine->janitor, &history_chore);
    janitor_wake(engine->janitor, &build_chore);
    network_check_templates(engine);
}

struct reload {
    struct engine *engine;
    const struct engine_options *options;
    json_t *network;
    struct settings *settings; /* Once the gateway has them. */
    struct error error;
    struct completion completion;
};

static void tell_gateway(void *data)
{
    struct reload *reload = data;
    if (reload->engine->egress)
        egress_configure(reload->engine->egress, reload->network, &reload->settings, &reload->error);
}

static void on_gateway_told(void *data)
{
    cleanup_free struct reload *reload = data;
    json_decref(reload->network);
    if (reload->settings) {
        egress_take_settings(reload->engine->egress, reload->settings);
        take_options(reload->engine, reload->options);
        reconsider(reload->engine);
    } else if (reload->error.code == 0) {
        take_options(reload->engine, reload->options);
    }
    reload->completion.run(
        reload->completion.data,
        &(struct outcome){.error = reload->settings || reload->error.code == 0 ? NULL : &reload->error});
}

void engine_reload(struct engine *engine, const struct engine_options *options, struct completion completion)
{
    struct reload *reload = xzalloc(sizeof(*reload));
    *reload = (struct reload){engine, options, network_settings(engine, options), .completion = completion};
    workers_run(engine->crews[CREW_OPERATOR], tell_gateway, on_gateway_told, reload);
}

static int check_storage(const struct engine_options *options, struct error *err)
{
    struct archive *archive;
    int r = engine_open_archive(options, &(struct datadir){.path = "", .node = "0"}, &archive, err);
    if (r >= 0)
        archive_close(archive);
    return r;
}

int engine_check_options(const struct engine_options *options, struct error *err)
{
    int r = host_memory_max(options->memory_reserve_mib, &(int64_t){0}, err);
    if (r >= 0 && options->initial_key)
        r = keyring_check_chosen(options->initial_key, err);
    if (r >= 0)
        r = cluster_check_options(options, err);
    if (r < 0 || options->cluster.role == ROLE_API)
        return r;
    r = check_storage(options, err);
    if (r >= 0)
        r = images_check(options->images, err);
    if (r >= 0)
        r = pool_check_limit(options->data_dir, MIB(options->max_pool_mib), err);
    if (r >= 0)
        r = secrets_check(options->secrets, err);
    return r < 0 ? r : egress_check(options->network, err);
}
