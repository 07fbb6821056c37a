#include "native-api/files_render.h"

#include "envd/protocol.h"
#include "native-api/shape.h"
#include "native-api/values.h"

/* Parsed, JSON can take a hundred times its size. So a reply is parsed a line at a time, and these are short. */
#define LINE_BYTES_MAX KIB(64)
#define KINDS_MAX 5
#define CURSOR_MAX 64

/* What an errno of the guest's is to reply_error(). Any other is the guest's own fault. */
static const struct {
    const char *names;
    int code;
} failures[] = {
    {"EINVAL EISDIR ENOTDIR ELOOP ENAMETOOLONG E2BIG EFBIG ESPIPE ENXIO ERANGE", EINVAL},
    {"EKEYREJECTED", EKEYREJECTED},
    {"EACCES EPERM EROFS", EPERM},
    {"ENOENT ESRCH", ENOENT},
    {"EEXIST ENOTEMPTY EBUSY ETXTBSY EXDEV EMLINK", EBUSY},
    {"ENOTUNIQ", EEXIST},
    {"ENOSPC EDQUOT", ENOTSUP},
    {"ENOBUFS EMFILE ENFILE", EMFILE},
    {"ENOMEM EAGAIN", EAGAIN},
};

static const struct field failure_fields[] = {
    {"errno", FIELD_STRING, 0, NULL, NULL},
    {"message", FIELD_STRING, FIELD_REQUIRED, NULL, NULL},
    {0},
};

static const struct field entry_fields[] = {
    {"path", FIELD_STRING, FIELD_REQUIRED, NULL, NULL},
    {"type", FIELD_STRING, FIELD_REQUIRED, NULL, "file directory symlink other"},
    {"size", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"mode", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"time", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"uid", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"gid", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"links", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"target", FIELD_STRING, 0, NULL, NULL},
    {0},
};

static const struct field status_fields[] = {
    {"enabled", FIELD_BOOL, FIELD_REQUIRED, NULL, NULL},
    {"observed", FIELD_COUNT, 0, NULL, NULL},
    {"retained", FIELD_COUNT, 0, NULL, NULL},
    {"cursor", FIELD_STRING, 0, NULL, NULL},
    {"overflowed", FIELD_BOOL, 0, NULL, NULL},
    {0},
};

static const struct field change_fields[] = {
    {"root", FIELD_STRING, FIELD_REQUIRED, NULL, NULL},
    {"path", FIELD_STRING, FIELD_REQUIRED, NULL, NULL},
    {"time", FIELD_COUNT, FIELD_REQUIRED, NULL, NULL},
    {"kinds", FIELD_STRINGS, FIELD_REQUIRED, NULL, "created modified removed renamed chmod"},
    {0},
};

size_t files_data_size(const json_t *data)
{
    size_t size = json_string_length(data);
    const char *end = json_string_value(data) + size;
    return size < 4 ? 0 : size / 4 * 3 - (end[-1] == '=') - (end[-2] == '=');
}

bool files_cursor_valid(const char *cursor)
{
    return !isempty(cursor) && strlen(cursor) <= CURSOR_MAX && !cursor[strspn(cursor, "0123456789abcdef-")];
}

int files_refuse_reply(struct error *err)
{
    return error_say(err, EAGAIN, "the sandbox's agent gave a malformed reply");
}

static int take_line(struct buf *rest, const struct field *fields, json_t **ret, struct error *err)
{
    const char *line = buf_data(rest), *newline = memchr(line, '\n', rest->size);
    size_t size = newline ? (size_t)(newline - line) + 1 : rest->size;
    cleanup_json json_t *value = NULL;
    if (size > LINE_BYTES_MAX || json_parse_object(line, size, &value, err) < 0 ||
        shape_check(value, fields, true, NULL, err) < 0)
        return files_refuse_reply(err);
    buf_consume(rest, size);
    *ret = TAKE(value);
    return 0;
}

int files_read_failure(int status, struct buf reply, struct error *err)
{
    cleanup_json json_t *failure = NULL;
    if (status != ENVD_FILES_FAILED || take_line(&reply, failure_fields, &failure, err) < 0 ||
        isempty(json_get_string(failure, "message")))
        return files_refuse_reply(err);
    int code = EIO;
    for (size_t i = 0; i < ARRAY_SIZE(failures); i++)
        if (words_contain(failures[i].names, json_get_string(failure, "errno") ?: ""))
            code = failures[i].code;
    return error_say(err, code, "%s", json_get_string(failure, "message"));
}

