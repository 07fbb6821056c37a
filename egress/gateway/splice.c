/* Bytes go through a pipe, which a direction holds only while its receiver is behind. */
#include "egress/gateway/splice.h"

#include <fcntl.h>
#include <sys/socket.h>

#define PIPE_SIZE KIB(512)
#define SPARE_PIPES 4
#define HALF_OPEN_CHECK SECONDS(60)

enum {
    GUEST,
    FAR
};

struct pipe {
    int out, in;
    bool large; /* The kernel gives one user only so many. */
};

/* A socket, and the direction that leads from it. */
struct side {
    struct splice *splice;
    struct watch *watch;
    struct pipe pipe;
    size_t pending;
    bool ended, finished; /* It has sent all; and that has been passed on, or cannot be. */
};

struct splice {
    struct side sides[2];
    bool sealed, broken;
    int64_t *meter;
    struct timer *half_open;
    callback *on_end;
    void *data;
};

static struct pipe spares[SPARE_PIPES];
static size_t spare_count;

static int take_pipe(struct pipe *ret)
{
    int ends[2];
    if (spare_count > 0) {
        *ret = spares[--spare_count];
        return 0;
    }
    if (pipe2(ends, O_NONBLOCK | O_CLOEXEC) < 0)
        return -errno;
    *ret = (struct pipe){ends[0], ends[1], fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE) >= 0};
    return 0;
}

static void drop_pipe(struct side *side)
{
    if (side->pipe.in >= 0 && side->pipe.large && side->pending == 0 && spare_count < SPARE_PIPES) {
        spares[spare_count++] = (struct pipe){take_fd(&side->pipe.out), take_fd(&side->pipe.in), true};
        return;
    }
    close_fd(&side->pipe.out);
    close_fd(&side->pipe.in);
    side->pending = 0;
}

static struct side *other(struct side *side)
{
    return &side->splice->sides[side == side->splice->sides];
}

static int fill(struct side *side)
{
    int fd = watch_fd(side->watch), r = take_pipe(&side->pipe);
    if (r < 0)
        return r;
    ssize_t size = splice(fd, NULL, side->pipe.in, NULL, PIPE_SIZE, SPLICE_F_NONBLOCK | SPLICE_F_MOVE);
    /* splice() stops for good at urgent data, though the socket stays readable. */
    char byte;
    if ((size == 0 || (size < 0 && errno == EAGAIN)) && (size = recv(fd, &byte, 1, 0)) > 0)
        size = write(side->pipe.in, &byte, 1);
    if (size < 0)
        return errno == EAGAIN ? 0 : -errno;
    side->pending = (size_t)size;
    side->ended = size == 0;
    return size > 0 && side->splice->sealed && side == &side->splice->sides[GUEST] ? -EPERM : 0;
}

/* A receiver that has failed may have said why, so its own direction runs on to its end. */
static void drain(struct side *side)
{
    int to = watch_fd(other(side)->watch);
    ssize_t size = side->pending > 0
                       ? splice(side->pipe.out, NULL, to, NULL, side->pending, SPLICE_F_NONBLOCK | SPLICE_F_MOVE)
                       : 0;
    *side->splice->meter += MAX(size, 0);
    if (size > 0)
        side->pending -= (size_t)size;
    else if (size < 0 && errno != EAGAIN)
        side->ended = side->finished = side->splice->broken = true;
    if (side->pending == 0 || side->finished)
        drop_pipe(side);
    if (side->ended && !side->finished && side->pending == 0) {
        side->finished = true;
        if (!side->splice->broken)
            shutdown(to, SHUT_WR);
    }
}

static bool wants_input(const struct side *side)
{
    return !side->ended && side->pending == 0;
}

/* Nothing else would notice that a side that has ended has since vanished, while the other stays silent. */
static void on_half_open(void *data)
{
    struct splice *splice = data;
    int error = 0;
    getsockopt(watch_fd(splice->sides[splice->sides[FAR].finished].watch), SOL_SOCKET, SO_ERROR, &error,
               &(socklen_t){sizeof(error)});
    if (error != 0)
        splice->on_end(splice->data);
    else
        timer_start(splice->half_open, HALF_OPEN_CHECK);
}

static void on_ready(void *data, int events)
{
    struct side *side = data, *peer = other(side);
    struct splice *splice = side->splice;
    if ((events & UV_WRITABLE) && peer->pending > 0)
        drain(peer);
    bool failed = false;
    if ((events & UV_READABLE) && wants_input(side) && !(failed = fill(side) < 0))
        drain(side);
    if (failed || (side->finished && peer->finished)) {
        splice->on_end(splice->data);
        return;
    }
    watch_set(side->watch, (wants_input(side) ? UV_READABLE : 0) | (peer->pending > 0 ? UV_WRITABLE : 0));
    watch_set(peer->watch, (wants_input(peer) ? UV_READABLE : 0) | (side->pending > 0 ? UV_WRITABLE : 0));
    if ((side->finished || peer->finished) && !splice->half_open) {
        splice->half_open = timer_new(on_half_open, splice);
        timer_start(splice->half_open, HALF_OPEN_CHECK);
    }
}

struct splice *splice_new(int guest, int far, int64_t *meter, callback *on_end, void *data)
{
    struct splice *splice = xzalloc(sizeof(*splice));
    *splice = (struct splice){.meter = meter, .on_end = on_end, .data = data};
    for (int i = GUEST; i <= FAR; i++) {
        struct side *side = &splice->sides[i];
        *side = (struct side){.splice = splice,
                              .pipe = {-1, -1, false},
                              .watch = watch_new(i == GUEST ? guest : far, UV_READABLE, on_ready, side)};
    }
    return splice;
}

void splice_seal(struct splice *splice)
{
    splice->sealed = true;
}

void splice_free(struct splice *splice)
{
    if (!splice)
        return;
    bool orderly = splice->sides[GUEST].finished && splice->sides[FAR].finished && !splice->broken;
    for (struct side *side = splice->sides; side <= splice->sides + FAR; side++) {
        if (!orderly)
            setsockopt(watch_fd(side->watch), SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        watch_free(side->watch);
        drop_pipe(side);
    }
    timer_free(splice->half_open);
    free(splice);
}
