/* A backup is one file, which format.h describes. These calls block, and run in no server. */
#pragma once

#include "common/error.h"

struct engine_options;

/* Is told now and then how far the work is, in bytes. */
struct bundle_watcher {
    void (*tell)(void *data, const char *doing, int64_t done, int64_t total);
    void *data;
};

/* A file that has no name until it is whole. */
struct bundle {
    char *path;
    char *temporary; /* NULL unless the filesystem needs it to have one. */
    int fd;
    int64_t size;
};

/* If the path is a directory, the file gets a name there by the time. It replaces none. */
int bundle_create(struct bundle *bundle, const char *path, struct error *err);
/* Packs what a server has staged (staging.h), names the file, and discards what was staged whatever the outcome. */
int bundle_write(struct bundle *bundle, const char *data_dir, const char *id, struct bundle_watcher watcher,
                 struct error *err);
void bundle_close(struct bundle *bundle);
int bundle_discard_staged(const char *data_dir, const char *id, struct error *err);

/* Reads all of it. Fails with -EBADMSG if it is damaged, or with -ENOTSUP if it is a newer program's. */
int bundle_verify(const char *path, struct bundle_watcher watcher, struct error *err);
/* Verifies it, and only then makes the options' data directory of it. That must be empty or missing. */
int bundle_restore(const char *path, const struct engine_options *options, struct bundle_watcher watcher,
                   struct error *err);
