/* The decoder under every NFS call. The first line says what to read, a letter for each value, and the rest is the
 * message. It stays within that, and what it has read can be written and read again. */
#include "fuzz.h"
#include "nfs/xdr.h"

#define BYTES_MAX 64

static bool copy_values(const char *kinds, struct xdr in, struct buf *out)
{
    const char *end = in.at + in.left;
    for (; *kinds; kinds++) {
        char text[BYTES_MAX];
        if (*kinds == 'w') {
            xdr_put32(out, xdr_get32(&in));
        } else if (*kinds == 'h') {
            xdr_put64(out, xdr_get64(&in));
        } else if (*kinds == 'b') {
            struct xdr bytes = xdr_get_bytes(&in, BYTES_MAX);
            check(bytes.left <= BYTES_MAX && bytes.failed == in.failed);
            xdr_put_bytes(out, bytes.at, bytes.left);
        } else {
            const char *valid = xdr_get_text(&in, text, sizeof(text)) < 0 ? "" : text;
            xdr_put_bytes(out, valid, strlen(valid));
        }
        check(in.at <= end && in.left == (size_t)(end - in.at));
    }
    return !in.failed;
}

static bool run(struct input input)
{
    cleanup_free char *kinds = input_line(&input);
    cleanup_buf struct buf once = {0}, twice = {0};
    bool whole = copy_values(kinds, (struct xdr){input.data, input.size, false}, &once);
    check(copy_values(kinds, (struct xdr){buf_data(&once), once.size, false}, &twice) && bufs_equal(&once, &twice));
    return whole;
}

static const struct input seeds[] = {
    SEED("whbt\n\0\0\0\1\0\0\0\2\0\0\0\3\0\0\0\1x\0\0\0\0\0\0\4name"),
};

FUZZ_TARGET(xdr)
