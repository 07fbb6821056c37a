/* Where an archive's objects lie. An object is written once, from start to end, under a name that is never used again.
 * Names have the form "folder/leaf", and need no escaping. Calls block, and may come from any thread. */
#pragma once

#include <stdatomic.h>

#include "common/buf.h"
#include "engine/archive/archive.h"

#define STAMP_SIZE 80

struct object_status {
    int64_t size;
    char stamp[STAMP_SIZE]; /* Printable. It changes if the object is written again. */
};

/* Each kind of back end puts these at the start of its own structures. */
struct backend {
    const struct backend_type *type;
    atomic_bool cancelled;
};

struct upload {
    struct backend *backend;
};

struct backend_type {
    void (*close)(struct backend *backend);
    /* Writes a small object and removes it, with little patience. */
    int (*probe)(struct backend *backend, const char *name, struct error *err);

    int (*begin)(struct backend *backend, const char *name, int64_t size_max, struct upload **ret, struct error *err);
    int (*append)(struct upload *upload, const void *data, size_t size, struct error *err);
    /* On success the object is durable. */
    int (*finish)(struct upload *upload, struct error *err);
    /* Frees an upload. Unless it was finished, this tries to remove what was sent. */
    void (*end)(struct upload *upload);

    /* For these two a missing object is -ENOENT. A read fills `out`, with less than `size` if the object ends. */
    int (*status)(struct backend *backend, const char *name, struct object_status *ret, struct error *err);
    int (*read)(struct backend *backend, const char *name, int64_t offset, size_t size, struct buf *out,
                struct error *err);

    /* Gives the leaves. */
    int (*list)(struct backend *backend, const char *folder, char ***ret, struct error *err);
    /* A missing object is no error. */
    int (*remove)(struct backend *backend, const char *name, struct error *err);
    /* Removes the unfinished uploads that a list does not show. May be NULL. */
    int (*drop_uploads)(struct backend *backend, const char *folder, struct error *err);
};

int backend_open_directory(const struct archive_options *options, struct backend **ret, struct error *err);
int backend_open_s3(const struct archive_options *options, struct backend **ret, struct error *err);

/* Whether this can stand between two slashes of a name: letters, digits and "._-", with no dot in front. */
static inline bool backend_word_valid(const char *word)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    return !isempty(word) && word[0] != '.' && strlen(word) < 256 && !word[strspn(word, allowed)];
}

static inline int backend_check_cancelled(struct backend *backend, struct error *err)
{
    return backend->cancelled ? error_say(err, ECANCELED, "object storage is shutting down") : 0;
}

static inline void upload_end(struct upload *upload)
{
    if (upload)
        upload->backend->type->end(upload);
}

DEFINE_CLEANUP(struct upload *, upload_end)
