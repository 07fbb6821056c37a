/* A two-way stream of bytes with back-pressure, over a socket (here), a link (link.h) or TLS (tls.h).
 *
 * The owner takes from `in`, adds to `out`, and calls stream_kick(). The transport does its I/O a moment later, so
 * that many small writes leave as one, and calls `notify` whenever there is news: input, room for output, or the end.
 * It never does so from within a call of the owner's. Reading stops while `in` is full, and the owner stops writing
 * while stream_congested(); between them they bound the memory. Loop thread only. */
#pragma once

#include "common/buf.h"
#include "common/loop.h"

#define STREAM_WINDOW ((size_t)KIB(256))

struct stream {
    struct buf in, out;
    bool gone;     /* The peer has finished or failed. What it sent before may still be on its way to `in`. */
    bool eof;      /* Nothing more will be added to `in`. */
    bool broken;   /* It ended by an error, so the input may be cut short. */
    int error;     /* With `broken`: the errno that kept it from connecting, or 0. */
    bool closed;   /* All output has left, and its end too; or none can leave any more. */
    bool shutdown; /* Set by the owner: nothing more will be added to `out`. */
    bool reset;    /* Set by the owner, with `shutdown`: end in a way that the peer sees as an error. */

    int64_t *meter; /* If the owner sets it, a socket adds to it all that it receives and sends. */

    callback *notify;
    void *data;

    /* The transport's. */
    struct task sync;
    void (*destroy)(struct stream *stream);
};

/* Takes a connected socket. */
struct stream *stream_new_socket(int fd);

/* Closes at once. Output that is still queued is dropped. */
void stream_free(struct stream *stream);

/* Frees a stream from stream_new_socket(), whose buffers must be empty, and gives the socket back. */
int stream_release_socket(struct stream *stream);
void stream_set_owner(struct stream *stream, callback *notify, void *data);

static inline void stream_kick(struct stream *stream)
{
    task_queue(&stream->sync);
}

static inline bool stream_congested(const struct stream *stream)
{
    return stream->out.size >= STREAM_WINDOW;
}

/* Passes what each stream has received on to the other, its end or failure included. Call it whenever either has news.
 * Returns true when there is no more to do but free them. */
bool stream_join(struct stream *a, struct stream *b);

/* Whether an errno, of either sign, says that a connection failed for lack of something on this side. */
bool is_shortage(int error);

/* For transports. The owner may free the stream, so this must be the last use of it. */
static inline void stream_notify(struct stream *stream)
{
    if (stream->notify)
        stream->notify(stream->data);
}

#define STREAM_SCRATCH_SIZE (STREAM_WINDOW + 64) /* With room for a transport's framing. */

/* For transports: where to read to. Sharing it keeps idle streams small. */
char *stream_scratch(void);
/* Its first `size` bytes, for buf_move(). Its address may change with that. */
struct buf *stream_scratch_filled(size_t size);
