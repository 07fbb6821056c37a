#include "engine/guest/control.h"

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/clock.h"
#include "common/encoding.h"
#include "common/worker.h"

#define REPLY_MAX KIB(4)
#define ENTROPY_SIZE 32
#define PROMPT 200 /* A guest that is slower than this holds up nobody else's work. */
#define POSTED_TIMEOUT SECONDS(30)

int guest_dial(struct guest_ref ref, enum envd_kind kind, uint32_t epoch, uint32_t name, struct error *err)
{
    cleanup_close int fd = ref.runtime->dial(ref.guest, err);
    if (fd < 0)
        return fd;
    struct envd_hello hello = {htobe32(ENVD_MAGIC), htobe16(ENVD_PROTOCOL), htobe16(kind), htobe32(epoch),
                               htobe32(name)};
    if (send(fd, &hello, sizeof(hello), MSG_NOSIGNAL) != sizeof(hello))
        return error_set(err, errno, "greet envd");
    return take_fd(&fd);
}

/* Sends `out`, and receives until envd closes. */
static int converse(int fd, struct buf *out, struct buf *in, int64_t deadline)
{
    for (int64_t until = MIN(clock_monotonic() + PROMPT, deadline);;) {
        bool sending = out->size > 0;
        if (poll(&(struct pollfd){fd, sending ? POLLOUT : POLLIN, 0}, 1, clock_left(until)) == 0) {
            if (until == deadline)
                return -ETIMEDOUT;
            workers_stand_aside();
            until = deadline;
            continue;
        }
        ssize_t size = sending ? send(fd, buf_data(out), out->size, MSG_NOSIGNAL)
                               : recv(fd, buf_reserve(in, REPLY_MAX), REPLY_MAX, 0);
        if (size == 0)
            return in->size > 0 ? 0 : -ECONNRESET;
        if (size < 0 && errno != EAGAIN && errno != EINTR)
            return -errno;
        if (size > 0 && sending)
            buf_consume(out, (size_t)size);
        else if (size > 0 && (in->size += (size_t)size) > REPLY_MAX)
            return -EMSGSIZE;
    }
}

/* Takes the request. */
static int call(struct guest_ref ref, json_t *request, int64_t deadline, struct error *err)
{
    cleanup_buf struct buf out = {0}, in = {0};
    json_write(&out, request);
    json_decref(request);
    buf_puts(&out, "\n");

    cleanup_close int fd = guest_dial(ref, ENVD_CONTROL, 0, 0, err);
    if (fd < 0)
        return fd;
    int r = converse(fd, &out, &in, deadline);
    if (r < 0)
        return error_set(err, r, "talk to envd");
    buf_consume(&in, MIN(in.size, ref.runtime->greeting_size));
    if (in.size == 0)
        return error_set(err, ECONNRESET, "talk to envd");
    cleanup_json json_t *reply = NULL;
    if (json_parse_object(buf_data(&in), in.size, &reply, NULL) < 0)
        return error_say(err, EPROTO, "envd's reply is malformed");
    const char *failure = json_get_string(reply, "error");
    return failure ? error_say(err, EIO, "envd: %s", failure) : 0;
}

/* A restored kernel has the clock and the random state of its snapshot. */
static json_t *with_fresh_state(struct guest_ref ref, json_t *request)
{
    char entropy[2 * ENTROPY_SIZE + 1];
    if (ref.runtime->own_kernel)
        json_object_update_new(request, json_pack("{s:I, s:s}", "time", (json_int_t)clock_wall(), "entropy",
                                                  hex_random(entropy, sizeof(entropy))));
    return request;
}

int control_ping(struct guest_ref ref, int64_t deadline, struct error *err)
{
    return call(ref, json_pack("{s:s}", "op", "ping"), deadline, err);
}

int control_init(struct guest_ref ref, int64_t deadline, struct error *err)
{
    int r = call(ref, with_fresh_state(ref, json_pack("{s:s}", "op", "init")), deadline, err);
    return r < 0 ? r : ref.runtime->await_init(ref.guest, err);
}

int control_claim(struct guest_ref ref, json_t *claim, int64_t deadline, struct error *err)
{
    json_t *request = json_pack("{s:s}", "op", "claim");
    json_object_update(request, claim);
    return call(ref, with_fresh_state(ref, request), deadline, err);
}

int control_park(struct guest_ref ref, bool drop, int64_t deadline, struct error *err)
{
    return call(ref, json_pack("{s:s, s:b}", "op", "park", "drop", drop), deadline, err);
}

int control_open(struct guest_ref ref, bool fresh, uint32_t *ret_epoch, int64_t deadline, struct error *err)
{
    for (*ret_epoch = 0; *ret_epoch == 0;)
        random_bytes(ret_epoch, sizeof(*ret_epoch));
    json_t *request = json_pack("{s:s, s:I, s:b}", "op", "open", "epoch", (json_int_t)*ret_epoch, "fresh", fresh);
    return call(ref, with_fresh_state(ref, request), deadline, err);
}

int control_sync(struct guest_ref ref, int64_t deadline, struct error *err)
{
    return call(ref, json_pack("{s:s}", "op", "sync"), deadline, err);
}

int control_mount(struct guest_ref ref, const char *key, const char *path, int64_t deadline, struct error *err)
{
    json_t *request = json_pack("{s:s, s:s, s:s}", "op", "mount", "key", key, "path", path);
    return call(ref, request, deadline, err);
}

/* A request whose reply nobody waits for. The connection must still stand until envd has read it. */
struct posted {
    struct watch *watch;
    struct timer *timer;
    size_t received;
};

static void posted_free(void *data)
{
    struct posted *posted = data;
    watch_free(posted->watch);
    timer_free(posted->timer);
    free(posted);
}

static void on_posted_reply(void *data, int events)
{
    struct posted *posted = data;
    char reply[REPLY_MAX];
    ssize_t size = recv(watch_fd(posted->watch), reply, sizeof(reply), 0);
    if (size <= 0 || (posted->received += (size_t)size) > REPLY_MAX)
        posted_free(posted);
}

int control_restrain(struct guest_ref ref, bool on, struct error *err)
{
    cleanup_free char *request = xasprintf("{\"op\":\"restrain\",\"on\":%s}\n", on ? "true" : "false");
    cleanup_close int fd = guest_dial(ref, ENVD_CONTROL, 0, 0, err);
    if (fd < 0)
        return fd;
    if (send(fd, request, strlen(request), MSG_NOSIGNAL) < 0)
        return error_set(err, errno, "talk to envd");
    struct posted *posted = xzalloc(sizeof(*posted));
    *posted = (struct posted){watch_new(take_fd(&fd), UV_READABLE, on_posted_reply, posted),
                              timer_new(posted_free, posted), 0};
    timer_start(posted->timer, POSTED_TIMEOUT);
    return 0;
}
