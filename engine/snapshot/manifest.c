/* {"version": 1, "files": {name: "size:mark"}}. The mark is the file's XXH3-64, or for an image its mtime. */
#include "engine/snapshot/manifest.h"

#include <inttypes.h>
#include <xxhash.h>

#include "common/file.h"
#include "common/json.h"
#include "engine/runtime.h"

#define BLOCK KIB(128)

DEFINE_CLEANUP(XXH3_state_t *, XXH3_freeState)

static int describe(int dir, const char *name, char **ret, struct error *err)
{
    struct stat st;
    cleanup_close int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0)
        return error_set(err, errno, "%s", name);
    if (streq(name, SNAPSHOT_DISK) || streq(name, SNAPSHOT_MEMORY)) {
        *ret = xasprintf("%jd:%jd.%09ld", (intmax_t)st.st_size, (intmax_t)st.st_mtim.tv_sec, st.st_mtim.tv_nsec);
        return 0;
    }

    CLEANUP(XXH3_freeState) XXH3_state_t *state = XXH3_createState();
    if (XXH3_64bits_reset(state) != XXH_OK)
        return error_set(err, ENOMEM, "%s", name);
    char block[BLOCK];
    for (ssize_t size; (size = read(fd, block, sizeof(block))) != 0;) {
        if (size < 0)
            return error_set(err, errno, "%s", name);
        XXH3_64bits_update(state, block, (size_t)size);
    }
    *ret = xasprintf("%jd:%016" PRIx64, (intmax_t)st.st_size, (uint64_t)XXH3_64bits_digest(state));
    return 0;
}

/* A guest's root reads its memory back by itself. Above the directory, the pool lets nobody in. */
static int start_writing(int dir, const char *name, bool durable, struct error *err)
{
    cleanup_close int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0444) < 0 || (durable && sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE) < 0))
        return error_set(err, errno, "write %s", name);
    return 0;
}

/* On btrfs, syncing a new file also makes its name and its new parents durable. */
static int finish_writing(int dir, const char *name, struct error *err)
{
    cleanup_close int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? error_set(err, errno, "sync %s", name) : 0;
}

static int seal(const char *directory, bool durable, char **ret_manifest, struct error *err)
{
    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    cleanup_strv char **names = NULL;
    int r = dir < 0 ? error_set(err, errno, "open %s", directory) : dir_list(dir, ".", &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++)
        r = start_writing(dir, names[i], durable, err);

    cleanup_json json_t *files = json_object();
    for (size_t i = 0; r >= 0 && names[i]; i++) {
        cleanup_free char *description = NULL;
        r = describe(dir, names[i], &description, err);
        json_object_set_new(files, names[i], json_string(description));
    }
    for (size_t i = 0; r >= 0 && durable && names[i]; i++)
        r = finish_writing(dir, names[i], err);
    if (r < 0)
        return r;
    cleanup_json json_t *manifest = json_pack("{s:i, s:O}", "version", 1, "files", files);
    *ret_manifest = json_dumps(manifest, JSON_COMPACT);
    return 0;
}

int manifest_seal(const char *directory, char **ret_manifest, struct error *err)
{
    return seal(directory, true, ret_manifest, err);
}

int manifest_seal_unsynced(const char *directory, char **ret_manifest, struct error *err)
{
    return seal(directory, false, ret_manifest, err);
}

int manifest_check(const char *directory, const char *manifest, bool disk_only, struct error *err)
{
    cleanup_json json_t *parsed = json_loads(manifest, 0, NULL);
    json_t *files = json_object_get(parsed, "files"), *expected;
    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0 || !json_object_get(files, SNAPSHOT_DISK))
        return error_say(err, EBADMSG, "it is missing from the pool");

    const char *name;
    json_object_foreach(files, name, expected) {
        cleanup_free char *actual = NULL;
        if (disk_only && !streq(name, SNAPSHOT_DISK))
            continue;
        int r = describe(dir, name, &actual, err);
        if (r < 0 && r != -ENOENT && r != -EIO)
            return r;
        if (!streq(actual, json_string_value(expected)))
            return error_say(err, EBADMSG, "its file '%s' is %s", name,
                             r == -ENOENT ? "missing" : "cut short or altered");
    }
    return 0;
}

bool manifest_has_memory(const char *manifest)
{
    cleanup_json json_t *parsed = json_loads(manifest, 0, NULL);
    return json_object_size(json_object_get(parsed, "files")) > 1;
}

/* By ctime, which no program can set back. */
uint64_t manifest_stamp(const char *directory)
{
    cleanup_close int dir = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    cleanup_strv char **names = NULL;
    if (dir < 0 || dir_list(dir, ".", &names, NULL) < 0)
        return 0;
    cleanup_buf struct buf all = {0};
    for (char **name = names; *name; name++) {
        struct stat st;
        if (fstatat(dir, *name, &st, AT_SYMLINK_NOFOLLOW) < 0)
            return 0;
        buf_printf(&all, "%s %ju %jd %jd.%ld\n", *name, (uintmax_t)st.st_ino, (intmax_t)st.st_size,
                   (intmax_t)st.st_ctim.tv_sec, st.st_ctim.tv_nsec);
    }
    return XXH3_64bits(buf_data(&all), all.size);
}
