/* The cache holds images/<digest>.ext4, and recipes/<key>, which names the image that a recipe made. */
#include "engine/template/recipe.h"

#include "common/encoding.h"
#include "common/file.h"

char *recipe_image_path(const char *cache_dir, const char *digest)
{
    return xasprintf("%s/images/%s.ext4", cache_dir, digest);
}

static char *key_path(const char *cache_dir, const char *key)
{
    return xasprintf("%s/recipes/%s", cache_dir, key);
}

int recipe_prepare(const char *cache_dir, const char *work_name, char **ret_work_dir, struct error *err)
{
    cleanup_free char *images = xasprintf("%s/images", cache_dir), *recipes = xasprintf("%s/recipes", cache_dir);
    int r = dir_make(images, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r >= 0)
        r = dir_make(recipes, 0755, (uid_t)-1, (gid_t)-1, err);
    if (r < 0)
        return r;
    cleanup_free char *absolute = realpath(cache_dir, NULL);
    *ret_work_dir = xasprintf("%s/%s", absolute ? absolute : cache_dir, work_name);
    return 0;
}

bool recipe_find(const char *cache_dir, const char *key, char digest[static DIGEST_SIZE])
{
    cleanup_free char *path = key_path(cache_dir, key), *named = NULL;
    if (file_read(AT_FDCWD, path, &named, NULL) < 0 || !hex_valid(named, DIGEST_SIZE - 1))
        return false;
    text_copy(digest, DIGEST_SIZE, named);
    cleanup_free char *image = recipe_image_path(cache_dir, digest);
    return access(image, F_OK) == 0;
}

int recipe_keep(const char *cache_dir, const char *key, const char *output, char digest[static DIGEST_SIZE],
                struct error *err)
{
    int r = digest_of_file(output, digest, err);
    if (r < 0)
        return r;
    cleanup_free char *image = recipe_image_path(cache_dir, digest), *path = key_path(cache_dir, key);
    r = chmod(output, 0444) < 0 ? error_set(err, errno, "protect %s", output) : file_commit(output, image, err);
    return r < 0 ? r : file_replace(path, 0644, digest, strlen(digest), err);
}
