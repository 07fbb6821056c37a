#include "egress/wire.h"

#define MESSAGE_MAX MIB(16)

socklen_t abstract_address(const char *name, struct sockaddr_un *ret)
{
    *ret = (struct sockaddr_un){.sun_family = AF_UNIX};
    text_copy(ret->sun_path + 1, sizeof(ret->sun_path) - 1, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(ret->sun_path + 1));
}

json_t *wire_read(struct stream *stream, struct buf *partial)
{
    const char *start = buf_data(&stream->in), *end = memchr(start, '\n', stream->in.size);
    size_t size = end ? (size_t)(end - start) + 1 : stream->in.size;
    if (partial->size <= MESSAGE_MAX)
        buf_append(partial, start, size);
    buf_consume(&stream->in, size);
    stream_kick(stream);
    if (!end)
        return NULL;
    json_t *message = json_loadb(buf_data(partial), partial->size, 0, NULL);
    explicit_bzero(buf_data(partial), partial->size);
    buf_done(partial);
    return message ?: json_object();
}

void wire_put(struct buf *out, json_t *message)
{
    json_write(out, message);
    buf_puts(out, "\n");
    json_decref(message);
}

void wire_write(struct stream *stream, json_t *message)
{
    wire_put(&stream->out, message);
    stream_kick(stream);
}
