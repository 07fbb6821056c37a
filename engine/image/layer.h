/* Applies one layer: a tar archive, plain or compressed with gzip or zstd. */
#pragma once

#include "engine/image/root.h"

/* An error names the entry. */
int layer_apply(struct root *root, int fd, struct error *err);
