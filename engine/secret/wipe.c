#include "engine/secret/wipe.h"

void wipe_text(char *text)
{
    if (text)
        explicit_bzero(text, strlen(text));
    free(text);
}

void wipe_buf(struct buf *buf)
{
    if (buf->memory)
        explicit_bzero(buf->memory, buf->capacity);
    buf_done(buf);
}

void wipe_json(json_t *value)
{
    const char *key;
    size_t index;
    json_t *member;
    json_object_foreach(value, key, member)
        wipe_json(json_incref(member));
    json_array_foreach(value, index, member)
        wipe_json(json_incref(member));
    if (json_is_string(value))
        explicit_bzero((char *)json_string_value(value), json_string_length(value));
    json_decref(value);
}