/* Each returns NULL for a line that makes no sense. */
typedef json_t *line_renderer(const json_t *line);

static json_t *render_entry(const json_t *line)
{
    const char *path = json_get_string(line, "path");
    json_int_t mode = json_get_count(line, "mode", 0), links = json_get_count(line, "links", 0);
    json_int_t uid = json_get_count(line, "uid", 0), gid = json_get_count(line, "gid", 0);
    if (path[0] != '/' || mode > 07777 || uid > UINT32_MAX || gid > UINT32_MAX)
        return NULL;
    return json_pack("{s:s, s:s, s:s, s:I, s:I, s:o, s:I, s:I, s:s?, s:I}", "path", path, "name",
                     path[1] ? strrchr(path, '/') + 1 : path, "file_type", json_get_string(line, "type"), "size_bytes",
                     (json_int_t)json_get_count(line, "size", 0), "mode", mode, "modified_at",
                     json_time(json_get_count(line, "time", 0)), "owner_uid", uid, "owner_gid", gid, "symlink_target",
                     json_get_string(line, "target"), "link_count", links);
}

static json_t *render_change(const json_t *line)
{
    json_t *kinds = json_object_get(line, "kinds");
    if (json_array_size(kinds) > KINDS_MAX || json_get_string(line, "root")[0] != '/')
        return NULL;
    return json_pack("{s:s, s:s, s:o, s:O}", "path", json_get_string(line, "path"), "root",
                     json_get_string(line, "root"), "last_modified_at", json_time(json_get_count(line, "time", 0)),
                     "kinds", kinds);
}

static int render_lines(struct buf rest, const struct field *fields, line_renderer *render, json_t **ret,
                        struct error *err)
{
    cleanup_json json_t *items = json_array();
    while (rest.size > 0) {
        cleanup_json json_t *line = NULL;
        if (json_array_size(items) == ENVD_FILES_ENTRIES_MAX || take_line(&rest, fields, &line, err) < 0 ||
            json_array_append_new(items, render(line)) < 0)
            return files_refuse_reply(err);
    }
    *ret = TAKE(items);
    return 0;
}

int files_render_stat(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    cleanup_json json_t *entries = NULL;
    if (render_lines(reply, entry_fields, render_entry, &entries, err) < 0 || json_array_size(entries) != 1)
        return files_refuse_reply(err);
    *ret = json_pack("{s:O}", "entry", json_array_get(entries, 0));
    return 0;
}

int files_render_list(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    json_t *entries;
    int r = render_lines(reply, entry_fields, render_entry, &entries, err);
    if (r >= 0)
        *ret = json_pack("{s:o}", "entries", entries);
    return r;
}

int files_render_write(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    *ret = json_pack("{s:I}", "bytes_written", (json_int_t)files_data_size(json_object_get(asked, "data_base64")));
    return 0;
}

int files_render_batch(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    *ret = json_pack("{s:i}", "files_written", (int)json_array_size(json_object_get(asked, "entries")));
    return 0;
}

int files_render_ok(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    *ret = json_pack("{s:b}", "ok", true);
    return 0;
}

static json_t *render_status(const json_t *line)
{
    return json_pack("{s:b, s:o}", "monitoring_enabled", json_get_flag(line, "enabled", false), "observed_since",
                     json_time_or_null(json_get_count(line, "observed", 0)));
}

int files_render_monitoring(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    cleanup_json json_t *line = NULL;
    int r = take_line(&reply, status_fields, &line, err);
    if (r >= 0)
        *ret = render_status(line);
    return r;
}

int files_render_modified(const json_t *asked, struct buf reply, json_t **ret, struct error *err)
{
    cleanup_json json_t *line = NULL, *files = NULL;
    if (take_line(&reply, status_fields, &line, err) < 0 ||
        render_lines(reply, change_fields, render_change, &files, err) < 0)
        return -EAGAIN;
    const char *cursor = json_get_string(line, "cursor");
    if (cursor && !files_cursor_valid(cursor))
        return files_refuse_reply(err);
    *ret = render_status(line);
    json_object_update_new(*ret, json_pack("{s:O, s:o, s:s?, s:b}", "files", files, "retained_since",
                                           json_time_or_null(json_get_count(line, "retained", 0)), "cursor", cursor,
                                           "overflowed", json_get_flag(line, "overflowed", false)));
    return 0;
}
