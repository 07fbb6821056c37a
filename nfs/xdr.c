#include "nfs/xdr.h"

#include <endian.h>

static const char *take(struct xdr *in, size_t size)
{
    size = roundup(size, 4);
    in->failed |= size > in->left;
    if (in->failed)
        return NULL;
    in->at += size;
    in->left -= size;
    return in->at - size;
}

uint32_t xdr_get32(struct xdr *in)
{
    uint32_t value = 0;
    const char *word = take(in, sizeof(value));
    if (word)
        memcpy(&value, word, sizeof(value));
    return be32toh(value);
}

uint64_t xdr_get64(struct xdr *in)
{
    uint64_t high = xdr_get32(in);
    return high << 32 | xdr_get32(in);
}

struct xdr xdr_get_bytes(struct xdr *in, size_t max)
{
    size_t size = xdr_get32(in);
    in->failed |= size > max;
    const char *bytes = take(in, size);
    return bytes ? (struct xdr){bytes, size, false} : (struct xdr){"", 0, true};
}

int xdr_get_text(struct xdr *in, char *text, size_t array_size)
{
    struct xdr bytes = xdr_get_bytes(in, in->left);
    if (bytes.failed)
        return -EBADMSG;
    if (bytes.left >= array_size)
        return -ENAMETOOLONG;
    *(char *)mempcpy(text, bytes.at, bytes.left) = '\0';
    return strlen(text) == bytes.left ? 0 : -EINVAL;
}

void xdr_put32(struct buf *out, uint32_t value)
{
    buf_append(out, &(uint32_t){htobe32(value)}, sizeof(value));
}

void xdr_put64(struct buf *out, uint64_t value)
{
    buf_append(out, &(uint64_t){htobe64(value)}, sizeof(value));
}

void xdr_put_bytes(struct buf *out, const void *data, size_t size)
{
    xdr_put32(out, (uint32_t)size);
    buf_append(out, data, size);
    buf_append(out, "\0\0\0", -size % 4);
}
