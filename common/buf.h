/* A growable queue of bytes: append at the back, consume from the front. All zeroes is an empty one. */
#pragma once

#include "common/base.h"

struct buf {
    char *memory;
    size_t start, size, capacity;
};

extern char buf_nothing[];

/* Never NULL. Valid until the next call that adds to the buffer. */
static inline char *buf_data(const struct buf *buf)
{
    return buf->memory ? buf->memory + buf->start : buf_nothing;
}

/* Returns room for `size` more bytes. Add to buf->size what you put there. */
char *buf_reserve(struct buf *buf, size_t size);
void buf_append(struct buf *buf, const void *data, size_t size);
void buf_puts(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF(2, 3);
void buf_consume(struct buf *buf, size_t size);
void buf_clear(struct buf *buf);
/* Appends the first `size` bytes of `from`, and consumes them. Where it can, the two trade memory instead. */
void buf_move(struct buf *buf, struct buf *from, size_t size);

/* Puts a NUL behind the content, without counting it. */
char *buf_string(struct buf *buf);
/* Hands over the content as an allocated string, leaving the buffer empty. */
char *buf_take_string(struct buf *buf);

/* Frees the memory; the buffer stays usable. */
void buf_done(struct buf *buf);
/* The same, but only if it holds nothing. */
void buf_trim(struct buf *buf);

#define cleanup_buf __attribute__((cleanup(buf_done)))
