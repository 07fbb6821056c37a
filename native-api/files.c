/* The file verbs. Each checks what needs no look into the sandbox, so that a bad request wakes nothing, and hands the
 * rest to envd. */
#include <ctype.h>

#include "common/clock.h"
#include "envd/protocol.h"
#include "native-api/files_render.h"
#include "native-api/guest.h"

#define PATH_BYTES_MAX 4096
#define DATA_MAX MIB(16)
#define WRITE_BODY_MAX 23134210
#define BATCH_ENTRIES_MAX 256
#define BATCH_BYTES_MAX MIB(3)
#define BATCH_BODY_MAX 6553600
#define ROOTS_MAX 16
#define GLOB_COUNT_MAX 64
#define GLOB_BYTES_MAX 1024
#define SHORT_REPLY_MAX KIB(64)

/* Those of ASCII, and U+0080 to U+009F. */
static bool has_control(const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] < 0xa0))
            return true;
    return false;
}

static int check_path(struct request *request, const char *field, const char *path, struct error *err)
{
    if (isempty(path) || strlen(path) > PATH_BYTES_MAX)
        return refuse_field(request, field, err, "a path must have 1 to %d bytes", PATH_BYTES_MAX);
    if (has_control(path))
        return refuse_field(request, field, err, "a path must hold no control characters");
    if ((isalpha((unsigned char)path[0]) && path[1] == ':') || startswith(path, "//") || startswith(path, "\\\\"))
        return refuse_field(request, field, err, "a path must not be in the style of Windows");
    return 0;
}

static int check_member(struct request *request, const char *field, struct error *err)
{
    return check_path(request, field, json_get_string(request->body, field), err);
}

/* envd folds the end of "d/" away, and would write a file "d". */
static int check_file_path(struct request *request, const char *field, const char *path, struct error *err)
{
    if (check_path(request, field, path, err) < 0)
        return -EINVAL;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (isempty(name) || streq(name, ".") || streq(name, ".."))
        return refuse_field(request, field, err, "the path names a directory, which cannot be written");
    return 0;
}

static int check_base64(struct request *request, const char *field, const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    const char *end = text + strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    if (json_string_length(value) % 4 != 0 || (*end && !streq(end, "=") && !streq(end, "==")))
        return refuse_field(request, field, err, "'data_base64' must be standard base64, with padding");
    return 0;
}

static void set_default(struct request *request, const char *key, json_t *value)
{
    if (json_object_get(request->body, key))
        json_decref(value);
    else
        json_object_set_new(request->body, key, value);
}

static int on_reply(struct request *request, int status, const struct buf *reply, struct error *err)
{
    if (status != 200) {
        int r = files_read_failure(status, *reply, err);
        if (r == -ENOENT)
            request_detail(request, "resource", "path");
        if (r == -EKEYREJECTED)
            return refuse_field(request, "user", err, "the sandbox has no such user");
        return r;
    }
    file_renderer *render = request->data;
    if (!render) {
        if (reply->size > (size_t)json_get_count(request->body, "length", 0))
            return files_refuse_reply(err);
        reply_bytes(request, "application/octet-stream", reply);
        return 0;
    }
    json_t *body;
    int r = render(request->body, *reply, &body, err);
    if (r >= 0)
        reply_json(request, 200, body);
    return r;
}

/* Without a renderer, the reply is the bytes of a read. */
static int forward(struct request *request, size_t reply_max, file_renderer *render)
{
    cleanup_free char *path = xasprintf(ENVD_FILES_PREFIX "%s", strrchr(request->route->pattern, ':') + 1);
    request->data = render;
    guest_call(request, path, json_incref(request->body), reply_max, on_reply);
    return 0;
}

/* A fork inherits the guest's memory of keys, and must not take them for its own. */
static int forward_keyed(struct request *request, file_renderer *render)
{
    cleanup_free char *scoped = xasprintf("%s %s", request->sandbox, request->key);
    char key[DIGEST_SIZE];
    json_object_set_new(request->body, "key", json_string(digest_of(scoped, strlen(scoped), key)));
    json_object_set_new(request->body, "fingerprint", json_string(request->fingerprint));
    return forward(request, SHORT_REPLY_MAX, render);
}

static int handle_stat(struct request *request, struct error *err)
{
    int r = check_member(request, "path", err);
    return r < 0 ? r : forward(request, SHORT_REPLY_MAX, files_render_stat);
}

