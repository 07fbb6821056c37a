#include "envd/provision.h"

#include <limits.h>

#include "common/file.h"
#include "envd/etc.h"

#define RECORD PROVISION_DIR "provisioned.json"

/* What becomes of one place. `before` is NULL if it is new, and `after` if it is withdrawn. */
struct change {
    const json_t *place;
    const char *before, *after;
};

static bool holds(const struct buf *content, const char *text)
{
    return text && content->size == strlen(text) && memcmp(buf_data(content), text, content->size) == 0;
}

static char *find(const struct buf *content, const char *text)
{
    return text ? memmem(buf_data(content), content->size, text, strlen(text)) : NULL;
}

static int write_place(const struct change *change, const char *path, const struct buf *content)
{
    json_int_t mode = json_integer_value(json_object_get(change->place, "mode"));
    return etc_write(path, mode > 0 ? (mode_t)mode & ACCESSPERMS : 0644, content);
}

static int change_whole(const struct change *change, const char *path, bool replace)
{
    cleanup_buf struct buf content = {0};
    int r = etc_read(path, &content);
    if (r >= 0 && holds(&content, change->after))
        return 0;
    bool ours = change->before ? r >= 0 && holds(&content, change->before) : r == -ENOENT || replace;
    if (!ours)
        return 0;
    if (!change->after)
        return unlink(path) < 0 ? -errno : 0;
    buf_clear(&content);
    buf_puts(&content, change->after);
    return write_place(change, path, &content);
}

static void read_seed(const json_t *place, struct buf *content)
{
    size_t i;
    const json_t *seed;
    json_array_foreach(json_object_get(place, "seeds"), i, seed) {
        if (json_is_string(seed) && etc_read(json_string_value(seed), content) >= 0)
            return;
    }
}

static int change_part(const struct change *change, const char *path)
{
    cleanup_buf struct buf content = {0};
    int r = etc_read(path, &content);
    if (r == -ENOENT && !change->before)
        read_seed(change->place, &content);
    else if (r < 0)
        return r == -ENOENT ? 0 : r;

    char *stale = find(&content, change->before);
    if (stale) {
        size_t size = strlen(change->before);
        content.size -= size;
        memmove(stale, stale + size, content.size - (size_t)(stale - buf_data(&content)));
    }
    bool lacking = change->after && (r < 0 || !find(&content, change->after));
    if (lacking && content.size > 0 && buf_data(&content)[content.size - 1] != '\n')
        buf_puts(&content, "\n");
    if (lacking)
        buf_puts(&content, change->after);
    return stale || lacking ? write_place(change, path, &content) : 0;
}

static int change_place(const struct change *change, const char *path)
{
    const char *how = json_get_string(change->place, "how"), *needs = json_get_string(change->place, "needs");
    if (needs && access(needs, F_OK) < 0)
        return 0;

    bool append = streq(how, "append");
    char target[PATH_MAX];
    ssize_t size = readlink(path, target, sizeof(target) - 1);
    target[MAX(size, 0)] = '\0';
    if (startswith(target, PROVISION_DIR) || (size > 0 && append && realpath(path, target)))
        path = target;
    return append ? change_part(change, path) : change_whole(change, path, streq(how, "replace"));
}

/* Gives {path: [place, text]}, and passes over what is malformed. */
static json_t *index_places(const json_t *files)
{
    json_t *index = json_object(), *file, *place;
    size_t i, j;
    json_array_foreach(files, i, file) {
        json_array_foreach(json_object_get(file, "places"), j, place) {
            const char *path = json_get_string(place, "path");
            if (path && json_get_string(file, "text"))
                json_object_set_new(index, path, json_pack("[O, O]", place, json_object_get(file, "text")));
        }
    }
    return index;
}

/* Returns whether there was room for all. Other failures are the guest's own doing, and final. */
static bool change_places(const json_t *old_files, const json_t *new_files)
{
    cleanup_json json_t *old = index_places(old_files), *new = index_places(new_files), *all = json_copy(old);
    json_object_update(all, new);
    bool room = true;
    const char *path;
    const json_t *entry;
    json_object_foreach(all, path, entry) {
        struct change change = {
            .place = json_array_get(entry, 0),
            .before = json_string_value(json_array_get(json_object_get(old, path), 1)),
            .after = json_string_value(json_array_get(json_object_get(new, path), 1)),
        };
        int r = streq(change.before, change.after) ? 0 : change_place(&change, path);
        room &= r != -ENOSPC && r != -EDQUOT;
    }
    return room;
}

void provision_install(const json_t *files)
{
    if (!json_is_array(files))
        return;
    cleanup_buf struct buf record = {0}, old_record = {0};
    json_write(&record, files);
    if (etc_read(RECORD, &old_record) >= 0 && holds(&old_record, buf_string(&record)))
        return;
    cleanup_json json_t *old_files = json_loadb(buf_data(&old_record), old_record.size, 0, NULL);
    if (change_places(old_files, files))
        etc_write(RECORD, 0644, &record);
}
