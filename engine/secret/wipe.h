/* Frees what held a secret, and overwrites it first. The copies that libraries make on the way are beyond reach. */
#pragma once

#include "common/json.h"

void wipe_text(char *text);
void wipe_buf(struct buf *buf);
/* Drops a reference, and overwrites all strings below it even if that was not the last. */
void wipe_json(json_t *value);

DEFINE_CLEANUP(char *, wipe_text)
DEFINE_CLEANUP(json_t *, wipe_json)

#define cleanup_wiped_text CLEANUP(wipe_text)
#define cleanup_wiped_json CLEANUP(wipe_json)
#define cleanup_wiped_buf __attribute__((cleanup(wipe_buf)))