static int handle_list(struct request *request, struct error *err)
{
    set_default(request, "depth", json_integer(1));
    if (json_get_count(request->body, "depth", 0) == 0)
        return refuse_field(request, "depth", err, "'depth' must be at least 1");
    int r = check_member(request, "path", err);
    return r < 0 ? r : forward(request, ENVD_FILES_REPLY_MAX, files_render_list);
}

static int handle_read(struct request *request, struct error *err)
{
    int64_t length = json_get_count(request->body, "length", 0);
    if (length < 1 || length > DATA_MAX)
        return refuse_field(request, "length", err, "'length' must be from 1 to %d", (int)DATA_MAX);
    int r = check_member(request, "path", err);
    return r < 0 ? r : forward(request, (size_t)MAX(length, SHORT_REPLY_MAX), NULL);
}

static int handle_write(struct request *request, struct error *err)
{
    const json_t *data = json_object_get(request->body, "data_base64");
    if (check_file_path(request, "path", json_get_string(request->body, "path"), err) < 0 ||
        check_base64(request, "data_base64", data, err) < 0)
        return -EINVAL;
    if (files_data_size(data) > DATA_MAX)
        return refuse_field(request, "data_base64", err, "a write takes at most %d MiB", (int)(DATA_MAX >> 20));
    return forward_keyed(request, files_render_write);
}

static int handle_write_batch(struct request *request, struct error *err)
{
    json_t *entries = json_object_get(request->body, "entries"), *entry;
    if (json_array_size(entries) > BATCH_ENTRIES_MAX)
        return refuse_field(request, "entries", err, "a batch takes at most %d entries", BATCH_ENTRIES_MAX);
    size_t i, bytes = 0;
    json_array_foreach(entries, i, entry) {
        const char *path = json_get_string(entry, "path");
        const json_t *data = json_object_get(entry, "data_base64");
        if (check_file_path(request, "entries", path, err) < 0 || check_base64(request, "entries", data, err) < 0)
            return error_wrap(err, -EINVAL, "entry %zu", i);
        if (json_get_flag(entry, "append", false) && json_get_flag(request->body, "parents", false))
            return refuse_field(request, "parents", err, "a batch with 'parents' cannot append");
        bytes += strlen(path) + files_data_size(data);
    }
    if (bytes > BATCH_BYTES_MAX)
        return refuse_field(request, "entries", err, "a batch takes at most %d MiB of data and paths",
                            (int)(BATCH_BYTES_MAX >> 20));
    return forward_keyed(request, files_render_batch);
}

static int handle_remove(struct request *request, struct error *err)
{
    int r = check_member(request, "path", err);
    return r < 0 ? r : forward_keyed(request, files_render_ok);
}

static int handle_mkdir(struct request *request, struct error *err)
{
    set_default(request, "parents", json_true());
    int r = check_member(request, "path", err);
    return r < 0 ? r : forward_keyed(request, files_render_ok);
}

static int handle_rename(struct request *request, struct error *err)
{
    if (check_member(request, "old_path", err) < 0 || check_member(request, "new_path", err) < 0)
        return -EINVAL;
    return forward_keyed(request, files_render_ok);
}

static int check_globs(struct request *request, const char *field, struct error *err)
{
    json_t *globs = json_object_get(request->body, field), *glob;
    if (json_array_size(globs) > GLOB_COUNT_MAX)
        return refuse_field(request, field, err, "'%s' takes at most %d globs", field, GLOB_COUNT_MAX);
    size_t i;
    json_array_foreach(globs, i, glob)
        if (json_string_length(glob) == 0 || json_string_length(glob) > GLOB_BYTES_MAX)
            return refuse_field(request, field, err, "a glob must have 1 to %d bytes", GLOB_BYTES_MAX);
    set_default(request, field, json_array());
    return 0;
}

static int handle_changes_enable(struct request *request, struct error *err)
{
    if (!json_get_flag(request->body, "enabled", true))
        return refuse_field(request, "enabled", err, "'enabled' must be true: use files:changes_disable");
    json_t *roots = json_object_get(request->body, "roots"), *root;
    if (json_array_size(roots) > ROOTS_MAX)
        return refuse_field(request, "roots", err, "'roots' takes at most %d paths", ROOTS_MAX);
    size_t i;
    json_array_foreach(roots, i, root)
        if (check_path(request, "roots", json_string_value(root), err) < 0)
            return -EINVAL;
    if (check_globs(request, "include_globs", err) < 0 || check_globs(request, "exclude_globs", err) < 0)
        return -EINVAL;
    json_object_del(request->body, "enabled");
    set_default(request, "use_default_excludes", json_true());
    return forward(request, SHORT_REPLY_MAX, files_render_monitoring);
}

