/* Moving one host's data into a cluster. */
#pragma once

#include "engine/engine.h"

struct imported {
    size_t sandboxes, snapshots, volumes;
};

/* With no server running. `options` are the node's, and `storage` is what the host had. Blocks. */
int cluster_import(const struct engine_options *options, const struct archive_options *storage, struct imported *ret,
                   struct error *err);
