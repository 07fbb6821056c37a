/* Object storage for snapshots: a local directory, or any S3 service. It stores a directory of files, and knows nothing
 * of what they mean. All calls block. Any number of threads may get, put and probe at once, but none put during a
 * sweep.
 *
 * A put returns a receipt: a short text, for the database, that names every object which the copy needs and pins its
 * content. Without a receipt, objects are garbage. */
#pragma once

#include "common/error.h"
#include "common/json.h"

struct archive;

struct archive_options {
    const char *directory; /* Either this, which is made when first needed, or a bucket. */
    const char *endpoint, *bucket, *region, *prefix;
    const char *access_key_id, *secret_access_key;
    const char *key_file; /* NULL, or a file of 64 hex digits to encrypt under. */
    const char *node;     /* All objects lie under this name, so that servers can share a bucket. */
};

/* A local file that one of the stored files began as a copy of. What the two still have in common is not stored, so
 * the caller must keep the origin for as long as the receipt. A call that needs it fails with -ENOMEDIUM if it cannot
 * be had, and with -EMEDIUMTYPE if its content is another. To know that, an open archive reads each origin once. */
struct archive_origin {
    const char *file;   /* For a put: the name of the file that descends from it. */
    const char *digest; /* For a put: its SHA-256. The copy remembers both. */
    int (*find)(const void *data, char **ret_path, struct error *err); /* Called only if it is needed. */
    const void *data;
};

struct archive_usage {
    int64_t content_bytes;  /* In the files, not counting holes or what the origin has. */
    int64_t uploaded_bytes; /* What this put sent. */
};

/* Checks the options and reads the key, but reaches no service. Call it before the process has threads. */
int archive_open(const struct archive_options *options, struct archive **ret, struct error *err);
void archive_close(struct archive *archive);
/* From any thread: makes the calls under way, and all later ones, fail soon with -ECANCELED. */
void archive_cancel(struct archive *archive);

/* Fails within seconds, with the cause, unless the storage can be written to now. */
int archive_probe(struct archive *archive, struct error *err);

/* Stores the regular files of `directory`, which has no subdirectories. Content that the copy with the receipt
 * `previous` holds, if that is not NULL, is not sent again. Success means that all is durable and was verified.
 * Here and below, `origin` may be NULL. */
int archive_put(struct archive *archive, const char *directory, const char *previous,
                const struct archive_origin *origin, char **ret_receipt, struct archive_usage *ret_usage,
                struct error *err);
/* Writes the files into `directory`, holes as holes, unsynced. A file that exists there already, empty, is filled in
 * place and so keeps its attributes. Missing, cut or altered content is -EBADMSG.
 * What comes from the origin is reflinked where that can be done, and else copied.
 * If `only` is not NULL, it writes just the file of that name. */
int archive_get(struct archive *archive, const char *receipt, const struct archive_origin *origin, const char *only,
                const char *directory, struct error *err);
/* Whether the objects that a receipt needs are still there, without reading their content. -EBADMSG if not.
 * Its origin is checked as for a get. */
int archive_verify(struct archive *archive, const char *receipt, const struct archive_origin *origin,
                   struct error *err);
/* Removes this node's objects and unfinished uploads, apart from what these receipts, up to a NULL, need. */
int archive_sweep(struct archive *archive, char *const *receipts, struct error *err);
/* The same in three steps, for the objects of any node. `leaves` is an array, which the first adds to. */
int archive_list(struct archive *archive, const char *node, json_t *leaves, struct error *err);
int archive_remove(struct archive *archive, const char *node, const json_t *leaves, char *const *receipts,
                   struct error *err);
int archive_drop_uploads(struct archive *archive, const char *node, struct error *err);
