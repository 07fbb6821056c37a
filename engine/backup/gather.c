/* Lays a backup's files out as they are in a data directory, and sweeps away what nobody has come for. */
#include <sys/file.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/backup/bundle.h"
#include "engine/backup/internal.h"
#include "engine/volume/image.h"

#define UNCLAIMED_TIME SECONDS(60)
#define ROOM_TO_FETCH GIB(1)

static int make_below(const char *parent, const char *name, mode_t mode, struct error *err)
{
    cleanup_free char *path = xasprintf("%s/%s", parent, name);
    return dir_make(path, mode, (uid_t)-1, (gid_t)-1, err);
}

static int lock_directory(const char *path, struct error *err)
{
    cleanup_close int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? error_set(err, errno, "lock %s", path) : take_fd(&fd);
}

int gather_open(struct staging *staging, struct error *err)
{
    static const char *const own[] = {DATA_ENVD, DATA_TEMPLATES, DATA_NETWORK, DATA_SECRETS, DATA_TLS};
    static const char *const pooled[] = {POOL_DISKS, POOL_SNAPSHOTS, POOL_VOLUMES};
    int r = 0;
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(own); i++)
        r = make_below(staging->directory, own[i], 0700, err);
    if (r >= 0)
        r = staging->lock = lock_directory(staging->directory, err);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(pooled); i++)
        r = make_below(staging->pool_directory, pooled[i], 0700, err);
    return r;
}

/* These files are only ever replaced whole, so a link is a copy. */
static int link_file(const struct staging *staging, const char *name, struct error *err)
{
    if (linkat(staging->engine->datadir.lock, name, staging->lock, name, 0) < 0 && errno != EEXIST)
        return error_set(err, errno, "link %s/%s", staging->engine->datadir.path, name);
    return 0;
}

static int link_keys(const struct staging *staging, struct error *err)
{
    static const char *const once_needed[] = {DATA_SECRETS "/key", DATA_SECRETS "/identity.pem",
                                              DATA_NETWORK "/authority.pem", DATA_TLS "/authority.pem"};
    int r = link_file(staging, DATA_API_KEY, err);
    for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(once_needed); i++)
        if (faccessat(staging->engine->datadir.lock, once_needed[i], F_OK, 0) == 0)
            r = link_file(staging, once_needed[i], err);
    return r;
}

static int link_makeup(const struct staging *staging, const struct makeup *makeup, struct error *err)
{
    const struct engine *engine = staging->engine;
    cleanup_free char *image = xasprintf(DATA_TEMPLATES "/%s.ext4", makeup->template_digest);
    cleanup_free char *envd = xasprintf(DATA_ENVD "/%s", makeup->envd_digest);
    int r = template_pin(&engine->datadir, engine->options.cache_dir, makeup->template_digest, err);
    if (r >= 0)
        r = link_file(staging, image, err);
    return r < 0 ? r : link_file(staging, envd, err);
}

/* With its time of change, by which a snapshot's manifest knows it. */
static int clone_file(const struct staging *staging, const char *name, struct error *err)
{
    cleanup_free char *from = xasprintf("%s/%s", staging->engine->pool.path, name);
    cleanup_free char *to = xasprintf("%s/%s", staging->pool_directory, name);
    struct stat st;
    int r = stat(from, &st) < 0 ? error_set(err, errno, "%s", from) : file_reflink(from, to, err);
    if (r >= 0 && (chmod(to, st.st_mode & ACCESSPERMS) < 0 ||
                   utimensat(AT_FDCWD, to, (struct timespec[]){st.st_atim, st.st_mtim}, 0) < 0))
        r = error_set(err, errno, "%s", to);
    return r;
}

int gather_disk(const struct staging *staging, const char *slot, struct error *err)
{
    cleanup_free char *name = xasprintf(POOL_DISKS "/%s", slot);
    return clone_file(staging, name, err);
}

/* A reflink is one moment's state, which the volume's journal makes whole. */
static int gather_volumes(struct staging *staging, struct error *err)
{
    struct volume_record *volumes = ITEMS_IN(staging->volumes, struct volume_record);
    size_t kept = 0;
    for (size_t i = 0; i < COUNT_IN(staging->volumes, struct volume_record); i++) {
        cleanup_free char *name = xasprintf(POOL_VOLUMES "/%s", volumes[i].id);
        cleanup_close int root = volume_image_open(&staging->engine->pool, volumes[i].id, NULL, err);
        int r = root < 0 ? root : syncfs(root) < 0 ? error_set(err, errno, "sync") : clone_file(staging, name, err);
        if (r >= 0)
            volumes[kept++] = volumes[i];
        else if (r != -ENOENT) /* Else it has just been deleted. */
            return error_wrap(err, r, "volume '%s'", volumes[i].name);
    }
    staging->volumes.size = kept * sizeof(*volumes);
    return 0;
}

