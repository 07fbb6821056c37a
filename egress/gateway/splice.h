/* Relays between two sockets within the kernel. An end is passed on as an end, and a reset as a reset. */
#pragma once

#include "common/loop.h"

struct splice;

/* Takes both, and adds to `meter` what it passes on. After `on_end` the owner must free it. */
struct splice *splice_new(int guest, int far, int64_t *meter, callback *on_end, void *data);
/* From now on, another byte from the guest resets both. */
void splice_seal(struct splice *splice);
/* Resets both, unless they have ended in good order. */
void splice_free(struct splice *splice);
