/* Runs operations, one at a time for each sandbox:
 *
 *     loop    begin(), and the state table's first move
 *     worker  the intent is stored, the steps run or are undone, the result is stored
 *     loop    the table's second move, conclude(), and the caller's completion
 *
 * The worker acts on a copy of the sandbox's record, which becomes the record only if it succeeds. */
#pragma once

#include "engine/internal.h"

struct operation;

struct step {
    const char *name;
    int (*run)(struct operation *operation, struct error *err);
    /* May be NULL. Also called for the step that failed, so it must cope with work half done. */
    void (*undo)(struct operation *operation);
};

struct operation_type {
    const char *name;
    enum sandbox_event event;
    const struct step *steps; /* Up to one without a name. */
    int64_t timeout;          /* For each step. */
    bool removal;             /* Goes ahead even if the database cannot be written. */
    /* Either may be NULL. begin() returns false if there turns out to be nothing to do. */
    bool (*begin)(struct operation *operation);
    void (*conclude)(struct operation *operation);
};

struct operation {
    const struct operation_type *type;
    struct sandbox *sandbox; /* Not for the worker. */
    struct engine *engine;
    struct completion completion;

    /* The arguments, as each type needs them. */
    int64_t lifetime;
    bool only_extend;
    enum end_reason reason;
    char *idempotency_key, *fingerprint;
    struct error refusal; /* Why a create will not be admitted, if the loop already knows. */

    /* The worker's, while it runs. */
    struct operation_record stored;
    struct sandbox_record record, earlier;
    struct guest *guest;
    uint32_t epoch;
    int64_t deadline; /* Monotonic, for the step under way. */
    bool replayed, release_key;
    struct error error, leftover; /* `leftover`: why the slot could not be cleared. */

    struct task start;
    TAILQ_ENTRY(operation) link;
};

/* Queues it. The caller may fill in the arguments until it returns to the loop. */
struct operation *operation_submit(struct sandbox *sandbox, const struct operation_type *type,
                                   struct completion completion);

/* Blocks. Returns how many steps ran. On failure it undoes them, newest first. */
int steps_run(const struct step *steps, int64_t timeout, struct operation *operation, struct error *err);
void steps_undo(const struct step *steps, size_t count, struct operation *operation);

/* Blocks. Ends the operation's guest and clears its slot, or else has that quarantined. */
void operation_clear_slot(struct operation *operation);
