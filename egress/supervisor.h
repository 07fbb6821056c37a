/* The server's hold on the gateway's process, which may be its child or an earlier server's. Blocks. Not thread-safe.
 */
#pragma once

#include "common/json.h"

struct gateway_program {
    const void *image;
    size_t size;
    const char *digest;
};

struct supervisor {
    int hub; /* Borrowed. */
    int control, pidfd, complaints;
};

#define SUPERVISOR_NONE(hub) ((struct supervisor){hub, -1, -1, -1})

/* Returns a new connection to whichever gateway there is, without blocking; any thread may. */
int supervisor_dial(int hub, struct error *err);
/* Takes hold of the gateway that runs in the hub. Returns false if there is none. */
bool supervisor_adopt(struct supervisor *supervisor);
/* Ends the one that it holds, if any, and starts another. */
int supervisor_start(struct supervisor *supervisor, const struct gateway_program *program, struct error *err);
void supervisor_kill(struct supervisor *supervisor);
/* Lets go, and leaves it running. */
void supervisor_release(struct supervisor *supervisor);

/* Sends a request (wire.h). Fails with -EINVAL if it is refused, and otherwise if the gateway is dead or stuck.
 * `ret_answer` may be NULL. */
int supervisor_call(struct supervisor *supervisor, const json_t *request, json_t **ret_answer, struct error *err);
/* The same on a connection of its own, and with little patience; any thread may. */
int supervisor_query(int hub, const json_t *request, json_t **ret_answer, struct error *err);
