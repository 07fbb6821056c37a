#include "envd/files/watcher.h"

#include <linux/magic.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>

#include "common/file.h"
#include "envd/files/entry.h"
#include "envd/files/glob.h"

static const struct event_type {
    const char *name;
    uint32_t mask;
    bool has_entry;
} event_types[] = {
    {"EVENT_TYPE_CREATE", IN_CREATE | IN_MOVED_TO, true},
    {"EVENT_TYPE_WRITE", IN_MODIFY, true},
    {"EVENT_TYPE_CHMOD", IN_ATTRIB, true},
    {"EVENT_TYPE_REMOVE", IN_DELETE | IN_DELETE_SELF, false},
    {"EVENT_TYPE_RENAME", IN_MOVED_FROM | IN_MOVE_SELF, false},
};

#define WATCH_MASK (IN_CREATE | IN_MOVE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF)
#define ANNOUNCED_MAX 65536

struct directory {
    int id;
    char name[]; /* Relative to the root, whose own is empty. */
};

struct watcher {
    int fd;
    char *root;
    struct watcher_options options;
    void *directories; /* A tsearch() tree, by id. */
    struct entry_context context;
    json_t *announced; /* The names that a walk has reported as created, which the kernel's queue may have too. */
    uint32_t write_cookie, write_mask; /* Of the latest rename of a temporary file, and what that stands for. */
};

