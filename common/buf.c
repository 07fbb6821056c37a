#include "common/buf.h"

#include <stdarg.h>

_Alignas(max_align_t) char buf_nothing[1];

char *buf_reserve(struct buf *buf, size_t size)
{
    if (buf->memory && buf->capacity - buf->start - buf->size >= size)
        return buf->memory + buf->start + buf->size;

    /* Sliding pays only if it gains as much as it copies. */
    if (buf->memory && buf->start >= buf->size) {
        memmove(buf->memory, buf->memory + buf->start, buf->size);
        buf->start = 0;
    }
    size_t needed = buf->start + buf->size + size;
    if (!buf->memory || needed > buf->capacity) {
        buf->capacity = MAX(MAX(needed, 256), buf->capacity + buf->capacity / 2);
        buf->memory = xrealloc(buf->memory, buf->capacity);
    }
    return buf->memory + buf->start + buf->size;
}

void buf_append(struct buf *buf, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buf_reserve(buf, size), data, size);
    buf->size += size;
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_append(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t room = 128;;) {
        va_list arguments;
        va_start(arguments, format);
        size_t size = (size_t)vsnprintf(buf_reserve(buf, room), room, format, arguments);
        va_end(arguments);
        if (size < room) {
            buf->size += size;
            return;
        }
        room = size + 1;
    }
}

void buf_consume(struct buf *buf, size_t size)
{
    buf->size -= size;
    buf->start = buf->size > 0 ? buf->start + size : 0;
}

void buf_clear(struct buf *buf)
{
    buf_consume(buf, buf->size);
}

void buf_move(struct buf *buf, struct buf *from, size_t size)
{
    /* A few bytes are copied, or they would keep a large block from being freed. */
    if (buf->size == 0 && size == from->size && size >= from->capacity / 4) {
        struct buf empty = *buf;
        *buf = *from;
        *from = empty;
    } else {
        buf_append(buf, buf_data(from), size);
        buf_consume(from, size);
    }
}

char *buf_string(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return buf_data(buf);
}

char *buf_take_string(struct buf *buf)
{
    char *text = xstrndup(buf_data(buf), buf->size);
    buf_done(buf);
    return text;
}

void buf_done(struct buf *buf)
{
    free(buf->memory);
    *buf = (struct buf){0};
}

void buf_trim(struct buf *buf)
{
    if (buf->size == 0)
        buf_done(buf);
}