static int handle_changes_disable(struct request *request, struct error *err)
{
    return forward(request, SHORT_REPLY_MAX, files_render_monitoring);
}

static int handle_modified(struct request *request, struct error *err)
{
    const char *since = json_get_string(request->body, "since"), *cursor = json_get_string(request->body, "cursor");
    int64_t time, window = json_get_count(request->body, "window_seconds", -1);
    if ((window >= 0) + !!since + !!cursor > 1)
        return error_say(err, EINVAL, "give at most one of 'window_seconds', 'since' and 'cursor'");
    if (cursor && !files_cursor_valid(cursor))
        return refuse_field(request, "cursor", err, "the cursor is not one that files:modified gave");
    if (since && rfc3339_parse(since, &time) < 0)
        return refuse_field(request, "since", err, "'since' must be a time as in RFC 3339");
    if (since)
        json_object_set_new(request->body, "since", json_integer(time));
    if (window >= 0)
        json_object_set_new(request->body, "window", json_integer(SECONDS(MIN(window, UINT32_MAX))));
    return forward(request, ENVD_FILES_REPLY_MAX, files_render_modified);
}

/* Every verb takes a user. */
#define FIELDS(...) ((const struct field[]){__VA_ARGS__, {.name = "user", .type = FIELD_STRING}, {0}})
#define REQUIRED(key, kind)                                    \
    {                                                          \
        .name = (key), .type = (kind), .flags = FIELD_REQUIRED \
    }
#define OPTIONAL(key, kind)           \
    {                                 \
        .name = (key), .type = (kind) \
    }
#define PATH REQUIRED("path", FIELD_STRING)
#define FILE_CONTENT PATH, REQUIRED("data_base64", FIELD_STRING), OPTIONAL("append", FIELD_BOOL)

static const struct field user_fields[] = {OPTIONAL("user", FIELD_STRING), {0}};
static const struct field entry_fields[] = {FILE_CONTENT, {0}};

#define FILES "/v1/sandboxes/{id}/files"

const struct route file_routes[] = {
    {"POST", FILES ":stat", handle_stat, 0, FIELDS(PATH), 0},
    {"POST", FILES ":list", handle_list, 0, FIELDS(PATH, OPTIONAL("depth", FIELD_COUNT)), 0},
    {"POST", FILES ":read", handle_read, 0,
     FIELDS(PATH, OPTIONAL("offset", FIELD_COUNT), REQUIRED("length", FIELD_COUNT)), 0},
    {"POST", FILES ":write", handle_write, ROUTE_KEYED, FIELDS(FILE_CONTENT, OPTIONAL("parents", FIELD_BOOL)),
     WRITE_BODY_MAX},
    {"POST", FILES ":write_batch", handle_write_batch, ROUTE_KEYED,
     FIELDS({"entries", FIELD_OBJECTS, FIELD_REQUIRED, entry_fields, NULL}, OPTIONAL("parents", FIELD_BOOL)),
     BATCH_BODY_MAX},
    {"POST", FILES ":mkdir", handle_mkdir, ROUTE_KEYED, FIELDS(PATH, OPTIONAL("parents", FIELD_BOOL)), 0},
    {"POST", FILES ":remove", handle_remove, ROUTE_KEYED, FIELDS(PATH, OPTIONAL("recursive", FIELD_BOOL)), 0},
    {"POST", FILES ":rename", handle_rename, ROUTE_KEYED,
     FIELDS(REQUIRED("old_path", FIELD_STRING), REQUIRED("new_path", FIELD_STRING)), 0},
    {"POST", FILES ":changes_enable", handle_changes_enable, ROUTE_KEYED | ROUTE_BODY_OPTIONAL,
     FIELDS(OPTIONAL("enabled", FIELD_BOOL), OPTIONAL("roots", FIELD_STRINGS), OPTIONAL("include_globs", FIELD_STRINGS),
            OPTIONAL("exclude_globs", FIELD_STRINGS), OPTIONAL("use_default_excludes", FIELD_BOOL)),
     0},
    {"POST", FILES ":changes_disable", handle_changes_disable, ROUTE_KEYED | ROUTE_BODY_OPTIONAL, user_fields, 0},
    {"POST", FILES ":modified", handle_modified, ROUTE_BODY_OPTIONAL,
     FIELDS(OPTIONAL("window_seconds", FIELD_COUNT), OPTIONAL("since", FIELD_STRING), OPTIONAL("cursor", FIELD_STRING)),
     0},
    {0},
};