static int compare_ids(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static struct directory *find_directory(struct watcher *watcher, int id)
{
    struct directory **found = tfind(&id, &watcher->directories, compare_ids);
    return found ? *found : NULL;
}

static void forget_directory(struct watcher *watcher, int id)
{
    struct directory *directory = find_directory(watcher, id);
    tdelete(&id, &watcher->directories, compare_ids);
    free(directory);
}

static void add_event(struct watcher *watcher, json_t *events, const char *name, const struct event_type *type)
{
    json_t *entry = NULL;
    if (watcher->options.with_entries && type->has_entry) {
        cleanup_free char *path = entry_join(watcher->root, name);
        entry_describe(&watcher->context, path, &entry, NULL);
    }
    json_array_append_new(events, json_pack("{s:o, s:s, s:o*}", "name", json_text(isempty(name) ? "." : name), "type",
                                            type->name, "entry", entry));
}

static bool is_temporary(const char *name)
{
    return startswith(name, TEMPORARY_NEW) || startswith(name, TEMPORARY_OVER);
}

/* With `events`, what the directory holds is reported as created: it was filled before we could watch it. */
static int add_directory(struct watcher *watcher, const char *name, json_t *events, struct error *err)
{
    if (!isempty(name) && globs_match(watcher->options.pruned, name))
        return 0;
    cleanup_free char *path = entry_join(watcher->root, name);
    int id = inotify_add_watch(watcher->fd, path, WATCH_MASK | IN_ONLYDIR | (isempty(name) ? 0 : IN_DONT_FOLLOW));
    if (id < 0 && errno == ENOSPC)
        return error_say(err, ENOBUFS, "cannot watch %s: the sandbox has too many watches", path);
    if (id < 0) /* A subdirectory may be gone already. */
        return isempty(name) ? error_set(err, errno, "watch %s", path) : 0;

    forget_directory(watcher, id);
    struct directory *directory = xzalloc(sizeof(*directory) + strlen(name) + 1);
    directory->id = id;
    memcpy(directory->name, name, strlen(name) + 1);
    tsearch(directory, &watcher->directories, compare_ids);

    cleanup_strv char **children = NULL;
    if (!watcher->options.recursive || dir_list(AT_FDCWD, path, &children, NULL) < 0)
        return 0;
    for (char **child = children; *child; child++) {
        cleanup_free char *child_name = entry_join(name, *child), *child_path = entry_join(path, *child);
        if (events && !is_temporary(*child)) {
            add_event(watcher, events, child_name, &event_types[0]);
            json_object_set_new_nocheck(watcher->announced, child_name, json_null());
        }
        int r = entry_is_directory(child_path) ? add_directory(watcher, child_name, events, err) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

struct subtree {
    int fd;
    const char *name;
};

static void unwatch_if_within(const void *node, VISIT visit, void *data)
{
    const struct directory *directory = *(struct directory *const *)node;
    const struct subtree *subtree = data;
    const char *rest = startswith(directory->name, subtree->name);
    if ((visit == postorder || visit == leaf) && rest && (*rest == '\0' || *rest == '/'))
        inotify_rm_watch(subtree->fd, directory->id);
}

/* The event's mask as the client should see it, which is 0 if it should not. */
static uint32_t mask_of(struct watcher *watcher, const struct inotify_event *event, const char *name)
{
    uint32_t mask = event->mask;
    if (event->len > 0 && is_temporary(event->name)) {
        if (mask & IN_MOVED_FROM) {
            watcher->write_cookie = event->cookie;
            watcher->write_mask = startswith(event->name, TEMPORARY_OVER) ? IN_MODIFY : IN_CREATE;
        }
        return 0;
    }
    if ((mask & IN_MOVED_TO) && watcher->write_mask != 0 && event->cookie == watcher->write_cookie)
        mask = watcher->write_mask;
    bool announced = (mask & (IN_CREATE | IN_DELETE | IN_MOVE)) && json_object_del(watcher->announced, name) == 0;
    return announced && (mask & IN_CREATE) ? 0 : mask;
}

static int handle_event(struct watcher *watcher, const struct inotify_event *event, json_t *events, struct error *err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return error_say(err, ENOBUFS, "changes in %s came faster than they were read, and some are lost",
                         watcher->root);
    if (event->mask & IN_IGNORED)
        forget_directory(watcher, event->wd);
    const struct directory *directory = find_directory(watcher, event->wd);
    /* What happens to a subdirectory itself is reported by its parent. */
    if (!directory || (event->len == 0 && !isempty(directory->name)))
        return 0;

    cleanup_free char *name = entry_join(directory->name, event->len > 0 ? event->name : "");
    uint32_t mask = mask_of(watcher, event, name);
    for (const struct event_type *type = event_types; type < event_types + ARRAY_SIZE(event_types); type++)
        if (mask & type->mask)
            add_event(watcher, events, name, type);

    if (!watcher->options.recursive || !(mask & IN_ISDIR))
        return 0;
    if (mask & IN_MOVED_FROM) {
        twalk_r(watcher->directories, unwatch_if_within, &(struct subtree){watcher->fd, name});
        json_object_clear(watcher->announced); /* Those below it are free for other files. */
    }
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return add_directory(watcher, name, mask & IN_CREATE ? events : NULL, err);
    return 0;
}

int watcher_read(struct watcher *watcher, json_t *events, struct error *err)
{
    _Alignas(struct inotify_event) char batch[KIB(16)];
    ssize_t size = read(watcher->fd, batch, sizeof(batch));
    if (size < 0)
        return errno == EAGAIN ? 0 : error_set(err, errno, "read changes");
    for (ssize_t offset = 0; offset < size;) {
        const struct inotify_event *event = (const void *)(batch + offset);
        int r = handle_event(watcher, event, events, err);
        if (r < 0)
            return r;
        offset += (ssize_t)(sizeof(*event) + event->len);
    }
    int queued;
    size_t announced = json_object_size(watcher->announced);
    if (announced > ANNOUNCED_MAX || (announced > 0 && ioctl(watcher->fd, FIONREAD, &queued) == 0 && queued == 0))
        json_object_clear(watcher->announced);
    return 1;
}

int watcher_rescan(struct watcher *watcher, struct error *err)
{
    return add_directory(watcher, "", NULL, err);
}

static int check_root(const char *path, bool allow_network, struct error *err)
{
    static const uint32_t network[] = {NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, SMB2_SUPER_MAGIC, CIFS_SUPER_MAGIC,
                                       FUSE_SUPER_MAGIC};
    struct stat st;
    struct statfs filesystem;
    if (stat(path, &st) < 0 || statfs(path, &filesystem) < 0)
        return error_set(err, errno, "%s", path);
    if (!S_ISDIR(st.st_mode))
        return error_say(err, EINVAL, "%s is not a directory", path);
    for (size_t i = 0; i < ARRAY_SIZE(network) && !allow_network; i++)
        if ((uint32_t)filesystem.f_type == network[i])
            return error_say(err, EINVAL, "%s is on a network filesystem, where changes can be missed", path);
    return 0;
}

int watcher_new(const char *path, const struct watcher_options *options, struct watcher **ret, struct error *err)
{
    int r = check_root(path, options->allow_network, err);
    if (r < 0)
        return r;
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    if (fd < 0)
        return error_set(err, errno, "cannot add a watcher");

    struct watcher *watcher = xzalloc(sizeof(*watcher));
    *watcher = (struct watcher){.fd = fd, .root = xstrdup(path), .options = *options, .announced = json_object()};
    r = add_directory(watcher, "", NULL, err);
    if (r < 0) {
        watcher_free(watcher);
        return r;
    }
    *ret = watcher;
    return 0;
}

void watcher_free(struct watcher *watcher)
{
    if (!watcher)
        return;
    tdestroy(watcher->directories, free);
    close(watcher->fd);
    json_decref(watcher->announced);
    free(watcher->root);
    free(watcher);
}

int watcher_fd(const struct watcher *watcher)
{
    return watcher->fd;
}
