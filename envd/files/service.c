#include "envd/files/service.h"

#include "common/file.h"
#include "envd/files/entry.h"
#include "envd/files/watch.h"

#define LISTING_MAX MIB(64)

static int reply_entry(struct rpc *rpc, const char *path, struct error *err)
{
    json_t *entry;
    int r = entry_describe(&(struct entry_context){.brief = rpc->legacy}, path, &entry, err);
    if (r < 0)
        return r;
    cleanup_json json_t *reply = json_pack("{s:o}", "entry", entry);
    json_write(&rpc->reply, reply);
    return 0;
}

static int call_stat(struct rpc *rpc, struct error *err)
{
    struct user user;
    cleanup_free char *path = NULL;
    int r = rpc_user_path(rpc, "path", &user, &path, err);
    return r < 0 ? r : reply_entry(rpc, path, err);
}

static int call_make_dir(struct rpc *rpc, struct error *err)
{
    struct user user;
    cleanup_free char *path = NULL;
    int r = rpc_user_path(rpc, "path", &user, &path, err);
    if (r < 0)
        return r;
    struct stat st;
    if (stat(path, &st) == 0 && S_ISDIR(st.st_mode))
        return error_say(err, EEXIST, "directory already exists: %s", path);
    r = dir_make(path, 0755, user.uid, user.gid, err);
    return r < 0 ? r : reply_entry(rpc, path, err);
}

static int call_move(struct rpc *rpc, struct error *err)
{
    struct user user;
    cleanup_free char *source = NULL, *destination = NULL;
    int r = rpc_user_path(rpc, "source", &user, &source, err);
    if (r >= 0)
        r = rpc_user_path(rpc, "destination", &user, &destination, err);
    if (r < 0)
        return r;
    struct stat st;
    if (lstat(source, &st) < 0)
        return error_set(err, errno, "%s", source);
    r = user_make_parents(&user, destination, err);
    if (r < 0)
        return r;
    if (rename(source, destination) < 0)
        return error_set(err, errno, "move %s to %s", source, destination);
    return reply_entry(rpc, destination, err);
}

static int call_remove(struct rpc *rpc, struct error *err)
{
    struct user user;
    cleanup_free char *path = NULL;
    int r = rpc_user_path(rpc, "path", &user, &path, err);
    return r < 0 ? r : tree_remove(path, err);
}

struct listing {
    struct entry_context context;
    struct buf *out; /* Written as it goes: a tree of objects would take ten times the memory. */
    size_t count;
};

static int list(struct listing *listing, const char *directory, int64_t depth, struct error *err)
{
    cleanup_strv char **names = NULL;
    int r = dir_list(AT_FDCWD, directory, &names, err);
    for (size_t i = 0; r >= 0 && names[i]; i++) {
        cleanup_free char *path = entry_join(directory, names[i]);
        cleanup_json json_t *entry = NULL;
        if (entry_describe(&listing->context, path, &entry, NULL) < 0)
            continue; /* Removed since we read the directory. */
        if (listing->count++ > 0)
            buf_puts(listing->out, ",");
        json_write(listing->out, entry);
        if (listing->out->size > LISTING_MAX)
            return error_say(err, ENOBUFS, "the listing is larger than %d MiB: ask for less depth",
                             (int)(LISTING_MAX >> 20));
        if (depth > 1 && entry_is_directory(path) && list(listing, path, depth - 1, err) == -ENOBUFS)
            return -ENOBUFS;
    }
    return r;
}

static int call_list_dir(struct rpc *rpc, struct error *err)
{
    struct user user;
    cleanup_free char *path = NULL;
    int64_t depth = 1;
    int r = json_read_int(rpc->request, "depth", 0, UINT32_MAX, &depth, err);
    if (r >= 0)
        r = rpc_user_path(rpc, "path", &user, &path, err);
    if (r < 0)
        return r;
    buf_puts(&rpc->reply, "{\"entries\":[");
    r = list(&(struct listing){.context.brief = rpc->legacy, .out = &rpc->reply}, path, depth, err);
    buf_puts(&rpc->reply, "]}");
    return r;
}

const struct rpc_method filesystem_methods[] = {
    {"Stat", RPC_UNARY, call_stat, NULL, "path"},
    {"MakeDir", RPC_UNARY, call_make_dir, NULL, "path"},
    {"Move", RPC_UNARY, call_move, NULL, "source destination"},
    {"Remove", RPC_UNARY, call_remove, NULL, "path"},
    {"ListDir", RPC_UNARY, call_list_dir, NULL, "path depth"},
    {"WatchDir", RPC_SERVER_STREAM, watch_arm, watch_stream, "path recursive includeEntry allowNetworkMounts"},
    {"CreateWatcher", RPC_UNARY, watch_arm, watch_register, "path recursive includeEntry allowNetworkMounts"},
    {"GetWatcherEvents", RPC_UNARY, NULL, watch_poll, "watcherId"},
    {"RemoveWatcher", RPC_UNARY, NULL, watch_remove, "watcherId"},
    {0},
};
