/* The monitor of changes: a watcher on each root, feeding one journal. A thread sets it up, since that walks the trees,
 * and from then on it is the loop's. */
#include <inttypes.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "envd/files/glob.h"
#include "envd/files/journal.h"
#include "envd/files/verb.h"
#include "envd/files/watcher.h"

/* More than the kernel queues, yet an end for a report during a flood. */
#define CATCH_UP_READS 512

static const char *const default_roots[] = {"/home/user", "/tmp"};
static const char default_excludes[] = "{.git,.hg,.svn,node_modules,__pycache__,.venv,.cache,.npm,.mypy_cache,"
                                       ".pytest_cache,.ruff_cache}";

static const struct {
    const char *name, *event;
} kinds[CHANGE_KINDS] = {
    [CHANGE_CREATED] = {"created", "EVENT_TYPE_CREATE"}, [CHANGE_MODIFIED] = {"modified", "EVENT_TYPE_WRITE"},
    [CHANGE_REMOVED] = {"removed", "EVENT_TYPE_REMOVE"}, [CHANGE_RENAMED] = {"renamed", "EVENT_TYPE_RENAME"},
    [CHANGE_CHMOD] = {"chmod", "EVENT_TYPE_CHMOD"},
};

struct root {
    struct monitor *monitor;
    char *path;
    struct watcher *watcher;
    struct watch *readiness;
    TAILQ_ENTRY(root) link;
};

struct monitor {
    char id[17];
    json_t *settings;
    char **includes, **excludes;
    TAILQ_HEAD(, root) roots;
    struct change_journal journal;
    bool blind; /* Some part of a root is not watched. */
};

static struct monitor *current;

static void monitor_free(void *data)
{
    struct monitor *monitor = data;
    if (!monitor)
        return;
    change_journal_done(&monitor->journal);
    for (struct root *root = TAILQ_FIRST(&monitor->roots), *next; root; root = next) {
        next = TAILQ_NEXT(root, link);
        if (root->readiness)
            watch_release(root->readiness);
        watcher_free(root->watcher);
        free(root->path);
        free(root);
    }
    json_decref(monitor->settings);
    strv_free(monitor->includes);
    strv_free(monitor->excludes);
    free(monitor);
}

static void record(struct root *root, const char *path, enum change_kind kind)
{
    struct monitor *monitor = root->monitor;
    if (streq(path, ".") && (kind == CHANGE_REMOVED || kind == CHANGE_RENAMED))
        monitor->blind = true;
    if (!globs_match(monitor->excludes, path) && (!monitor->includes || globs_match(monitor->includes, path)))
        change_journal_add(&monitor->journal, root->path, path, kind);
}

/* Returns whether more may be waiting. */
static bool collect(struct root *root)
{
    struct monitor *monitor = root->monitor;
    cleanup_json json_t *events = json_array();
    int r = watcher_read(root->watcher, events, NULL);
    size_t i;
    json_t *event;
    json_array_foreach(events, i, event)
        for (enum change_kind kind = 0; kind < CHANGE_KINDS; kind++)
            if (streq(json_get_string(event, "type"), kinds[kind].event))
                record(root, json_get_string(event, "name"), kind);
    if (r < 0) {
        monitor->blind = monitor->blind || watcher_rescan(root->watcher, NULL) < 0;
        change_journal_miss(&monitor->journal);
    }
    return r != 0;
}

static void on_changes(void *data, int events)
{
    collect(data);
}

static int add_root(struct monitor *monitor, const char *path, struct error *err)
{
    struct root *root;
    TAILQ_FOREACH(root, &monitor->roots, link)
        if (streq(root->path, path))
            return 0;
    struct watcher *watcher;
    int r = watcher_new(path, &(struct watcher_options){.recursive = true, .pruned = monitor->excludes}, &watcher, err);
    if (r < 0)
        return r;
    root = xzalloc(sizeof(*root));
    *root = (struct root){.monitor = monitor, .path = xstrdup(path), .watcher = watcher};
    TAILQ_INSERT_TAIL(&monitor->roots, root, link);
    json_array_append_new(json_object_get(monitor->settings, "roots"), json_text(path));
    return 0;
}

static int add_roots(struct monitor *monitor, const struct verb_call *call, struct error *err)
{
    const json_t *roots = json_object_get(call->request, "roots");
    int r = 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(roots); i++) {
        cleanup_free char *path = NULL;
        r = user_resolve_path(&call->user, json_string_value(json_array_get(roots, i)), &path, err);
        if (r >= 0)
            r = add_root(monitor, path, err);
    }
    /* An image need not have the defaults. */
    for (size_t i = 0; r >= 0 && json_array_size(roots) == 0 && i < ARRAY_SIZE(default_roots); i++)
        r = access(default_roots[i], F_OK) < 0 ? 0 : add_root(monitor, default_roots[i], err);
    return r;
}

