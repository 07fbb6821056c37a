/* Reads multipart/form-data as it arrives, holding back no more than a boundary or one part's headers. */
#pragma once

#include "common/buf.h"
#include "common/error.h"

enum multipart_event {
    MULTIPART_MORE, /* Append to `in` and ask again. */
    MULTIPART_PART, /* A part begins: see `name` and `filename`. */
    MULTIPART_DATA, /* See `data` and `size`. */
    MULTIPART_PART_END,
    MULTIPART_END,
};

struct multipart {
    struct buf in;
    char *name, *filename; /* Either may be NULL. */
    const char *data;      /* Valid until `in` is added to. */
    size_t size;

    char *delimiter;
    enum {
        MULTIPART_PREAMBLE,
        MULTIPART_DELIMITED,
        MULTIPART_BODY,
        MULTIPART_EPILOGUE
    } state;
};

int multipart_init(struct multipart *multipart, const char *content_type, struct error *err);
void multipart_done(struct multipart *multipart);

/* Returns an event, or -EINVAL. */
int multipart_next(struct multipart *multipart, struct error *err);
