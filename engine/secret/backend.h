/* What reads one kind of source. */
#pragma once

#include "engine/secret/record.h"
#include "engine/secret/source.h"
#include "engine/secret/wipe.h"

struct secret_backend {
    /* Takes the "secrets" section, which may be NULL, and fails if the backend is not set up or is set up wrongly.
     * Nothing is contacted. Both are NULL if there is no state. */
    int (*open)(const json_t *settings, void **ret_state, struct error *err);
    void (*close)(void *state);

    /* Blocks, on many threads at once, until a monotonic deadline if it can keep one. Fails with -EAGAIN if the backend
     * gave no answer; any other error is its answer. Messages are for the operator, and hold no value. */
    int (*read)(void *state, const struct source *source, int64_t deadline, char **ret, struct error *err);
};

extern const struct secret_backend file_backend, env_backend, vault_backend, aws_backend;
