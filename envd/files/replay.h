/* What the guest remembers of idempotency keys. It lives in the guest so that it outlasts the server, and so that a
 * rollback takes it back along with the files. Safe on any thread. Times are monotonic. */
#pragma once

#include "common/error.h"

#define REPLAY_TIME SECONDS(60)
#define BINDING_TIME SECONDS(600)
#define REPLAYS_MAX 65536

struct replay;

/* Takes two digests in hex, and waits for any request that is under way with this key. Returns 1 if the caller is to
 * run the request and then call replay_end(). Else it returns the first outcome, which is 0 or a failure; or it fails
 * with -ENOTUNIQ if the key is another request's, or -ENOBUFS if there is no room to remember it. */
int replay_begin(const char *key, const char *fingerprint, int64_t now, struct replay **ret, struct error *err);
/* Unless the outcome is `kept`, a repeat runs again. `failure` is NULL for success. */
void replay_end(struct replay *replay, bool kept, const struct error *failure, int64_t now);
