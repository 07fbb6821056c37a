#include "envd/channel.h"

#include <endian.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h> /* After <sys/socket.h>, which it needs. */

#include "common/file.h"
#include "common/link.h"
#include "common/listener.h"
#include "common/worker.h"
#include "envd/events.h"
#include "envd/identity.h"
#include "envd/machine.h"
#include "envd/machine_init.h"
#include "envd/process/launch.h"
#include "envd/protocol.h"
#include "envd/relay.h"
#include "envd/routes.h"
#include "envd/tunnel.h"
#include "envd/volumes.h"

/* The host redials at once after "open". A link still parked after this long lost its client during the park. */
#define REDIAL_TIMEOUT SECONDS(10)

/* A connection whose hello, or control request, is still arriving. */
struct arrival {
    struct watch *watch;
    struct buf received;
};

struct pending_sync {
    int fd, result;
    struct error error;
};

struct named_link {
    struct link *link;
    uint32_t name;
    TAILQ_ENTRY(named_link) entry;
};

static TAILQ_HEAD(, named_link) links = TAILQ_HEAD_INITIALIZER(links);
static size_t link_count;
static int listening;
static uint32_t epoch; /* 0 while parked. */
static struct timer *redial_timer;

static void drop_parked(void *data)
{
    struct named_link *named;
    TAILQ_FOREACH(named, &links, entry) {
        if (link_parked(named->link)) {
            named->name = 0;
            link_break(named->link);
        }
    }
}

static void park(bool drop)
{
    epoch = 0;
    timer_stop(redial_timer);
    struct named_link *named;
    TAILQ_FOREACH(named, &links, entry)
        link_park(named->link);
    if (drop)
        drop_parked(NULL);
    processes_hold_deadlines(true);
}

static int open_links(const json_t *request, struct error *err)
{
    int64_t next = 0;
    bool fresh = false;
    if (json_read_int(request, "epoch", 1, UINT32_MAX, &next, err) < 0 ||
        json_read_bool(request, "fresh", &fresh, err) < 0)
        return -EINVAL;
    park(fresh);
    epoch = (uint32_t)next;
    processes_hold_deadlines(false);
    if (!fresh)
        timer_start(redial_timer, REDIAL_TIMEOUT);
    return 0;
}

static int claim(const json_t *request, struct error *err)
{
    int r = identity_claim(request, err);
    if (r >= 0 && json_object_get(request, "start"))
        launch_start_command(json_object_get(request, "start"));
    return r;
}

static int run_control(const json_t *request, struct error *err)
{
    const char *op = json_get_string(request, "op");
    if (streq(op, "claim") || streq(op, "open")) {
        relays_hold(false);
        int r = machine_refresh(request, err);
        if (r < 0)
            return r;
        return streq(op, "claim") ? claim(request, err) : open_links(request, err);
    }
    if (streq(op, "restrain"))
        return machine_restrain(json_is_true(json_object_get(request, "on")), err);
    if (streq(op, "mount"))
        return volumes_mount(request, err);
    if (!streq(op, "park"))
        return streq(op, "ping") ? 0 : error_say(err, ENOTSUP, "unknown control operation");
    park(json_is_true(json_object_get(request, "drop")));
    relays_hold(true);
    return 0;
}

static void send_reply(int fd, int result, const struct error *err)
{
    cleanup_json json_t *reply = result < 0 ? json_pack("{s:o}", "error", json_text(err->message)) : json_object();
    cleanup_buf struct buf out = {0};
    json_write(&out, reply);
    buf_puts(&out, "\n");
    write_all(fd, buf_data(&out), out.size);
}

static void run_sync(void *data)
{
    struct pending_sync *pending = data;
    pending->result = machine_sync(&pending->error);
}

static void on_synced(void *data)
{
    struct pending_sync *pending = data;
    send_reply(pending->fd, pending->result, &pending->error);
    close(pending->fd);
    free(pending);
}

/* On a thread of its own: those for files may all be stuck in a FUSE mount. */
static void start_sync(int fd)
{
    static struct workers *workers;
    if (!workers)
        workers = workers_new(1);
    struct pending_sync *pending = xzalloc(sizeof(*pending));
    pending->fd = fd;
    workers_run(workers, run_sync, on_synced, pending);
}

static void hand_over(int fd, const json_t *request)
{
    struct error err;
    int r = machine_refresh(request, &err);
    if (r >= 0)
        r = machine_init_prepare(&err);
    send_reply(fd, r, &err);
    if (r <= 0)
        return;
    close(listening); /* Before the reply ends, or the host's next dial could still reach it. */
    machine_init_exec();
}

