/* One trip to the store about a session. */
#pragma once

#include "engine/session/session.h"
#include "engine/store/sessions.h"

struct errand {
    struct engine *engine;
    int (*work)(struct store *store, struct errand *errand, struct error *err); /* On the clerk's thread. */
    void (*conclude)(struct errand *errand);                                    /* Then on the loop, unless NULL. */
    session_callback *done; /* And last. Without it, a failure is logged. */
    void *data;

    /* Arguments and results, as `work` needs them. */
    struct session_record session, *list;
    size_t count;
    struct error reason;
    char token[SESSION_TOKEN_SIZE];

    int result; /* Of `work`. */
    struct error error;
    struct task start;
};

/* Work that loads the rest of `session`. */
int errand_find(struct store *store, struct errand *errand, struct error *err);

/* Takes what the errand holds. */
void errand_run(struct errand errand);
