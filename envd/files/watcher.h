/* Watches a directory or a tree with inotify. A watcher belongs to one thread at a time. */
#pragma once

#include "common/json.h"

/* A write's temporary file begins with one of these, by whether its path is new. A watcher reports only
 * that the path was created or written. */
#define TEMPORARY_NEW ".alcove-new-"
#define TEMPORARY_OVER ".alcove-over-"

struct watcher;

struct watcher_options {
    bool recursive, with_entries, allow_network;
    char *const *pruned; /* Globs (glob.h) for subdirectories that it does not enter. They must outlive it. */
};

/* Blocks while it walks the tree. Changes are seen from the moment it returns. */
int watcher_new(const char *path, const struct watcher_options *options, struct watcher **ret, struct error *err);
void watcher_free(struct watcher *watcher);

/* Readable when there is something to read. */
int watcher_fd(const struct watcher *watcher);
/* Appends some FilesystemEvents to an array. Returns 1 if more may be waiting; fails if any were lost. */
int watcher_read(struct watcher *watcher, json_t *events, struct error *err);
/* After such a loss, finds the subdirectories that it has missed. Blocks while it walks the tree. */
int watcher_rescan(struct watcher *watcher, struct error *err);
