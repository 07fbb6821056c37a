#include "common/stream.h"

#include <sys/socket.h>

struct socket_stream {
    struct stream stream;
    struct watch *watch;
};

static struct buf scratch;

char *stream_scratch(void)
{
    if (scratch.capacity > 4 * STREAM_WINDOW) /* It got that in a trade, and would keep it for good. */
        buf_done(&scratch);
    buf_clear(&scratch);
    return buf_reserve(&scratch, STREAM_SCRATCH_SIZE);
}

struct buf *stream_scratch_filled(size_t size)
{
    scratch.size = size;
    return &scratch;
}

void stream_set_owner(struct stream *stream, callback *notify, void *data)
{
    stream->notify = notify;
    stream->data = data;
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    task_cancel(&stream->sync);
    buf_done(&stream->in);
    buf_done(&stream->out);
    stream->destroy(stream);
}

static void pass(struct stream *from, struct stream *to)
{
    if (!stream_congested(to))
        buf_move(&to->out, &from->in, from->in.size);
    if (from->eof && from->in.size == 0 && !to->shutdown) {
        to->shutdown = true;
        to->reset = from->broken;
    }
    buf_trim(&from->in);
    buf_trim(&from->out);
    stream_kick(from);
}

bool stream_join(struct stream *a, struct stream *b)
{
    pass(a, b);
    pass(b, a);
    return (a->closed || a->broken) && (b->closed || b->broken) && (a->shutdown || b->shutdown);
}

bool is_shortage(int error)
{
    error = abs(error);
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS || error == EAGAIN;
}

/* Connecting to AF_UNSPEC resets a TCP connection. Other sockets refuse it. */
static bool reset_connection(int fd)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    return connect(fd, &nowhere, sizeof(nowhere)) == 0;
}

static bool wants_input(const struct stream *stream)
{
    return !stream->eof && stream->in.size < STREAM_WINDOW;
}

static void count(const struct stream *stream, ssize_t size)
{
    if (stream->meter && size > 0)
        *stream->meter += size;
}

static void socket_read(struct socket_stream *self)
{
    struct stream *stream = &self->stream;
    ssize_t size = recv(watch_fd(self->watch), stream_scratch(), STREAM_WINDOW - stream->in.size, 0);
    count(stream, size);
    if (size > 0) {
        buf_move(&stream->in, stream_scratch_filled((size_t)size), (size_t)size);
    } else if (size == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->eof = stream->gone = true;
        stream->broken = size < 0;
    }
}

/* Returns whether the owner should hear of it. */
static bool socket_write(struct socket_stream *self)
{
    struct stream *stream = &self->stream;
    size_t before = stream->out.size;
    bool was_closed = stream->closed;
    if (stream->out.size > 0 && !stream->closed) {
        ssize_t size = send(watch_fd(self->watch), buf_data(&stream->out), stream->out.size, MSG_NOSIGNAL);
        count(stream, size);
        if (size >= 0)
            buf_consume(&stream->out, (size_t)size);
        else if (errno != EAGAIN && errno != EINTR)
            stream->closed = stream->gone = true; /* A reply that says why may still wait to be read. */
    }
    if (stream->closed) {
        buf_clear(&stream->out);
    } else if (stream->shutdown && stream->out.size == 0) {
        if (!stream->reset || !reset_connection(watch_fd(self->watch)))
            shutdown(watch_fd(self->watch), SHUT_WR);
        stream->closed = true;
    }
    return stream->out.size < before || stream->closed != was_closed;
}

static void socket_rearm(struct socket_stream *self)
{
    struct stream *stream = &self->stream;
    watch_set(self->watch, (wants_input(stream) ? UV_READABLE : 0) | (stream->out.size > 0 ? UV_WRITABLE : 0) |
                               (stream->gone ? 0 : UV_DISCONNECT));
}

static void socket_sync(void *data)
{
    struct socket_stream *self = data;
    bool news = socket_write(self);
    socket_rearm(self);
    if (news)
        stream_notify(&self->stream);
}

static void on_socket_ready(void *data, int events)
{
    struct socket_stream *self = data;
    if (events & UV_DISCONNECT)
        self->stream.gone = true;
    if ((events & UV_READABLE) && wants_input(&self->stream))
        socket_read(self);
    if (events & UV_WRITABLE)
        socket_write(self);
    stream_kick(&self->stream); /* Rearms, once the owner has taken what it wants. */
    stream_notify(&self->stream);
}

static void socket_destroy(struct stream *stream)
{
    struct socket_stream *self = (struct socket_stream *)stream;
    if (self->watch && stream->reset && !stream->closed)
        reset_connection(watch_fd(self->watch));
    watch_free(self->watch);
    free(self);
}

int stream_release_socket(struct stream *stream)
{
    int fd = watch_release(TAKE(((struct socket_stream *)stream)->watch));
    stream_free(stream);
    return fd;
}

struct stream *stream_new_socket(int fd)
{
    struct socket_stream *self = xzalloc(sizeof(*self));
    self->stream.sync = (struct task){.run = socket_sync, .data = self};
    self->stream.destroy = socket_destroy;
    self->watch = watch_new(fd, UV_READABLE | UV_DISCONNECT, on_socket_ready, self);
    return &self->stream;
}
