/* XDR (RFC 4506), as far as NFS needs it. */
#pragma once

#include "common/buf.h"

/* Reading past the end, or beyond a limit, sets `failed`. From then on everything reads as zero or as empty. */
struct xdr {
    const char *at;
    size_t left;
    bool failed;
};

uint32_t xdr_get32(struct xdr *in);
uint64_t xdr_get64(struct xdr *in);
/* Bytes of variable length, which stay where they are. */
struct xdr xdr_get_bytes(struct xdr *in, size_t max);
/* Fails with -EBADMSG if `in` has failed, with -ENAMETOOLONG, or with -EINVAL for a NUL. */
int xdr_get_text(struct xdr *in, char *text, size_t array_size);

void xdr_put32(struct buf *out, uint32_t value);
void xdr_put64(struct buf *out, uint64_t value);
void xdr_put_bytes(struct buf *out, const void *data, size_t size);

#define xdr_put_words(out, ...)                            \
    do {                                                   \
        const uint32_t words_[] = {__VA_ARGS__};           \
        for (size_t i_ = 0; i_ < ARRAY_SIZE(words_); i_++) \
            xdr_put32(out, words_[i_]);                    \
    } while (0)
