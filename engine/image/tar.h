/* A layer's file as a tar archive. A thread undoes the compression, while the caller makes the files. All that comes
 * out counts towards the root's limits, also what is only skipped. */
#pragma once

#include <archive.h>
#include <pthread.h>

#include "engine/image/root.h"

struct tar {
    struct root *root;
    struct archive *entries;
    struct error failure; /* Of the compression, or of a limit. */
    char *buffer;

    struct archive *bytes; /* The thread's, as is the end that it writes to. */
    int pipe[2];
    pthread_t thread;
    bool running;
    atomic_bool broken;
};

/* The file may be plain, or compressed with gzip or zstd. It stays the caller's. Close the tar even if this fails. */
int tar_open(struct tar *tar, struct root *root, int fd, struct error *err);
void tar_close(struct tar *tar);
#define cleanup_tar __attribute__((cleanup(tar_close)))

/* Says why reading `entries` has failed. */
int tar_explain(const struct tar *tar, struct error *err);
