/* Backups of volumes. Each is of a reflink of the image: one moment's state, which the volume's journal makes whole.
 * Only what has changed since the last is sent. */
#include <inttypes.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/file.h"
#include "engine/cluster/internal.h"
#include "engine/store/objects.h"
#include "engine/store/places.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

#define SET_ASIDE "set-aside"

static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

static int back_up(const struct engine *engine, const char *id, struct error *err)
{
    cleanup_hold atomic_uint *hold = upload_hold(engine);
    cleanup_free char *path = pool_volume_path(&engine->pool, id), *scratch = pool_snapshot_path(&engine->pool, "");
    struct volume_backup last = {0}, next = {.taken_at = clock_wall()};
    struct stat st;
    int r = volume_image_sync(id, err);
    if (r < 0 || stat(path, &st) < 0)
        return r < 0 || errno == ENOENT ? r : error_set(err, errno, "%s", path); /* It has just been deleted. */
    snprintf(next.stamp, sizeof(next.stamp), "%jd.%09ld", (intmax_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);

    r = store_find_backup(engine->store, id, &last, err);
    if (r >= 0 && !streq(last.stamp, next.stamp))
        r = depot_put(engine, path, scratch, file_reflink, last.receipt, &next.receipt, err);
    if (r >= 0 && next.receipt)
        r = store_put_backup(engine->store, id, &next, err);
    free(last.receipt);
    free(next.receipt);
    return r;
}

int volume_back_up(const struct engine *engine, const char *id, struct error *err)
{
    pthread_mutex_lock(&one_at_a_time);
    int r = back_up(engine, id, err);
    pthread_mutex_unlock(&one_at_a_time);
    return r;
}

int volume_fetch(const struct engine *engine, const struct volume_record *volume, struct error *err)
{
    cleanup_free char *path = pool_volume_path(&engine->pool, volume->id);
    cleanup_free char *scratch = pool_snapshot_path(&engine->pool, "");
    if (access(path, F_OK) == 0)
        return 0;
    struct volume_backup backup;
    int r = store_find_backup(engine->store, volume->id, &backup, err);
    cleanup_free char *receipt = backup.receipt;
    if (r < 0)
        return r;
    if (!receipt) {
        log_warn("volume '%s' begins empty: its node was lost before its first backup", volume->name);
        return volume_image_make(&engine->pool, volume->id, engine->options.volume_mib, err);
    }
    log_info("fetching volume '%s' as of %s", volume->name, rfc3339_format(backup.taken_at, (char[DATE_SIZE]){0}));
    r = depot_get(engine, receipt, scratch, path, 0600, NULL, err);
    return r < 0 ? error_wrap(err, r, "volume '%s'", volume->name) : 0;
}

int volume_set_aside(const struct engine *engine, const char *id, struct error *err)
{
    struct bearing bearing = {.kind = BEARING_VOLUME};
    struct place place;
    TEXT_COPY(bearing.id, id);
    int r = store_find_place(engine->store, &bearing, "", &place, err);
    if (r < 0 || isempty(place.subject))
        return r;
    cleanup_free char *path = pool_volume_path(&engine->pool, id),
                      *shelf = xasprintf("%s/" SET_ASIDE, engine->pool.path);
    cleanup_free char *kept = xasprintf("%s/%s-%" PRId64 ".ext4", shelf, id, clock_wall() / 1000);
    r = dir_make(shelf, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0 && rename(path, kept) < 0)
        r = error_set(err, errno, "keep %s", path);
    if (r >= 0)
        log_warn("another node has taken a volume over from its backup. What it had here is in %s: remove that once "
                 "nothing in it is missed",
                 kept);
    return r;
}

/* The job is their ids. */
static void *backup_due(struct engine *engine, int64_t *ret_sleep)
{
    char **ids = NULL;
    if (!engine->cluster)
        return NULL;
    *ret_sleep = SECONDS(engine->options.cluster.volume_backup_seconds);
    for (const struct volume_record *volume = NULL; (volume = volume_next(engine, NULL, volume));)
        strv_push(&ids, xstrdup(volume->id));
    return ids;
}

static int backup_work(struct engine *engine, void *ids, struct error *err)
{
    int r = 0;
    for (char **id = ids; *id && r != -EAGAIN; id++)
        r = volume_back_up(engine, *id, err) ?: r;
    return r;
}

static int64_t backup_conclude(struct engine *engine, void *ids, const struct error *err)
{
    strv_free(ids);
    if (err && !engine->closing)
        log_warn("cannot back a volume up, and will try again: %s", err->message);
    return SECONDS(engine->options.cluster.volume_backup_seconds);
}

const struct chore volume_backup_chore = {SECONDS(1), backup_due, backup_work, backup_conclude};
