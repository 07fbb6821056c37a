/* The REST routes that move file content, and what they share. The loop talks HTTP, and a thread touches the disk. */
#pragma once

#include "common/http/server.h"
#include "envd/offload.h"
#include "envd/user.h"

#define TRANSFER_CHUNK ((size_t)KIB(256))
/* What a long transfer hands to its thread at a time. Waking that, and the loop after it, costs as much as a copy. */
#define TRANSFER_BATCH ((size_t)KIB(512))

struct transfer {
    struct http_exchange *exchange;
    struct offload offload;
    char **query;
    struct error error; /* The thread's result. */
};

/* What one route adds. Its state begins with a struct transfer, and is the argument of each of these. */
struct transfer_type {
    size_t size;
    callback *progress; /* On the loop, while the thread is idle and nothing has failed. */
    int (*work)(void *data, struct error *err);
    callback *done;      /* Releases what the state holds. */
    callback *meanwhile; /* On the loop, while the thread is busy. May be NULL. */
};

/* Returns the zeroed state, or NULL after an error reply. */
void *transfer_begin(struct http_exchange *exchange, const struct transfer_type *type);
/* Runs `work` on a thread. If it fails, the client gets the error. */
void transfer_offload(struct transfer *transfer);
/* Replies with the status that fits the errno. */
void transfer_fail(struct transfer *transfer, const struct error *err);

/* How a reply names a file that was written. `metadata` may be NULL. */
json_t *transfer_describe(const char *path, json_t *metadata);

void download_serve(struct http_exchange *exchange);
void upload_serve(struct http_exchange *exchange);
void compose_serve(struct http_exchange *exchange);
