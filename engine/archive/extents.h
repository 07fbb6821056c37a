/* Tells that two files hold the same bytes without reading either, from where btrfs keeps them. */
#pragma once

#include "common/base.h"

/* Only then can the places of their extents be compared. Subvolumes do not matter. */
bool extents_comparable(int a, int b);
/* Whether a range of at most 1 MiB, which lies within both files, is the very same blocks and holes in both. False
 * says nothing: the bytes may still be equal. */
bool extents_shared(int a, int b, int64_t offset, int64_t length);
