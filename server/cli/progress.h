/* A line on standard error that shows long work going on, if that is a terminal. Quick work shows nothing. */
#pragma once

#include "common/base.h"

struct progress {
    const char *label;   /* As in "Copying". It may change on the way. */
    int64_t done, total; /* In bytes. Either may stay 0. */
    int64_t began, drawn;
};

struct progress progress_begin(const char *label, int64_t total);
/* Counts more bytes, perhaps none, and draws the line if that is due. */
void progress_add(struct progress *progress, int64_t bytes);
/* Wipes the line, so that something else can be printed. It comes back with the next progress_add(). */
void progress_clear(struct progress *progress);

#define cleanup_progress __attribute__((cleanup(progress_clear)))
