#include "common/link.h"

#include <endian.h>
#include <sys/socket.h>

#define FRAME_FINAL (1U << 31)
#define FRAME_RESET (1U << 30)
#define FRAME_SIZE_MASK 0xffffffU
/* Consumption is reported with any data, and by itself only once this much has built up. */
#define REPORT_THRESHOLD (STREAM_WINDOW / 4)

#define EMPTY_FRAMES_FREE 16

struct frame {
    uint32_t flags_and_size, offset, consumed;
};

/* What belongs to one socket, and starts afresh with the next. */
struct wire {
    struct watch *watch;
    bool park_expected;

    struct frame sending;
    size_t header_unsent, payload_unsent;
    size_t sent; /* How much of `out` went into this socket. */
    uint32_t reported;
    bool report_due, final_sent, write_closed;

    size_t foreign;
    struct frame receiving;
    size_t header_received, payload_expected;
    bool started;
    int64_t empty_credit; /* An honest peer sends an empty frame only to answer bytes of ours, or to end. */
    uint32_t position;    /* The offset of the next payload byte. */
};

struct link {
    struct stream stream;
    struct wire wire;
    uint32_t out_offset; /* The offset of the first byte of `out`. */
    uint64_t received;
    bool news;
    callback *on_free;
    void *data;
};

void link_park(struct link *link)
{
    watch_free(link->wire.watch);
    link->wire = (struct wire){0};
}

void link_expect_park(struct link *link)
{
    link->wire.park_expected = true;
}

void link_skip(struct link *link, size_t size)
{
    link->wire.foreign = size;
}

bool link_parked(const struct link *link)
{
    return !link->wire.watch && !link->stream.broken;
}

void link_break(struct link *link)
{
    link_park(link);
    link->stream.gone = link->stream.eof = link->stream.broken = true;
    link->news = true;
    stream_kick(&link->stream);
}

static int accept_report(struct link *link, uint32_t consumed)
{
    struct wire *wire = &link->wire;
    size_t count = (uint32_t)(consumed - link->out_offset);
    if (count > link->stream.out.size)
        return -EPROTO;
    /* After a redial the peer may report bytes that this socket has yet to carry. A frame under way needs its own. */
    if (wire->header_unsent > 0 || wire->payload_unsent > 0)
        count = MIN(count, wire->sent);
    buf_consume(&link->stream.out, count);
    link->out_offset += (uint32_t)count;
    wire->sent -= MIN(count, wire->sent);
    return 0;
}

static int accept_header(struct link *link)
{
    struct wire *wire = &link->wire;
    wire->payload_expected = be32toh(wire->receiving.flags_and_size) & FRAME_SIZE_MASK;
    uint32_t offset = be32toh(wire->receiving.offset);
    /* Either would let a peer keep us busy without ever filling `in`. */
    if ((wire->started && (int32_t)(offset - wire->position) < 0) ||
        (wire->payload_expected == 0 && --wire->empty_credit < -EMPTY_FRAMES_FREE))
        return -EPROTO;
    wire->started = true;
    wire->position = offset;
    if ((uint32_t)(link->received - wire->position) > MIN(link->received, STREAM_WINDOW))
        return -EPROTO; /* A gap, or a repeat of what never came or was long since reported. */
    return accept_report(link, be32toh(wire->receiving.consumed));
}

static int accept_payload(struct link *link, struct buf *data, size_t size)
{
    struct wire *wire = &link->wire;
    size_t known = MIN(size, (uint32_t)(link->received - wire->position));
    size_t fresh = size - known;
    if (fresh > 0 && (link->stream.eof || link->stream.in.size + fresh > STREAM_WINDOW))
        return -EPROTO;
    buf_consume(data, known);
    buf_move(&link->stream.in, data, fresh);
    link->received += fresh;
    wire->position += (uint32_t)size;
    wire->payload_expected -= size;
    /* A repeat shows that the sender missed a report. */
    wire->report_due |= known > 0;
    return 0;
}

static int finish_frame(struct link *link)
{
    struct wire *wire = &link->wire;
    wire->header_received = 0;
    uint32_t flags = be32toh(wire->receiving.flags_and_size);
    if (!(flags & FRAME_FINAL))
        return 0;
    if (flags & FRAME_RESET)
        return -ECONNABORTED;
    if (wire->position != (uint32_t)link->received)
        return -EPROTO; /* It claims to end before what it has sent. */
    link->stream.eof = link->stream.gone = true;
    return 0;
}

