#include "firecracker/api.h"

#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/http/reader.h"

#define REPLY_MAX KIB(64)

static int connect_when_up(const struct jail *jail, int64_t deadline, struct error *err)
{
    for (;;) {
        int fd = jail_connect(jail, JAIL_API, err);
        if (fd != -ENOENT && fd != -ECONNREFUSED)
            return fd;
        if (ppoll(&(struct pollfd){jail->pidfd, POLLIN, 0}, 1, &(struct timespec){0, 250000}, NULL) > 0)
            return error_say(err, ESRCH, "Firecracker has ended");
        if (clock_left(deadline) == 0)
            return error_say(err, ETIMEDOUT, "Firecracker does not answer");
    }
}

/* Returns the status. */
static int receive_reply(int fd, struct http_reader *reader, struct buf *body, int64_t deadline, struct error *err)
{
    cleanup_buf struct buf in = {0};
    int r = 0;
    for (size_t received = 0; r == 0;) {
        if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN, 0}, 1, clock_left(deadline))) == 0)
            return error_say(err, ETIMEDOUT, "Firecracker does not answer");
        ssize_t size = recv(fd, buf_reserve(&in, KIB(4)), KIB(4), 0);
        if (size <= 0)
            return error_say(err, ESRCH, "Firecracker has ended");
        if ((received += (size_t)size) > REPLY_MAX)
            return error_say(err, EIO, "Firecracker's reply is too large");
        in.size += (size_t)size;
        if (reader->in_body || (r = http_read_head(reader, &in, err)) > 0)
            r = http_read_body(reader, &in, body, err);
    }
    return r < 0 ? r : reader->head.status;
}

int api_call(const struct jail *jail, const char *method, const char *path, json_t *body, json_t **ret_reply,
             int64_t deadline, struct error *err)
{
    cleanup_buf struct buf text = {0}, request = {0};
    if (body)
        json_write(&text, body);
    json_decref(body);
    buf_printf(&request, "%s %s HTTP/1.1\r\nContent-Length: %zu\r\n\r\n%s", method, path, text.size, buf_string(&text));
    buf_clear(&text);

    cleanup_close int fd = connect_when_up(jail, deadline, err);
    if (fd < 0)
        return fd;
    if (send(fd, buf_data(&request), request.size, MSG_NOSIGNAL) != (ssize_t)request.size)
        return error_set(err, errno, "talk to Firecracker");
    struct http_reader reader = {0};
    http_reader_expect_reply(&reader);
    int status = receive_reply(fd, &reader, &text, deadline, err);
    http_reader_done(&reader);
    if (status < 0)
        return status;

    cleanup_json json_t *reply = json_loadb(buf_data(&text), text.size, 0, NULL);
    const char *fault = json_get_string(reply, "fault_message") ?: "it gave no reason";
    if (status / 100 != 2)
        return error_say(err, strstr(fault, strerrordesc_np(ENOSPC)) ? ENOSPC : EIO, "Firecracker refuses %s: %s", path,
                         fault);
    if (ret_reply)
        *ret_reply = TAKE(reply);
    return 0;
}
