/* The server's half of a backup. It gathers one consistent state under DATA_STAGING and in the pool, as links and
 * reflinks, which take no room and which nothing collects. Whoever asked then packs that into a file (bundle.h), so the
 * server never writes to a path that a client has named. Loop thread only. */
#pragma once

#include "common/json.h"

struct engine;

struct staged {
    const char *id, *data_dir;
    int64_t sandboxes, snapshots, volumes;
    json_t *disk_only; /* By the id of each sandbox whose memory could not be saved: why. */
};

/* Gets either of the two. */
typedef void staging_callback(void *data, const struct error *error, const struct staged *staged);

/* Fails at once with -EALREADY while another is being gathered. What it leaves is removed after a minute or two, unless
 * somebody holds a flock() on its directory. */
int staging_begin(struct engine *engine, staging_callback *done, void *data, struct error *err);
/* Has the one that is being gathered fail soon. */
void staging_cancel(struct engine *engine);
