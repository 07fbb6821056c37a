/* Signed requests to one bucket, in path style, repeated while the failure may pass. Thread-safe. */
#pragma once

#include "engine/archive/backend.h"

struct s3_client;

/* How long a request holds out against a service that fails or stalls. */
enum s3_patience {
    S3_PATIENT, /* Minutes, for work in the background. */
    S3_AWAITED, /* Less than a client waits for an answer. */
    S3_HASTY,   /* Seconds. */
    S3_PATIENCE_COUNT,
};

struct s3_request {
    const char *method;
    const char *key; /* NULL for the bucket itself. */
    /* NULL, or in the form that is signed: sorted by name, escaped, and with "=" even before an empty value. Before
     * version 8.3, libcurl signs a query just as it is given. */
    const char *query;
    const void *body;
    size_t body_size;
    int64_t range_offset;
    size_t range_size; /* 0 for no range. */
    enum s3_patience patience;
};

struct s3_reply {
    struct buf body;
    int64_t length; /* From the header, or -1. */
    char etag[STAMP_SIZE];
};

void s3_reply_done(struct s3_reply *reply);
#define cleanup_s3_reply __attribute__((cleanup(s3_reply_done)))

/* Requests stop when `backend` is cancelled. */
int s3_client_open(const struct archive_options *options, struct backend *backend, struct s3_client **ret,
                   struct error *err);
void s3_client_close(struct s3_client *client);

/* A missing object or upload is -ENOENT, a missing bucket -ENXIO, a refusal -EACCES, and a range that starts past the
 * end -ERANGE. A failure that may pass, but has not, is -EAGAIN. */
int s3_call(struct s3_client *client, const struct s3_request *request, struct s3_reply *reply, struct error *err);

/* Returns the allocated content of the next element of that name, or NULL, and moves *xml past it. This is no XML
 * parser: it relies on S3's replies having neither attributes nor prefixes on the elements that we look for. */
char *s3_xml_next(const char **xml, const char *name);
/* The first such element's text, with entities replaced. */
char *s3_xml_text(const char *xml, const char *name);
