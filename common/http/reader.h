/* Reads one HTTP/1 message from a buffer, a piece at a time, on llhttp. */
#pragma once

#include <llhttp.h>

#include "common/buf.h"
#include "common/error.h"

#define HTTP_HEAD_MAX KIB(64)
#define HTTP_HEADERS_MAX 128

#define HTTP_LENGTH_UNKNOWN (-1)

struct http_header {
    const char *name, *value;
};

struct http_head {
    const char *method; /* Requests. */
    const char *path;   /* Requests: still percent-encoded. */
    const char *query;  /* Requests: what follows the "?", or NULL. */
    int status;         /* Replies. */
    int64_t length;     /* Of the body, or HTTP_LENGTH_UNKNOWN. */
    bool keep_alive, http10;
    struct http_header *headers;
    size_t header_count;
};

struct http_reader {
    struct http_head head; /* Valid once http_read_head() has returned 1. */
    bool complete;         /* The whole message has been read. */
    size_t head_size;

    llhttp_t parser;
    struct buf strings; /* The target, then each name and value, each with its NUL. */
    struct buf *body;
    bool in_body;
    int64_t counted;     /* How much has been read of a body that has a length. */
    const char *framing; /* Where the input that follows the latest piece of body begins, */
    size_t framing_size; /* and how much of that earlier input had. */
};

/* Both forget any earlier message. The reader must start as zeroes. */
void http_reader_expect_request(struct http_reader *reader);
void http_reader_expect_reply(struct http_reader *reader);
void http_reader_done(struct http_reader *reader);

/* Returns 1 when the head is whole, 0 to wait for input, -E2BIG or -EBADMSG. */
int http_read_head(struct http_reader *reader, struct buf *in, struct error *err);
/* Moves what `in` holds of the body to `body`. Returns 1 at its end, 0 to wait for input, or -EBADMSG. */
int http_read_body(struct http_reader *reader, struct buf *in, struct buf *body, struct error *err);
/* Whether the end of the input is a proper end for this body. */
bool http_body_ends_at_eof(const struct http_reader *reader);

/* The first header of that name, in any case, or NULL. */
const char *http_header(const struct http_head *head, const char *name);
/* Whether Content-Type is `type`, with or without parameters. */
bool http_has_type(const struct http_head *head, const char *type);