static int receive(struct link *link)
{
    struct wire *wire = &link->wire;
    ssize_t got = recv(watch_fd(wire->watch), stream_scratch(), STREAM_SCRATCH_SIZE, 0);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -ECONNRESET;

    struct buf *data = stream_scratch_filled((size_t)got);
    size_t skipped = MIN(data->size, wire->foreign);
    wire->foreign -= skipped;
    buf_consume(data, skipped);
    while (data->size > 0) {
        int r;
        if (wire->header_received < sizeof(struct frame)) {
            size_t size = MIN(data->size, sizeof(struct frame) - wire->header_received);
            memcpy((char *)&wire->receiving + wire->header_received, buf_data(data), size);
            buf_consume(data, size);
            wire->header_received += size;
            if (wire->header_received < sizeof(struct frame))
                break;
            r = accept_header(link);
        } else {
            r = accept_payload(link, data, MIN(data->size, wire->payload_expected));
        }
        if (r >= 0 && wire->payload_expected == 0)
            r = finish_frame(link);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Returns false if there is nothing to say. */
static bool begin_frame(struct link *link)
{
    struct wire *wire = &link->wire;
    const struct stream *stream = &link->stream;
    size_t size = MIN(stream->out.size, STREAM_WINDOW) - wire->sent;
    uint32_t consumed = (uint32_t)(link->received - stream->in.size);
    bool final = stream->shutdown && !wire->final_sent && wire->sent + size == stream->out.size;
    /* A sender that has ended waits to hear that all of it was taken. */
    uint32_t threshold = stream->eof && stream->in.size == 0 ? 1 : REPORT_THRESHOLD;
    if (size == 0 && !final && !wire->report_due && (uint32_t)(consumed - wire->reported) < threshold)
        return false;

    uint32_t ending = FRAME_FINAL | (stream->reset ? FRAME_RESET : 0);
    wire->sending = (struct frame){
        .flags_and_size = htobe32((uint32_t)size | (final ? ending : 0)),
        .offset = htobe32(link->out_offset + (uint32_t)wire->sent),
        .consumed = htobe32(consumed),
    };
    wire->header_unsent = sizeof(struct frame);
    wire->payload_unsent = size;
    wire->reported = consumed;
    wire->report_due = false;
    wire->final_sent |= final;
    return true;
}

/* Returns whether the socket is full. */
static bool transmit(struct link *link)
{
    struct wire *wire = &link->wire;
    while (!wire->write_closed && (wire->header_unsent > 0 || wire->payload_unsent > 0 || begin_frame(link))) {
        struct iovec parts[] = {
            {(char *)&wire->sending + sizeof(struct frame) - wire->header_unsent, wire->header_unsent},
            {buf_data(&link->stream.out) + wire->sent, wire->payload_unsent},
        };
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)};
        ssize_t size = sendmsg(watch_fd(wire->watch), &message, MSG_NOSIGNAL);
        if (size < 0) {
            if (errno == EAGAIN || errno == EINTR)
                return true;
            wire->write_closed = true; /* Reading finds the end, after whatever the peer still said. */
            break;
        }
        size_t header = MIN((size_t)size, wire->header_unsent), payload = (size_t)size - header;
        wire->header_unsent -= header;
        wire->payload_unsent -= payload;
        wire->sent += payload;
        wire->empty_credit += (int64_t)payload;
    }
    return false;
}

static void link_sync(void *data)
{
    struct link *link = data;
    if (link->wire.watch)
        watch_set(link->wire.watch, UV_READABLE | (transmit(link) ? UV_WRITABLE : 0));
    if (link->stream.broken)
        buf_clear(&link->stream.out);
    bool ended = link->wire.final_sent && link->wire.header_unsent == 0 && link->stream.out.size == 0;
    if (!link->stream.closed && (ended || link->stream.broken))
        link->stream.closed = link->news = true;
    if (link->news) {
        link->news = false;
        stream_notify(&link->stream);
    }
}

static void on_link_ready(void *data, int events)
{
    struct link *link = data;
    stream_kick(&link->stream);
    if (!(events & UV_READABLE))
        return;
    int r = receive(link);
    if (r == -ECONNRESET && link->wire.park_expected)
        link_park(link);
    else if (r < 0)
        link_break(link);
    else
        stream_notify(&link->stream);
}

void link_attach(struct link *link, int fd)
{
    link_park(link);
    /* By default a Unix socket takes a little less than a window, and the rest would cost both ends a wake-up. */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){STREAM_WINDOW}, sizeof(int));
    link->wire.watch = watch_new(fd, UV_READABLE, on_link_ready, link);
    stream_kick(&link->stream);
}

static void link_destroy(struct stream *stream)
{
    struct link *link = (struct link *)stream;
    if (link->on_free)
        link->on_free(link->data);
    link_park(link);
    free(link);
}

struct link *link_new(callback *on_free, void *data)
{
    struct link *link = xzalloc(sizeof(*link));
    link->stream.sync = (struct task){.run = link_sync, .data = link};
    link->stream.destroy = link_destroy;
    link->on_free = on_free;
    link->data = data;
    return link;
}

struct stream *link_stream(struct link *link)
{
    return &link->stream;
}
