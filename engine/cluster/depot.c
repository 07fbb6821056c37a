/* A snapshot is useless without its template's image and its envd. Each goes to object storage before the first
 * snapshot that needs it, and comes to a node with the first that is used there. */
#include <sys/stat.h>

#include "common/encoding.h"
#include "common/file.h"
#include "engine/cluster/internal.h"
#include "engine/guest/envd.h"
#include "engine/store/objects.h"

#define STORED_NAME "image"

static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER, fetching = PTHREAD_MUTEX_INITIALIZER;

static int make_scratch(const char *parent, char **ret_directory, char **ret_file, struct error *err)
{
    *ret_directory = xasprintf("%s/%s.new", parent, hex_random((char[ID_SIZE]){0}, ID_SIZE));
    *ret_file = xasprintf("%s/" STORED_NAME, *ret_directory);
    return dir_make(*ret_directory, 0700, (uid_t)-1, (gid_t)-1, err);
}

int depot_put(const struct engine *engine, const char *path, const char *parent, file_copier *copy,
              const char *previous, char **ret_receipt, struct error *err)
{
    cleanup_free char *directory = NULL, *file = NULL;
    int r = make_scratch(parent, &directory, &file, err);
    if (r >= 0)
        r = copy(path, file, err);
    if (r >= 0 &&
        archive_put(engine->archive, directory, previous, NULL, ret_receipt, &(struct archive_usage){0}, err) < 0)
        r = error_wrap(err, -EAGAIN, "object storage");
    tree_remove(directory, NULL);
    return r;
}

int depot_get(const struct engine *engine, const char *receipt, const char *parent, const char *path, mode_t mode,
              const char *digest, struct error *err)
{
    cleanup_free char *directory = NULL, *file = NULL;
    char found[DIGEST_SIZE];
    int r = make_scratch(parent, &directory, &file, err);
    if (r >= 0 && (r = archive_get(engine->archive, receipt, NULL, NULL, directory, err)) < 0)
        r = error_wrap(err, r == -ENOSPC || r == -EBADMSG ? r : -EAGAIN, "object storage");
    if (r >= 0 && digest && (r = digest_of_file(file, found, err)) >= 0 && !streq(found, digest))
        r = error_say(err, EBADMSG, "object storage has another file than %s", digest);
    if (r >= 0)
        r = chmod(file, mode) < 0 ? error_set(err, errno, "protect %s", file) : file_commit(file, path, err);
    tree_remove(directory, NULL);
    return r;
}

static int link_file(const char *source, const char *path, struct error *err)
{
    return link(source, path) < 0 ? error_set(err, errno, "link %s", source) : 0;
}

static int upload(const struct engine *engine, const char *digest, const char *path, struct error *err)
{
    cleanup_hold atomic_uint *hold = upload_hold(engine);
    cleanup_free char *scratch = datadir_path(&engine->datadir, DATA_CLUSTER_SCRATCH), *receipt = NULL;
    int r = store_find_image(engine->store, digest, &receipt, err);
    if (r < 0 || receipt)
        return r;
    r = depot_put(engine, path, scratch, link_file, NULL, &receipt, err);
    return r < 0 ? r : store_add_image(engine->store, digest, receipt, err);
}

static int publish(const struct engine *engine, const char *digest, const char *path, struct error *err)
{
    cleanup_free char *receipt = NULL;
    int r = store_find_image(engine->store, digest, &receipt, err);
    if (r < 0 || receipt)
        return r;
    pthread_mutex_lock(&sending);
    r = upload(engine, digest, path, err);
    pthread_mutex_unlock(&sending);
    return r;
}

int depot_publish_template(const struct engine *engine, const char *digest, struct error *err)
{
    cleanup_free char *path = template_pinned_path(&engine->datadir, digest);
    int r = template_pin(&engine->datadir, engine->options.cache_dir, digest, err);
    return r < 0 ? r : publish(engine, digest, path, err);
}

int depot_publish(const struct engine *engine, const struct makeup *makeup, struct error *err)
{
    if (!engine->cluster)
        return 0;
    cleanup_free char *envd = envd_path(&engine->datadir, makeup->envd_digest);
    int r = streq(makeup->template_digest, engine->base.digest)
                ? 0
                : depot_publish_template(engine, makeup->template_digest, err);
    return r < 0 ? r : publish(engine, makeup->envd_digest, envd, err);
}

static int download(const struct engine *engine, const char *digest, const char *directory, const char *path,
                    mode_t mode, struct error *err)
{
    if (access(path, F_OK) == 0)
        return 0;
    cleanup_free char *scratch = datadir_path(&engine->datadir, DATA_CLUSTER_SCRATCH), *receipt = NULL;
    cleanup_free char *parent = datadir_path(&engine->datadir, directory);
    int r = store_find_image(engine->store, digest, &receipt, err);
    if (r >= 0 && !receipt)
        r = error_say(err, EBADMSG, "the cluster has no image %s", digest);
    if (r >= 0)
        r = dir_make(parent, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    log_info("fetching the image %.12s from object storage", digest);
    return depot_get(engine, receipt, scratch, path, mode, digest, err);
}

static int fetch(const struct engine *engine, const char *digest, const char *directory, const char *path, mode_t mode,
                 struct error *err)
{
    workers_stand_aside();
    pthread_mutex_lock(&fetching);
    int r = download(engine, digest, directory, path, mode, err);
    pthread_mutex_unlock(&fetching);
    return r;
}

int depot_fetch_template(const struct engine *engine, const char *digest, struct error *err)
{
    cleanup_free char *present = template_image(&engine->datadir, engine->options.cache_dir, digest);
    cleanup_free char *path = template_pinned_path(&engine->datadir, digest);
    return access(present, F_OK) == 0 ? 0 : fetch(engine, digest, DATA_TEMPLATES, path, 0444, err);
}

int depot_fetch(const struct engine *engine, const struct makeup *makeup, struct error *err)
{
    if (!engine->cluster)
        return 0;
    cleanup_free char *envd = envd_path(&engine->datadir, makeup->envd_digest);
    int r = depot_fetch_template(engine, makeup->template_digest, err);
    return r < 0 || access(envd, F_OK) == 0 ? r : fetch(engine, makeup->envd_digest, DATA_ENVD, envd, 0555, err);
}
