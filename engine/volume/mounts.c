#include "common/clock.h"
#include "common/file.h"
#include "engine/volume/files.h"
#include "engine/volume/image.h"
#include "engine/volume/internal.h"

#define MOUNT_TIMEOUT SECONDS(30)
#define KEY "mount key"
#define SECRET "mount secret"

/* Whether `path` is `directory` or lies below it. */
static bool is_within(const char *path, const char *directory)
{
    const char *rest = startswith(path, directory);
    return rest && strchr("/", *rest);
}

static int check_path(const char *path, const json_t *earlier, struct error *err)
{
    static const char *const reserved[] = {"/dev", "/proc", "/sys"};
    cleanup_free char *clean = files_clean_path(path);
    if (!streq(path, clean) || streq(path, "/") || strlen(path) >= VOLUME_PATH_SIZE || strpbrk(path, "[]\n"))
        return error_say(err, EINVAL,
                         "'%.200s' is no place for a volume: give an absolute path below /, with no brackets, '..' or "
                         "final slash, of "
                         "less than %d bytes",
                         path, VOLUME_PATH_SIZE);
    for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
        if (is_within(path, reserved[i]))
            return error_say(err, EINVAL, "a volume cannot be mounted in %s", reserved[i]);
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        const char *other = json_get_string(json_array_get(earlier, i), "path");
        if (is_within(path, other) || is_within(other, path))
            return error_say(err, EINVAL, "the volume mounts '%.200s' and '%.200s' overlap", other, path);
    }
    return 0;
}

int mounts_resolve(const struct engine *engine, const char *tenant, const json_t *asked, json_t **ret,
                   struct error *err)
{
    if (json_array_size(asked) > GUEST_VOLUMES_MAX)
        return error_say(err, EINVAL, "a sandbox can mount at most %d volumes", GUEST_VOLUMES_MAX);
    cleanup_json json_t *mounts = json_array();
    for (size_t i = 0; i < json_array_size(asked); i++) {
        const json_t *mount = json_array_get(asked, i);
        const char *name = json_get_string(mount, "name"), *path = json_get_string(mount, "path");
        const struct volume_record *volume = volume_next(engine, tenant, NULL);
        while (volume && !streq(volume->name, name))
            volume = volume_next(engine, tenant, volume);
        if (!volume)
            return error_say(err, EINVAL, "volume '%.200s' not found", name);
        if (check_path(path, mounts, err) < 0)
            return -EINVAL;
        json_array_append_new(mounts, json_pack("{s:s, s:s, s:s}", "id", volume->id, "name", name, "path", path));
    }
    *ret = json_array_size(mounts) > 0 ? TAKE(mounts) : NULL;
    return 0;
}

bool mounts_have_volume(const json_t *mounts, const char *id)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (streq(json_get_string(json_array_get(mounts, i), "id"), id))
            return true;
    return false;
}

static bool mounts_have(const json_t *mounts, const json_t *mount)
{
    for (size_t i = 0; i < json_array_size(mounts); i++)
        if (json_equal(json_array_get(mounts, i), mount))
            return true;
    return false;
}

bool mounts_include(const json_t *all, const json_t *some)
{
    for (size_t i = 0; i < json_array_size(some); i++)
        if (!mounts_have(all, json_array_get(some, i)))
            return false;
    return true;
}

static void derive(const struct engine *engine, const char *purpose, const char *id, char ret[static VOLUME_KEY_SIZE])
{
    cleanup_free char *text = xasprintf("%s of volume %s", purpose, id);
    engine_sign(engine, text, ret);
}

int mounts_open(const struct engine *engine, const json_t *mounts, const json_t *in_memory, struct slot *slot,
                struct error *err)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        struct guest_volume *volume = &slot->spec.volumes[i];
        volume->id = json_get_string(mount, "id");
        volume->path = json_get_string(mount, "path");
        volume->in_memory = mounts_have(in_memory, mount);
        derive(engine, KEY, volume->id, volume->key);
        derive(engine, SECRET, volume->id, volume->secret);
        volume->root = volume_image_open(&engine->pool, volume->id, volume->device, err);
        if (volume->root < 0)
            return error_wrap(err, volume->root, "volume '%s'", json_get_string(mount, "name"));
        slot->spec.volume_count++;
    }
    return 0;
}

int mounts_attach(const struct engine *engine, struct guest_ref ref, const json_t *mounts, const json_t *in_memory,
                  struct error *err)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *path = json_get_string(mount, "path");
        char key[VOLUME_KEY_SIZE];
        derive(engine, KEY, json_get_string(mount, "id"), key);
        int r =
            mounts_have(in_memory, mount) ? 0 : control_mount(ref, key, path, clock_monotonic() + MOUNT_TIMEOUT, err);
        if (r < 0)
            return error_wrap(err, r, "mount a volume at %s", path);
    }
    return 0;
}

int mounts_sync(const struct engine *engine, const json_t *mounts, struct error *err)
{
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        cleanup_close int root = volume_image_open(&engine->pool, json_get_string(mount, "id"), NULL, err);
        if (root < 0)
            return root;
        if (syncfs(root) < 0)
            return error_set(err, errno, "sync volume '%s'", json_get_string(mount, "name"));
    }
    return 0;
}
