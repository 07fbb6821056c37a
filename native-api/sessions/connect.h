/* A streaming Connect call to envd. Its owner is the stream's, and reads whenever that has news. */
#pragma once

#include "common/http/reader.h"
#include "common/json.h"
#include "common/stream.h"

struct connect_call {
    struct stream *stream;
    struct http_reader reply;
    struct buf body;
    size_t taken; /* The size of the frame that was read last. */
    bool replying;
};

struct connect_frame {
    uint8_t flags;
    const char *data; /* Valid until the next read. */
    size_t size;
};

/* Takes the stream, and sends the first message. With `only`, no other may follow. */
void connect_begin(struct connect_call *call, struct stream *stream, const char *path, const json_t *message,
                   bool only);
/* Accepts one that is all zeroes. */
void connect_done(struct connect_call *call);

/* Frames a further message, for the stream's `out`. */
void connect_frame_message(struct buf *out, const json_t *message);

/* Returns 1 with a frame, or 0 to wait. The end of the call is a failure, since each of ours has a last message:
 * -ENOENT, -EINVAL or -EMFILE as envd says, -ENOTSUP if it is too old for the call, and otherwise -ECONNRESET. */
int connect_read(struct connect_call *call, struct connect_frame *ret, struct error *err);