static void answer_control(struct arrival *arrival, const char *line, size_t size)
{
    struct error err;
    cleanup_json json_t *request = NULL;
    int r = json_parse_object(line, size, &request, &err);
    const char *op = r < 0 ? NULL : json_get_string(request, "op");
    if (r >= 0 && machine_is_probe() && !streq(op, "ping"))
        r = error_say(&err, ENOTSUP, "this guest is only a probe");
    if (r >= 0 && streq(op, "sync"))
        start_sync(watch_release(TAKE(arrival->watch)));
    else if (r >= 0 && streq(op, "init"))
        hand_over(watch_fd(arrival->watch), request);
    else
        send_reply(watch_fd(arrival->watch), r < 0 ? r : run_control(request, &err), &err);
}

static void forget_link(void *data)
{
    struct named_link *named = data;
    TAILQ_REMOVE(&links, named, entry);
    events_note_links(--link_count);
    free(named);
}

static void serve_http(struct stream *stream)
{
    http_serve(&host_service, stream);
}

/* Each takes the stream of a new link. */
static void (*const servers[])(struct stream *stream) = {
    [ENVD_HTTP] = serve_http,
    [ENVD_EVENTS] = events_attach,
    [ENVD_TUNNEL] = tunnel_serve,
};

static struct link *find_or_serve(uint32_t name, enum envd_kind kind)
{
    struct named_link *named;
    TAILQ_FOREACH(named, &links, entry)
        if (named->name == name)
            return named->link;

    named = xzalloc(sizeof(*named));
    named->name = name;
    named->link = link_new(forget_link, named);
    TAILQ_INSERT_HEAD(&links, named, entry);
    events_note_links(++link_count);
    servers[kind](link_stream(named->link));
    return named->link;
}

/* Returns false while more is to come. */
static bool advance(struct arrival *arrival)
{
    struct buf *received = &arrival->received;
    struct envd_hello hello;
    int fd = watch_fd(arrival->watch);

    /* What follows a link's hello belongs to the link, so read no further than that. */
    size_t wanted = received->size < sizeof(hello) ? sizeof(hello) - received->size : (size_t)KIB(16);
    ssize_t size = read(fd, buf_reserve(received, wanted), wanted);
    if (size <= 0)
        return size == 0 || errno != EAGAIN;
    received->size += (size_t)size;
    if (received->size < sizeof(hello))
        return false;

    memcpy(&hello, buf_data(received), sizeof(hello));
    if (be32toh(hello.magic) != ENVD_MAGIC || be16toh(hello.protocol) != ENVD_PROTOCOL)
        return true;
    enum envd_kind kind = be16toh(hello.kind);
    if (kind == ENVD_CONTROL) {
        if (received->size == sizeof(hello) || buf_data(received)[received->size - 1] != '\n')
            return false;
        answer_control(arrival, buf_data(received) + sizeof(hello), received->size - sizeof(hello));
    } else if (kind < ARRAY_SIZE(servers) && servers[kind] && epoch != 0 && be32toh(hello.epoch) == epoch) {
        link_attach(find_or_serve(be32toh(hello.name), kind), watch_release(TAKE(arrival->watch)));
    }
    return true;
}

static void on_arrival_readable(void *data, int events)
{
    struct arrival *arrival = data;
    if (!advance(arrival))
        return;
    watch_free(arrival->watch);
    buf_done(&arrival->received);
    free(arrival);
}

static bool comes_from_host(int fd)
{
    if (machine_is_ours()) {
        struct sockaddr_vm peer = {0};
        return getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof(peer)}) == 0 &&
               peer.svm_cid == VMADDR_CID_HOST;
    }
    /* A container's host is outside our pid namespace: its pid reads 0. */
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 && peer.pid == 0;
}

static void on_connection(void *data, int fd)
{
    if (!comes_from_host(fd)) { /* A link gives root's powers. */
        close(fd);
        return;
    }
    struct arrival *arrival = xzalloc(sizeof(*arrival));
    arrival->watch = watch_new(fd, UV_READABLE, on_arrival_readable, arrival);
    on_arrival_readable(arrival, UV_READABLE);
}

void channel_listen(int fd)
{
    listening = fd;
    redial_timer = timer_new(drop_parked, NULL);
    listener_new(fd, on_connection, NULL);
}
