/* The real engine, with real sandboxes in a data directory that is removed however the test ends. */
#pragma once

#include "engine/internal.h"
#include "support.h"

#define LIFETIME SECONDS(600)

extern struct engine *test_engine;

/* Both skip the test without root, and the second also where memory cannot be saved. */
void open_engine(void);
void open_engine_with_memory(void);
/* Deletes the sandboxes, and requires that nothing is left. */
void close_engine(void);

struct sandbox *create_sandbox(void);

/* The outcome of the latest operation that was given noted() as its completion. */
extern struct result {
    bool known;
    struct error error;
    struct sandbox *sandbox;
    char snapshot[ID_SIZE]; /* Empty if it made none. */
} last;

struct completion noted(void);
/* Returns 0, or the negated code of its error. */
int await_outcome(void);

#define require_done(call) ((call), require_ok(await_outcome(), last.error))
#define require_refused(call, number) ((call), require_int(await_outcome(), -(number)))
