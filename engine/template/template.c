/* The cache holds images/<digest>.ext4, and recipes/<digest of a recipe>, which names the image that it made. */
#include "engine/template/template.h"

#include <strings.h>
#include <sys/file.h>

#include "common/command.h"
#include "common/embed.h"
#include "common/encoding.h"
#include "common/file.h"
#include "common/log.h"

EMBED_FILE(base_recipe, BASE_RECIPE_PATH);

static char *recipe_path(const char *cache_dir)
{
    return xasprintf("%s/recipes/%s", cache_dir, digest_of(base_recipe, strlen(base_recipe), (char[DIGEST_SIZE]){0}));
}

static char *image_path(const char *cache_dir, const char *digest)
{
    return xasprintf("%s/images/%s.ext4", cache_dir, digest);
}

static bool look_up(struct template *template, const char *cache_dir)
{
    cleanup_free char *path = recipe_path(cache_dir), *digest = NULL;
    if (file_read(AT_FDCWD, path, &digest, NULL) < 0 || !hex_valid(digest, DIGEST_SIZE - 1))
        return false;
    cleanup_free char *image = image_path(cache_dir, digest);
    TEXT_COPY(template->digest, digest);
    template->image = realpath(image, NULL);
    return template->image;
}

bool template_cached(const char *cache_dir)
{
    struct template template = {0};
    bool cached = look_up(&template, cache_dir);
    template_close(&template);
    return cached;
}

static int run_recipe(const char *work_dir, const char *output, struct error *err)
{
    if (!command_exists("mmdebstrap"))
        return error_say(err, ENOENT, "mmdebstrap is not installed: apt-get install mmdebstrap debian-archive-keyring");
    /* In namespaces of its own, its mounts and processes end with it, however it ends. */
    return command_run_shown((const char *[]){"unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
                                              "sh", "-c", base_recipe, "recipe", work_dir, output, NULL},
                             err);
}

static int build(const char *cache_dir, const char *work_dir, struct error *err)
{
    cleanup_free char *output = xasprintf("%s/image", work_dir);
    char digest[DIGEST_SIZE];
    int r = tree_remove(work_dir, err);
    if (r >= 0)
        r = dir_make(work_dir, 0700, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = run_recipe(work_dir, output, err);
    if (r >= 0)
        r = digest_of_file(output, digest, err);
    if (r < 0)
        return r;

    cleanup_free char *image = image_path(cache_dir, digest), *recipe = recipe_path(cache_dir);
    r = chmod(output, 0444) < 0 ? error_set(err, errno, "protect %s", output) : file_commit(output, image, err);
    return r < 0 ? r : file_replace(recipe, 0644, digest, strlen(digest), err);
}

static int build_once(struct template *template, const char *cache_dir, struct error *err)
{
    cleanup_free char *images = xasprintf("%s/images", cache_dir), *recipes = xasprintf("%s/recipes", cache_dir);
    int r = dir_make(images, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = dir_make(recipes, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;

    cleanup_close int lock = open(recipes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) < 0)
        log_warn("waiting for another server to build the template '%s'", template->id);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return error_set(err, errno, "lock %s", recipes);
    if (look_up(template, cache_dir))
        return 0;

    fprintf(stderr, "alcove: building the template '%s'; this takes a few minutes, once per host\n", template->id);
    cleanup_free char *absolute = realpath(cache_dir, NULL);
    cleanup_free char *work_dir = xasprintf("%s/alcove-build", absolute ? absolute : cache_dir);
    r = build(cache_dir, work_dir, err);
    tree_remove(work_dir, NULL);
    if (r >= 0 && !look_up(template, cache_dir))
        r = error_say(err, ENOENT, "it vanished from %s", cache_dir);
    return r;
}

int template_open_base(struct template *template, const char *cache_dir, struct error *err)
{
    *template = (struct template){.id = TEMPLATE_BASE, .user = "user", .workdir = ""};
    int r = look_up(template, cache_dir) ? 0 : build_once(template, cache_dir, err);
    return r < 0 ? error_wrap(err, r, "cannot build the template '%s'", template->id) : 0;
}

void template_close(struct template *template)
{
    free(TAKE(template->image));
}

bool template_matches(const struct template *template, const char *reference)
{
    const char *slash = strchr(reference, '/'), *name = slash ? slash + 1 : reference;
    size_t size = strcspn(name, ":");
    return (!slash || strncasecmp(reference, "e2b/", 4) == 0) && size == strlen(template->id) &&
           strncasecmp(name, template->id, size) == 0 && (!name[size] || strcasecmp(name + size, ":default") == 0);
}
