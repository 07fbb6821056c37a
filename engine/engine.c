/* Opens and closes the engine's parts. */
#include <inttypes.h>
#include <sched.h>
#include <sys/sysinfo.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/backup/staging.h"
#include "engine/cluster/hooks.h"
#include "engine/event/history.h"
#include "engine/event/webhook.h"
#include "engine/guest/envd.h"
#include "engine/network.h"
#include "engine/session/attachment.h"
#include "engine/store/copy.h"
#include "engine/store/nodes.h"
#include "engine/volume/internal.h"

#define COURIERS_MAX 128         /* Enough that a dozen tenants, with all their receivers silent, hold up nobody. */
#define STORAGE_GRACE SECONDS(5) /* How long object storage can hold up a stop. */

int host_memory_max(int64_t reserve_mib, int64_t *ret, struct error *err)
{
    struct sysinfo info;
    if (sysinfo(&info) < 0)
        return error_set(err, errno, "measure the host");
    int64_t total = (int64_t)(info.totalram * info.mem_unit);
    if (total - MIB(reserve_mib) < MIB(128))
        return error_say(err, EINVAL, "a memory reserve of %" PRId64 " MiB leaves too little of the host's %" PRId64,
                         reserve_mib, total >> 20);
    *ret = total - MIB(reserve_mib);
    return 0;
}

static int measure_host(struct engine *engine, struct error *err)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return error_set(err, errno, "measure the host");
    engine->host_cpus = CPU_COUNT(&cpus);
    int r = host_memory_max(engine->options.memory_reserve_mib, &engine->memory_max, err);
    if (r < 0)
        return r;
    return file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &engine->host_boot, err);
}

static const struct runtime no_runtime = {.name = "none"};

