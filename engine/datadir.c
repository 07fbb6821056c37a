#include "engine/datadir.h"

#include <libgen.h>
#include <sys/file.h>

#include "common/encoding.h"
#include "common/file.h"
#include "common/json.h"

#define MARKER "layout.json"

/* The marker is last, so that a removal that is cut short can be repeated. */
static const char *const entries[] = {
    DATA_POOL,
    DATA_POOL_IMAGE,
    (DATA_POOL_IMAGE ".new"),
    DATA_ENVD,
    DATA_RUNTIME,
    DATA_TEMPLATES,
    DATA_STORAGE,
    DATA_UPLOADS,
    DATA_DATABASE,
    DATA_IMPORTED,
    DATA_API_KEY,
    (DATA_DATABASE "-wal"),
    (DATA_DATABASE "-shm"),
    DATA_ADDRESS,
    DATA_LISTENER,
    DATA_NETWORK,
    DATA_SECRETS,
    DATA_TLS,
    DATA_IMAGES,
    DATA_STAGING,
    DATA_RESTORING,
    DATA_CLUSTER,
    MARKER,
};

char *datadir_path(const struct datadir *datadir, const char *name)
{
    return xasprintf("%s/%s", datadir->path, name);
}

static int write_marker(struct datadir *datadir, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
        if (faccessat(datadir->lock, entries[i], F_OK, AT_SYMLINK_NOFOLLOW) == 0)
            return error_say(err, EEXIST, "%s holds a '%s' that alcove did not make: choose another data directory",
                             datadir->path, entries[i]);
    cleanup_free char *path = datadir_path(datadir, MARKER);
    cleanup_free char *text =
        xasprintf("{\"alcove_layout\": %d, \"node\": \"%s\"}\n", LAYOUT_VERSION, id_new(datadir->node));
    return file_replace(path, 0600, text, strlen(text), err);
}

static int read_marker(struct datadir *datadir, bool create, struct error *err)
{
    cleanup_free char *path = datadir_path(datadir, MARKER), *text = NULL;
    int r = file_read(AT_FDCWD, path, &text, err);
    if (r == -ENOENT)
        return create ? write_marker(datadir, err)
                      : error_say(err, r, "%s is no data directory of alcove's", datadir->path);
    if (r < 0)
        return r;

    cleanup_json json_t *marker = json_loads(text, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(marker, "alcove_layout"));
    if (version > LAYOUT_VERSION)
        return error_say(err, ENOTSUP, "%s was written by a newer alcove (layout %d): upgrade this one", datadir->path,
                         (int)version);
    if (version < 1 || !hex_valid(json_get_string(marker, "node"), ID_SIZE - 1))
        return error_say(err, EINVAL, "%s is damaged, or not alcove's", path);
    TEXT_COPY(datadir->node, json_get_string(marker, "node"));
    return 0;
}

char *datadir_find_node(const char *path)
{
    cleanup_free char *copy = xstrdup(path), *id = xasprintf("%s/" CLUSTER_ID_FILE, path);
    struct datadir datadir = {.path = copy};
    return access(id, F_OK) == 0 && read_marker(&datadir, false, NULL) >= 0 ? xstrdup(datadir.node) : NULL;
}

static int make_directory(const char *path, struct error *err)
{
    cleanup_free char *copy = xstrdup(path);
    int r = dir_make(dirname(copy), 0755, (uid_t)-1, (gid_t)-1, err);
    return r < 0 ? r : dir_make(path, 0700, (uid_t)-1, (gid_t)-1, err);
}

int datadir_open(struct datadir *datadir, const char *path, bool create, struct error *err)
{
    *datadir = (struct datadir){.lock = -1};
    int r = create ? make_directory(path, err) : 0;
    if (r < 0)
        return r;

    struct stat st;
    datadir->lock = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    datadir->path = datadir->lock < 0 ? NULL : realpath(path, NULL);
    if (!datadir->path || fstat(datadir->lock, &st) < 0)
        return error_set(err, errno, "open %s", path);
    if (flock(datadir->lock, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? error_say(err, EBUSY, "%s is in use by a running server", datadir->path)
                                    : error_set(err, errno, "lock %s", path);
    snprintf(datadir->server, sizeof(datadir->server), "alcove-%jx-%jx", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
    return read_marker(datadir, create, err);
}

void datadir_close(struct datadir *datadir)
{
    close_fd(&datadir->lock);
    free(TAKE(datadir->path));
}

int datadir_remove(struct datadir *datadir, struct error *err)
{
    for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
        cleanup_free char *path = datadir_path(datadir, entries[i]);
        int r = tree_remove(path, err);
        if (r < 0)
            return r;
    }
    rmdir(datadir->path);
    return 0;
}