/* The copy has no receipt: what is in object storage stays this server's, to delete when it likes. */
static int gather_snapshot(const struct staging *staging, struct snapshot *snapshot, struct stored_snapshot *copy,
                           struct error *err)
{
    const struct engine *engine = staging->engine;
    if (staging->cancelled)
        return error_say(err, EAGAIN, "it was called off");
    if (!snapshot->local && pool_measure(&engine->pool).free < ROOM_TO_FETCH)
        return error_say(err, ENOSPC, "the pool has no room for the snapshots that are only in object storage");
    cleanup_free char *name = xasprintf(POOL_SNAPSHOTS "/%s", copy->record.id);
    cleanup_free char *directory = pool_snapshot_path(&engine->pool, copy->record.id);
    cleanup_strv char **files = NULL;
    int r = snapshot_make_ready(engine, snapshot, false, err);
    if (r >= 0)
        r = make_below(staging->pool_directory, name, 0755, err);
    if (r < 0)
        return r;

    pthread_mutex_lock(&snapshot->lock);
    copy->manifest = xstrdup(snapshot->stored.manifest);
    r = dir_list(AT_FDCWD, directory, &files, err);
    for (size_t i = 0; r >= 0 && files[i]; i++) {
        cleanup_free char *file = xasprintf("%s/%s", name, files[i]);
        r = clone_file(staging, file, err);
    }
    pthread_mutex_unlock(&snapshot->lock);
    return r < 0 ? r : link_makeup(staging, &copy->record.makeup, err);
}

static int write_records(const struct staging *staging, const char *database, struct error *err)
{
    struct store_contents contents = {
        ITEMS_IN(staging->sandboxes, struct sandbox_record),  ITEMS_IN(staging->snapshots, struct stored_snapshot),
        ITEMS_IN(staging->volumes, struct volume_record),     COUNT_IN(staging->sandboxes, struct sandbox_record),
        COUNT_IN(staging->snapshots, struct stored_snapshot), COUNT_IN(staging->volumes, struct volume_record),
    };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < contents.sandbox_count; i++)
        r = link_makeup(staging, &contents.sandboxes[i].makeup, err);
    struct store *copy = NULL;
    if (r >= 0)
        r = store_open(database, &copy, err);
    if (r >= 0)
        r = store_replace_contents(copy, &contents, err);
    store_close(copy);
    return r;
}

/* The keys come after the database, which therefore needs none that they lack. */
int gather_all(struct staging *staging, struct error *err)
{
    cleanup_free char *database = xasprintf("%s/" DATA_DATABASE, staging->directory);
    int r = store_copy(staging->engine->store, database, err);
    if (r >= 0)
        r = link_keys(staging, err);
    if (r >= 0)
        r = gather_volumes(staging, err);
    for (size_t i = 0; r >= 0 && i < COUNT_IN(staging->snapshots, struct stored_snapshot); i++)
        r = gather_snapshot(staging, ITEMS_IN(staging->held, struct snapshot *)[i],
                            &ITEMS_IN(staging->snapshots, struct stored_snapshot)[i], err);
    if (r >= 0)
        r = write_records(staging, database, err);
    futimens(staging->lock, NULL); /* The time for claiming it begins. */
    return r;
}

static void *sweep_due(struct engine *engine, int64_t *ret_sleep)
{
    return engine->cluster ? NULL : engine;
}

static bool sweep_one(const struct engine *engine, const char *id)
{
    cleanup_free char *path = xasprintf("%s/" DATA_STAGING "/%s", engine->datadir.path, id);
    struct stat st;
    bool is_there = stat(path, &st) == 0;
    bool is_old = is_there && llabs(clock_wall() - SECONDS(st.st_mtime)) >= UNCLAIMED_TIME;
    cleanup_close int lock = is_old ? lock_directory(path, NULL) : -1;
    return (!is_there || lock >= 0) && bundle_discard_staged(engine->datadir.path, id, NULL) >= 0;
}

/* Fails with -EBUSY if some have to stay. The pool's half is alone if the other went while the pool was unmounted. */
static int sweep_work(struct engine *engine, void *job, struct error *err)
{
    static const char *const places[] = {DATA_STAGING, (DATA_POOL "/" POOL_STAGING)};
    int r = 0;
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        cleanup_strv char **ids = NULL;
        dir_list(engine->datadir.lock, places[i], &ids, NULL);
        for (char **id = ids; id && *id; id++)
            if (!sweep_one(engine, *id))
                r = error_set(err, EBUSY, "backup %s", *id);
    }
    return r;
}

static int64_t sweep_conclude(struct engine *engine, void *job, const struct error *err)
{
    return err ? UNCLAIMED_TIME : INT64_MAX;
}

const struct chore staging_chore = {UNCLAIMED_TIME, sweep_due, sweep_work, sweep_conclude};
