/* POST /files/compose: joins files into one, which appears whole, and then removes them. */
#include <sys/sendfile.h>

#include "common/encoding.h"
#include "common/file.h"
#include "envd/files/transfer.h"

#define REQUEST_MAX MIB(1)

struct compose {
    struct transfer transfer;
    struct buf body;
    json_t *reply;
};

static int append_file(int to, const char *path, struct error *err)
{
    struct stat st;
    cleanup_close int from = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (from < 0 || fstat(from, &st) < 0)
        return error_set(err, errno, "source %s", path);
    if (!S_ISREG(st.st_mode))
        return error_say(err, EINVAL, "source %s is not a regular file", path);
    for (ssize_t size = 1; size > 0;)
        if ((size = sendfile(to, from, NULL, GIB(1))) < 0)
            return error_set(err, errno, "copy %s", path);
    return 0;
}

static int join(char **sources, const char *destination, const struct user *user, struct error *err)
{
    int r = user_make_parents(user, destination, err);
    if (r < 0)
        return r;
    cleanup_free char *temporary = xasprintf("%.*s/.compose-%s", (int)(strrchr(destination, '/') - destination),
                                             destination, hex_random((char[17]){0}, 17));
    cleanup_close int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0)
        return error_set(err, errno, "write %s", destination);

    for (char **source = sources; r >= 0 && *source; source++)
        r = append_file(fd, *source, err);
    if (r >= 0 && (fchown(fd, user->uid, user->gid) < 0 || rename(temporary, destination) < 0))
        r = error_set(err, errno, "write %s", destination);
    if (r < 0) {
        unlink(temporary);
        return r;
    }
    /* Through a link, a source may be the destination under another name. */
    struct stat result = {0}, st;
    fstat(fd, &result);
    for (char **source = sources; *source; source++)
        if (lstat(*source, &st) == 0 && (st.st_ino != result.st_ino || st.st_dev != result.st_dev))
            unlink(*source);
    return 0;
}

static int work(void *data, struct error *err)
{
    struct compose *compose = data;
    cleanup_json json_t *request = NULL;
    json_t *names = NULL;
    const char *target = NULL, *username = NULL;
    if (json_parse_object(buf_data(&compose->body), compose->body.size, &request, err) < 0 ||
        json_refuse_others(request, "", "source_paths destination username", err) < 0 ||
        json_read_string_array(request, "source_paths", &names, err) < 0 ||
        json_read_string(request, "destination", &target, err) < 0 ||
        json_read_string(request, "username", &username, err) < 0)
        return -EINVAL;
    if (json_array_size(names) == 0 || isempty(target))
        return error_say(err, EINVAL, "'source_paths' and 'destination' are required");

    struct user user;
    cleanup_free char *destination = NULL;
    int r = user_find(username, &user, err);
    if (r >= 0)
        r = user_resolve_path(&user, target, &destination, err);
    cleanup_strv char **sources = xzalloc((json_array_size(names) + 1) * sizeof(char *));
    for (size_t i = 0; r >= 0 && i < json_array_size(names); i++)
        r = user_resolve_path(&user, json_string_value(json_array_get(names, i)), &sources[i], err);
    if (r >= 0 && strv_contains(sources, destination))
        r = error_say(err, EINVAL, "%s is both a source and the destination", destination);
    if (r >= 0)
        r = join(sources, destination, &user, err);
    if (r >= 0)
        compose->reply = transfer_describe(destination, NULL);
    return r;
}

static void progress(void *data)
{
    struct compose *compose = data;
    if (compose->reply)
        http_reply_json(compose->transfer.exchange, 200, TAKE(compose->reply));
    else if (http_body_read(compose->transfer.exchange, &compose->body) > 0)
        transfer_offload(&compose->transfer);
}

static void compose_done(void *data)
{
    struct compose *compose = data;
    buf_done(&compose->body);
    json_decref(compose->reply);
}

void compose_serve(struct http_exchange *exchange)
{
    static const struct transfer_type type = {sizeof(struct compose), progress, work, compose_done, NULL};
    if (http_limit_body(exchange, REQUEST_MAX, 0))
        transfer_begin(exchange, &type);
}
