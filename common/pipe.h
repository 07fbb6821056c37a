/* Two streams joined back to back in memory, for standing between code that takes a stream and its real peer. */
#pragma once

#include "common/stream.h"

/* What is written to either is read from the other. Freeing one before it is `closed` breaks the other. */
void pipe_new(struct stream **ret_a, struct stream **ret_b);
