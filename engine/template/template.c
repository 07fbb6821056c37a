/* Beside the image of "base", the cache holds images/<digest>.registries. */
#include "engine/template/template.h"

#include <pthread.h>
#include <sys/file.h>

#include "common/command.h"
#include "common/embed.h"
#include "common/file.h"
#include "common/log.h"
#include "egress/addresses.h"
#include "engine/template/recipe.h"

EMBED_FILE(base_recipe, BASE_RECIPE_PATH);

char *template_base_key(char key[static DIGEST_SIZE])
{
    return digest_of(base_recipe, strlen(base_recipe), key);
}

static char *registries_path(const char *cache_dir, const char *digest)
{
    return xasprintf("%s/images/%s.registries", cache_dir, digest);
}

static bool look_up(struct template *template, const char *cache_dir)
{
    if (!recipe_find(cache_dir, template_base_key((char[DIGEST_SIZE]){0}), template->digest))
        return false;
    cleanup_free char *image = recipe_image_path(cache_dir, template->digest);
    cleanup_free char *registries = registries_path(cache_dir, template->digest);
    struct stat st = {0};
    bool whole = stat(image, &st) == 0 && access(registries, F_OK) == 0;
    template->built_at = SECONDS(st.st_mtime);
    return whole;
}

bool template_cached(const char *cache_dir)
{
    return look_up(&(struct template){0}, cache_dir);
}

static int run_recipe(const char *work_dir, const char *output, const char *listed, struct error *err)
{
    if (!command_exists("mmdebstrap"))
        return error_say(err, ENOENT, "mmdebstrap is not installed: apt-get install mmdebstrap debian-archive-keyring");
    return command_run_shown(RECIPE_COMMAND(base_recipe, work_dir, output, listed, GATEWAY_ADDRESS_TEXT), err);
}

static int build(const char *cache_dir, const char *work_dir, struct error *err)
{
    cleanup_free char *output = xasprintf("%s/image", work_dir), *listed = xasprintf("%s/registries", work_dir);
    char digest[DIGEST_SIZE];
    int r = tree_remove(work_dir, err);
    if (r >= 0)
        r = dir_make(work_dir, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = run_recipe(work_dir, output, listed, err);
    if (r >= 0)
        r = recipe_keep(cache_dir, template_base_key((char[DIGEST_SIZE]){0}), output, digest, err);
    if (r < 0)
        return r;
    cleanup_free char *registries = registries_path(cache_dir, digest);
    return file_commit(listed, registries, err);
}

static int build_once(struct template *template, const char *cache_dir, struct error *err)
{
    cleanup_free char *recipes = xasprintf("%s/recipes", cache_dir), *work_dir = NULL;
    int r = recipe_prepare(cache_dir, "alcove-build", &work_dir, err);
    if (r < 0)
        return r;

    cleanup_close int lock = open(recipes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0)
        log_warn("waiting for another server to build the template '%s'", template->id);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(err, errno, "lock %s", recipes);
    if (look_up(template, cache_dir))
        return 0;

    log_progress("building the template '%s'; this takes a few minutes, once per host", template->id);
    r = build(cache_dir, work_dir, err);
    tree_remove(work_dir, NULL);
    if (r >= 0 && !look_up(template, cache_dir))
        r = error_say(err, ENOENT, "it vanished from %s", cache_dir);
    return r;
}

int template_open_base(struct template *template, const char *cache_dir, struct error *err)
{
    *template = (struct template){.id = TEMPLATE_BASE};
    int r = look_up(template, cache_dir) ? 0 : build_once(template, cache_dir, err);
    return r < 0 ? error_wrap(err, r, "cannot build the template '%s'", template->id) : 0;
}

int template_registries(const struct template *template, const char *cache_dir, char **ret, struct error *err)
{
    cleanup_free char *path = registries_path(cache_dir, template->digest);
    return file_read(AT_FDCWD, path, ret, err);
}

int template_keep_registries(const struct template *template, const char *cache_dir, const char *registries,
                             struct error *err)
{
    cleanup_free char *path = registries_path(cache_dir, template->digest), *images = xasprintf("%s/images", cache_dir);
    if (access(path, F_OK) == 0)
        return 0;
    int r = dir_make(images, 0755, (uid_t)-1, (gid_t)-1, err);
    return r < 0 ? r : file_replace(path, 0644, registries, strlen(registries), err);
}

char *template_pinned_path(const struct datadir *datadir, const char *digest)
{
    return xasprintf("%s/" DATA_TEMPLATES "/%s.ext4", datadir->path, digest);
}

char *template_image(const struct datadir *datadir, const char *cache_dir, const char *digest)
{
    cleanup_free char *pinned = template_pinned_path(datadir, digest);
    return access(pinned, F_OK) == 0 ? TAKE(pinned) : recipe_image_path(cache_dir, digest);
}

static int pin(const char *cached, const char *pinned, const char *directory, struct error *err)
{
    if (access(pinned, F_OK) == 0)
        return 0;
    int r = dir_make(directory, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r < 0 || link(cached, pinned) == 0)
        return r < 0 ? r : file_sync(directory, err);

    cleanup_free char *temporary = xasprintf("%s.new", pinned);
    r = command_run((const char *[]){"cp", "--reflink=auto", "--sparse=auto", "--", cached, temporary, NULL}, err);
    if (r >= 0)
        r = file_commit(temporary, pinned, err);
    if (r < 0)
        unlink(temporary);
    return r;
}

int template_pin(const struct datadir *datadir, const char *cache_dir, const char *digest, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    cleanup_free char *cached = recipe_image_path(cache_dir, digest), *pinned = template_pinned_path(datadir, digest);
    cleanup_free char *directory = datadir_path(datadir, DATA_TEMPLATES);
    pthread_mutex_lock(&lock);
    int r = pin(cached, pinned, directory, err);
    pthread_mutex_unlock(&lock);
    return r;
}