static int add_globs(char ***globs, const json_t *patterns, struct error *err)
{
    int r = 0;
    for (size_t i = 0; r >= 0 && i < json_array_size(patterns); i++)
        r = globs_add(globs, json_string_value(json_array_get(patterns, i)), err);
    return r;
}

int changes_arm(struct verb_call *call, struct error *err)
{
    struct monitor *monitor = xzalloc(sizeof(*monitor));
    call->data = monitor;
    call->release = monitor_free;
    hex_random(monitor->id, sizeof(monitor->id));
    TAILQ_INIT(&monitor->roots);
    change_journal_init(&monitor->journal);
    monitor->settings = json_copy(call->request);
    json_object_del(monitor->settings, "user");
    json_object_set_new(monitor->settings, "roots", json_array());

    int r = add_globs(&monitor->includes, json_object_get(call->request, "include_globs"), err);
    if (r >= 0)
        r = add_globs(&monitor->excludes, json_object_get(call->request, "exclude_globs"), err);
    if (r >= 0 && json_is_true(json_object_get(call->request, "use_default_excludes")))
        r = globs_add(&monitor->excludes, default_excludes, err);
    return r < 0 ? r : add_roots(monitor, call, err);
}

static void catch_up(void)
{
    struct root *root;
    TAILQ_FOREACH(root, &current->roots, link)
        for (int reads = 0; reads < CATCH_UP_READS && collect(root); reads++)
            continue;
}

static int reply_status(struct verb_call *call, bool overflowed, struct error *err)
{
    if (!current)
        return verb_reply_line(call, json_pack("{s:b}", "enabled", false), err);
    const struct change_journal *journal = &current->journal;
    return verb_reply_line(
        call,
        json_pack("{s:b, s:I, s:I, s:o, s:b}", "enabled", true, "observed", (json_int_t)(journal->began / 1000),
                  "retained", (json_int_t)(MAX(journal->began, journal->lost) / 1000), "cursor",
                  json_sprintf("%s-%" PRId64, current->id, journal->latest), "overflowed", overflowed),
        err);
}

int changes_enable(struct verb_call *call, struct error *err)
{
    struct monitor *armed = call->data;
    if (current)
        catch_up();
    /* A repeat keeps the journal, so that a retry loses nothing. */
    if (!current || current->blind || !json_equal(current->settings, armed->settings)) {
        call->data = current;
        current = armed;
        struct root *root;
        TAILQ_FOREACH(root, &current->roots, link)
            root->readiness = watch_new(watcher_fd(root->watcher), UV_READABLE, on_changes, root);
    }
    return reply_status(call, false, err);
}

int changes_disable(struct verb_call *call, struct error *err)
{
    monitor_free(TAKE(current));
    return reply_status(call, false, err);
}

/* Finds the stamp after which changes are asked for. Returns 1 if the cursor is an earlier monitor's. */
static int read_start(const json_t *request, int64_t *ret, struct error *err)
{
    const char *cursor = json_get_string(request, "cursor");
    const json_t *since = json_object_get(request, "since"), *window = json_object_get(request, "window");
    *ret = 0;
    if (!cursor) {
        int64_t time = window ? clock_wall() - json_integer_value(window) : json_integer_value(since);
        *ret = MAX(time * 1000 - 1, 0);
        return 0;
    }
    int64_t stamp;
    const char *dash = strchr(cursor, '-');
    if (!dash || dash - cursor != sizeof(current->id) - 1 || parse_int(dash + 1, 0, INT64_MAX, &stamp) < 0)
        return error_say(err, EINVAL, "the cursor is not one that files:modified gave");
    if (!current || !startswith(cursor, current->id))
        return 1;
    *ret = stamp;
    return 0;
}

static json_t *describe(const struct change *change, int64_t after)
{
    json_t *names = json_array();
    for (enum change_kind kind = 0; kind < CHANGE_KINDS; kind++)
        if (change->stamps[kind] > after)
            json_array_append_new(names, json_string(kinds[kind].name));
    return json_pack("{s:o, s:o, s:I, s:o}", "root", json_text(change->root), "path", json_text(change->path), "time",
                     (json_int_t)(change->stamp / 1000), "kinds", names);
}

int changes_report(struct verb_call *call, struct error *err)
{
    int64_t after;
    int stale = read_start(call->request, &after, err);
    if (stale < 0 || !current)
        return stale < 0 ? stale : reply_status(call, false, err);

    catch_up(); /* So that a change made just before this call is in its answer. */
    int r = reply_status(call, stale || current->blind || after < current->journal.lost, err);
    const struct change *change;
    TAILQ_FOREACH(change, &current->journal.changes, link)
        if (r >= 0 && change->stamp > after)
            r = verb_reply_line(call, describe(change, after), err);
    return r;
}