static int open_runtime(struct engine *engine, struct error *err)
{
    cleanup_free char *state_dir = datadir_path(&engine->datadir, DATA_RUNTIME);
    cleanup_free char *image_dir = pool_runtime_path(&engine->pool);
    int r = envd_install(&engine->datadir, engine->envd_digest, err);
    if (r >= 0)
        r = dir_make(state_dir, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    engine->runtime = engine->options.runtime;
    struct error problem;
    if (engine->runtime->enable_memory &&
        engine->runtime->enable_memory(engine->options.snapshots.tool, engine->options.cache_dir, true, &problem) < 0) {
        engine->no_memory = problem;
        log_warn("paused sandboxes will stay in RAM, and snapshots and forks will hold only the disk: %s",
                 problem.message);
    }
    cleanup_free char *envd = envd_path(&engine->datadir, engine->envd_digest);
    return engine->runtime->open(
        &(struct runtime_options){engine->datadir.server, state_dir, image_dir, envd, engine->memory_max}, err);
}

/* Sandboxes that exist do not depend on it, so a failure stops nothing. */
static void prepare_default_guest(const struct engine *engine)
{
    struct resources size = engine->options.defaults;
    size.cpus = MIN(size.cpus, engine->host_cpus);
    size.memory_mib = MIN(size.memory_mib, engine->memory_max >> 20);
    cleanup_free char *image = template_image(&engine->datadir, engine->options.cache_dir, engine->base.digest);
    cleanup_free char *envd = envd_path(&engine->datadir, engine->envd_digest);
    struct guest_spec spec = {
        .template_image = image, .envd = envd, .resources = size, .common = slot_furnish_hook(engine)};
    struct error err;
    if (engine->runtime->prepare && engine->runtime->prepare(&spec, &err) < 0)
        log_error("%s", err.message);
}

static int check_whole(const struct datadir *datadir, struct error *err)
{
    if (faccessat(datadir->lock, DATA_RESTORING, F_OK, 0) == 0)
        return error_say(err, EINVAL, "%s was not restored to the end: remove it with 'alcove reset', and try again",
                         datadir->path);
    return 0;
}

/* Even to open a newer program's database would write to it. */
static int open_datadir(struct datadir *datadir, const char *path, bool to_serve, struct error *err)
{
    int r = datadir_open(datadir, path, to_serve, err);
    if (r < 0)
        return r;
    cleanup_free char *database = datadir_path(datadir, DATA_DATABASE);
    if (store_peek_version(database) > store_own_version())
        return error_say(err, ENOTSUP, "the database was written by a newer alcove: upgrade this one");
    return to_serve ? check_whole(datadir, err) : 0;
}

static int open_store(struct engine *engine, struct error *err)
{
    cleanup_free char *database = datadir_path(&engine->datadir, DATA_DATABASE);
    cleanup_free char *key = datadir_path(&engine->datadir, DATA_API_KEY);
    int r = engine->cluster ? 0 : store_open(database, &engine->store, err);
    if (r >= 0 && engine->options.initial_key)
        r = keyring_choose(key, engine->options.initial_key, err);
    if (r < 0)
        return r;
    audit_open(engine);
    return keyring_open(&engine->keyring, engine->store, key, err);
}

int engine_open_archive(const struct engine_options *options, const struct datadir *datadir, struct archive **ret,
                        struct error *err)
{
    cleanup_free char *directory = datadir_path(datadir, DATA_STORAGE);
    struct archive_options storage = options->storage;
    storage.node = datadir->node;
    if (!storage.directory && !storage.bucket)
        storage.directory = directory;
    int r = archive_open(&storage, ret, err);
    return r < 0 ? error_wrap(err, r, "object storage") : 0;
}

/* What a node needs even if it serves only the API. */
static int open_records(struct engine *engine, struct error *err)
{
    const struct engine_options *options = &engine->options;
    int r = measure_host(engine, err);
    if (r >= 0)
        r = open_datadir(&engine->datadir, options->data_dir, true, err);
    if (r >= 0)
        r = cluster_check_datadir(engine, err);
    if (r >= 0 && runs_sandboxes(engine))
        r = engine_open_archive(options, &engine->datadir, &engine->archive, err);
    if (r >= 0)
        r = options->cluster.database ? cluster_connect(engine, err)
                                      : template_open_base(&engine->base, options->cache_dir, err);
    return r < 0 ? r : open_store(engine, err);
}

int engine_open_disks(struct engine *engine, struct error *err)
{
    int r = pool_open(&engine->pool, &engine->datadir, MIB(engine->options.max_pool_mib), err);
    return r < 0 ? r : open_runtime(engine, err);
}

static int open_host(struct engine *engine, struct error *err)
{
    const struct engine_options *options = &engine->options;
    int r = images_open(options->images, &engine->datadir, &engine->images, err);
    if (r >= 0)
        r = engine_open_disks(engine, err);
    if (r >= 0 && engine->cluster)
        r = cluster_join(engine, err);
    if (r >= 0)
        r = secrets_open(options->secrets, options->public_url, &engine->datadir, engine->store, &engine->secrets, err);
    if (r >= 0)
        secrets_report_uses(engine->secrets, audit_secret_use, engine);
    if (r >= 0)
        r = volumes_open(engine, err);
    return r < 0 ? r : network_open(engine, err);
}

static void hire(struct engine *engine)
{
    const struct engine_options *options = &engine->options;
    unsigned threads = (unsigned)MAX(engine->host_cpus * 2, 8);
    engine->crews[CREW_STARTERS] = workers_new(threads);
    engine->crews[CREW_CLAIMERS] = workers_new(threads);
    engine->crews[CREW_WARMERS] = workers_new((unsigned)engine->host_cpus);
    engine->crews[CREW_DUMPERS] = workers_new(threads / 2);
    engine->crews[CREW_RESTORERS] = workers_new(threads / 2);
    engine->crews[CREW_FETCHERS] = workers_new(threads / 2);
    /* These mostly wait for the kernel. */
    engine->crews[CREW_SAVERS] = workers_new(threads * 2);
    engine->crews[CREW_REMOVERS] = workers_new(threads * 2);
    engine->crews[CREW_METERS] = workers_new(threads);
    engine->crews[CREW_FILERS] = workers_new(threads * 2);
    engine->crews[CREW_BUILDERS] = workers_new((unsigned)MAX(options->builds.at_once, 1));
    engine->crews[CREW_CLERK] = workers_new(1);
    engine->crews[CREW_OPERATOR] = workers_new(3);
    engine->crews[CREW_COURIERS] = workers_new(COURIERS_MAX);
    engine->crews[CREW_SCOUTS] = workers_new(4);
    engine->crews[CREW_SURVEYORS] = workers_new(2);
    static const struct chore *const chores[] = {
        &pool_chore,          &memory_chore,  &quarantine_chore,
        &prune_chore,         &archive_chore, &collect_chore,
        &build_chore,         &volume_chore,  &audit_chore,
        &history_chore,       &staging_chore, &sandbox_transit_chore,
        &home_transit_chore,  &warden_chore,  &sweep_chore,
        &volume_backup_chore, NULL,
    };
    engine->janitor = janitor_new(engine, chores);
}

static int take_up_work(struct engine *engine, struct error *err)
{
    int r = webhooks_open(engine, err);
    if (r >= 0)
        r = recover(engine, err);
    if (r >= 0)
        r = builder_open(engine, err);
    if (r >= 0)
        r = orders_recover(engine, err);
    if (r < 0)
        return r;
    network_check_templates(engine);
    egress_settle(engine->egress);
    janitor_wake(engine->janitor, &build_chore);
    prepare_default_guest(engine);
    drain_set(engine, false);
    return 0;
}

static int open_parts(struct engine *engine, struct error *err)
{
    int r = open_records(engine, err);
    if (r >= 0)
        r = runs_sandboxes(engine) ? open_host(engine, err) : cluster_join(engine, err);
    if (r < 0)
        return r;
    hire(engine);
    r = warm_open(engine, err);
    if (r >= 0 && runs_sandboxes(engine))
        r = take_up_work(engine, err);
    else if (r >= 0 && (r = builder_open(engine, err)) >= 0)
        r = cluster_recover(engine, err);
    return r >= 0 && engine->cluster ? cluster_begin(engine, err) : r;
}

static int open_with(int (*open)(struct engine *, struct error *), const struct engine_options *options,
                     struct engine **ret, struct error *err)
{
    struct engine *engine = xzalloc(sizeof(*engine));
    engine->options = *options;
    engine->datadir.lock = -1;
    if (!runs_sandboxes(engine))
        engine->runtime = &no_runtime;
    TAILQ_INIT(&engine->live);
    TAILQ_INIT(&engine->deleted);
    TAILQ_INIT(&engine->snapshots);
    TAILQ_INIT(&engine->volumes);
    TAILQ_INIT(&engine->orders.known);
    TAILQ_INIT(&engine->orders.watches);
    admission_open(engine);
    drain_open(engine);
    int r = open(engine, err);
    if (r < 0)
        engine_close(engine);
    else
        *ret = engine;
    return r;
}

int engine_open(const struct engine_options *options, struct engine **ret, struct error *err)
{
    return open_with(open_parts, options, ret, err);
}

static int open_idle(struct engine *engine, struct error *err)
{
    int r = measure_host(engine, err);
    if (r >= 0)
        r = open_datadir(&engine->datadir, engine->options.data_dir, false, err);
    return r < 0 ? r : check_whole(&engine->datadir, err);
}

int engine_open_idle(const struct engine_options *options, struct engine **ret, struct error *err)
{
    return open_with(open_idle, options, ret, err);
}

static bool has_operations(const struct sandbox_list *list)
{
    const struct sandbox *sandbox;
    TAILQ_FOREACH(sandbox, list, link)
        if (!TAILQ_EMPTY(&sandbox->operations))
            return true;
    return false;
}

static void free_sandboxes(struct sandbox_list *list)
{
    while (!TAILQ_EMPTY(list))
        sandbox_free(TAILQ_FIRST(list));
}

static bool pool_in_use(const struct pool *pool)
{
    cleanup_strv char **disks = NULL;
    return pool_list_disks(pool, &disks, NULL) >= 0 && disks[0];
}

static bool crews_busy(const struct engine *engine)
{
    for (enum crew crew = 0; crew < CREW_COUNT; crew++)
        if (workers_busy(engine->crews[crew]))
            return true;
    return false;
}

void engine_wind_down(struct engine *engine)
{
    engine->closing = true;
    if (!engine->janitor)
        return;
    janitor_stop(engine->janitor);
    cluster_report(engine);
    if (engine->cluster)
        store_give_up(engine->store);
    builder_stop(engine);
    webhooks_stop(engine);
    staging_cancel(engine);
    warm_give_way(engine);
    attachments_end(NULL, &(struct error){ESHUTDOWN, "the server is stopping"});
    int64_t storage_deadline = clock_monotonic() + STORAGE_GRACE;
    for (int64_t say_at = clock_monotonic() + SECONDS(3);; clock_sleep(1)) {
        if (clock_monotonic() > say_at) {
            log_info("stopping: waiting for work that is under way. A SIGKILL now loses nothing that was acknowledged");
            say_at = INT64_MAX;
        }
        bool quiet = !has_operations(&engine->live) && !has_operations(&engine->deleted) && !crews_busy(engine) &&
                     !audit_busy(engine) &&
                     !(runs_sandboxes(engine) && (secrets_busy(engine->secrets) || egress_busy(engine->egress)));
        if (quiet && !janitor_busy(engine->janitor))
            return;
        if (engine->archive && (quiet || clock_left(storage_deadline) == 0))
            archive_cancel(engine->archive); /* The next start takes an upload up again. */
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    }
}

size_t engine_close(struct engine *engine)
{
    engine_wind_down(engine);
    size_t count = engine->live_count;
    /* These two write while the store still takes that, and the first adds to the second. */
    secrets_close(TAKE(engine->secrets));
    audit_close(engine);
    cluster_close(engine);
    builder_close(engine);
    webhooks_close(engine);
    warm_close(engine);
    orders_close(engine);
    free_sandboxes(&engine->live);
    free_sandboxes(&engine->deleted);
    for (struct snapshot *snapshot = TAILQ_FIRST(&engine->snapshots), *next; snapshot; snapshot = next) {
        next = TAILQ_NEXT(snapshot, link);
        snapshot_free(snapshot);
    }
    volumes_close(engine);
    admission_close(engine);
    drain_close(engine);
    json_decref(engine->aliases);
    janitor_free(engine->janitor);
    strv_free(engine->quarantine);
    if (engine->runtime && engine->runtime->close)
        engine->runtime->close();

    struct error err;
    if (engine->pool.path && !pool_in_use(&engine->pool) && pool_unmount(&engine->datadir, &err) < 0)
        log_warn("%s", err.message);
    pool_close(&engine->pool);
    if (engine->egress)
        egress_close(engine->egress);
    provision_close(&engine->provision);
    keyring_close(&engine->keyring);
    store_close(engine->store);
    if (engine->archive)
        archive_close(engine->archive);
    images_close(engine->images);
    free(engine->host_boot);
    datadir_close(&engine->datadir);
    free(engine);
    return count;
}

static int empty_archive(const struct engine_options *options, const struct datadir *datadir, struct error *err)
{
    struct archive *archive;
    int r = engine_open_archive(options, datadir, &archive, err);
    if (r < 0)
        return r;
    r = archive_sweep(archive, (char *[]){NULL}, err);
    archive_close(archive);
    return r < 0 ? error_wrap(err, r, "object storage") : 0;
}

int engine_reset(const struct engine_options *options, struct error *err)
{
    struct datadir datadir;
    int r = open_datadir(&datadir, options->data_dir, false, err);
    if (r >= 0)
        cluster_stand_down(&datadir);
    if (r >= 0)
        r = options->runtime->purge(datadir.server, err);
    if (r >= 0)
        r = network_purge(&datadir, err);
    if (r >= 0)
        r = pool_unmount(&datadir, err);
    if (r >= 0 && !datadir_is_a_nodes(&datadir)) /* What a node has uploaded is the cluster's. */
        r = empty_archive(options, &datadir, err);
    if (r >= 0)
        r = datadir_remove(&datadir, err);
    datadir_close(&datadir);
    return r;
}

char *engine_stored_runtime(const char *data_dir)
{
    struct datadir datadir;
    struct store *store = NULL;
    char *name = NULL;
    cleanup_free char *database = open_datadir(&datadir, data_dir, false, NULL) < 0 || datadir_is_a_nodes(&datadir)
                                      ? NULL
                                      : datadir_path(&datadir, DATA_DATABASE);
    if (database && access(database, F_OK) == 0 && store_open(database, &store, NULL) >= 0)
        store_find_runtime(store, datadir.node, &name, NULL);
    store_close(store);
    datadir_close(&datadir);
    return name;
}

int64_t engine_base_time(const struct engine *engine)
{
    return engine->base.built_at;
}

struct secrets *engine_secrets(const struct engine *engine)
{
    return engine->secrets;
}

int64_t engine_max_lifetime(const struct engine *engine)
{
    return SECONDS(engine->options.max_lifetime_seconds);
}
