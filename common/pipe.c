#include "common/pipe.h"

struct pipe_end {
    struct stream stream;
    struct pipe_end *peer; /* NULL once that is freed. */
    bool news;
};

static void tell(struct pipe_end *end)
{
    end->news = true;
    stream_kick(&end->stream);
}

static void carry(struct pipe_end *source, struct pipe_end *sink)
{
    struct stream *from = &source->stream, *to = &sink->stream;
    size_t size = from->closed ? 0 : MIN(from->out.size, STREAM_WINDOW - to->in.size);
    buf_append(&to->in, buf_data(&from->out), size);
    buf_consume(&from->out, size);
    buf_trim(&from->out);

    bool ends = from->shutdown && !from->closed && from->out.size == 0;
    if (ends) {
        from->closed = to->eof = to->gone = true;
        to->broken = from->reset;
    }
    if (size > 0 || ends) {
        tell(source);
        tell(sink);
    }
}

static void pipe_sync(void *data)
{
    struct pipe_end *end = data;
    if (end->peer) {
        carry(end, end->peer);
        carry(end->peer, end);
    }
    if (end->stream.closed)
        buf_done(&end->stream.out);
    buf_trim(&end->stream.in);
    if (end->news) {
        end->news = false;
        stream_notify(&end->stream);
    }
}

static void pipe_destroy(struct stream *stream)
{
    struct pipe_end *peer = ((struct pipe_end *)stream)->peer;
    if (peer) {
        peer->peer = NULL;
        peer->stream.broken |= !stream->closed;
        peer->stream.gone = peer->stream.eof = peer->stream.closed = true;
        tell(peer);
    }
    free(stream);
}

static struct pipe_end *end_new(void)
{
    struct pipe_end *end = xzalloc(sizeof(*end));
    end->stream.sync = (struct task){.run = pipe_sync, .data = end};
    end->stream.destroy = pipe_destroy;
    return end;
}

void pipe_new(struct stream **ret_a, struct stream **ret_b)
{
    struct pipe_end *a = end_new(), *b = end_new();
    a->peer = b;
    b->peer = a;
    *ret_a = &a->stream;
    *ret_b = &b->stream;
}
