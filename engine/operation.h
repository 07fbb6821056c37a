/* Runs operations, one at a time for each sandbox:
 *
 *     loop    the state table's first move, begin(), and admission if it starts a guest
 *     worker  the intent is stored, the steps run or are undone, the result is stored
 *     loop    the table's second move, conclude(), and the caller's completion
 *
 * The worker acts on a copy of the sandbox's record, which becomes the record only if it succeeds. Until then the
 * database keeps the sandbox as it was, and no step destroys anything that it had. A guest that is replaced or no
 * longer needed ends only after the result is stored. So after a crash, the stored record is true, and all else is
 * litter. */
#pragma once

#include "engine/internal.h"

struct operation;

#define STEPS_DONE INT32_MAX /* From a step that has made those after it needless. */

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
    enum crew crew;
    bool synced;         /* Its success survives a power cut. */
    bool removal;        /* Goes ahead even if the database cannot be written. */
    const char *message; /* For the sandbox's journal, after success. */

    /* All may be NULL. choose() comes first, and returns the type that fits the state which the sandbox has by then; or
     * NULL, if there is nothing to do or it has set the operation's error. */
    const struct operation_type *(*choose)(struct operation *operation);
    void (*begin)(struct operation *operation);
    void (*conclude)(struct operation *operation);
};

struct operation {
    const struct operation_type *type;
    struct sandbox *sandbox; /* Not for the worker. */
    struct engine *engine;
    struct completion completion;
    struct order *order; /* The one that it is a part of, or NULL. */
    const char *cause;   /* Unless a client asked for it: why it happens, for the audit log. */
    int64_t began_at;
    int64_t submitted_at; /* Monotonic. */

    /* The arguments, as each type needs them. */
    int64_t lifetime, retention;
    bool only_extend;
    enum end_reason reason;
    enum wake_kind wake;
    char crashed_slot[SLOT_SIZE];
    struct pause_request pause;
    enum use use;
    json_t *changes;
    char *idempotency_key, *fingerprint;
    struct snapshot *source;   /* Held: what the new guest is made from. */
    bool with_memory;          /* Restore that of the source. */
    struct snapshot *capture;  /* The snapshot to make. A step may find it needless, and free it. */
    struct snapshot *previous; /* Held: in a cluster, the one whose objects that may share. */
    struct error refusal;      /* Why it cannot be admitted, if the loop already knows. */
    struct resources claim;    /* The size of the new guest, once its tenant's quota has allowed that. */
    bool (*is_abandoned)(const void *data);

    /* The worker's, while it runs. */
    struct operation_record stored;
    struct sandbox_record before, record, earlier;
    struct guest *guest; /* The sandbox's own, borrowed. It ends if the record that results names another slot. */
    struct guest *born;  /* A new one, in the slot of `record`. */
    int born_link;
    bool warm;                  /* That one comes from a pool, and is not just a spare disk. */
    bool furnished;             /* Its disk has the files that every guest gets. */
    uint32_t epoch, born_epoch; /* The latest that their envds have opened. */
    bool links_dropped;         /* The sandbox's streams have ended, even if this fails. */
    struct timespec disk_changed;
    atomic_uint *upload; /* From upload_hold(). */
    struct archive_usage uploaded;
    int64_t deadline; /* Monotonic, for the step under way. */
    bool replayed, release_key;
    int crash_points;
    struct error error;
    struct error leftover; /* Why `leftover_slot` could not be cleared. */
    char leftover_slot[SLOT_SIZE];

    enum {
        ADMISSION_NONE,
        ADMISSION_WAITING,
        ADMISSION_GRANTED,
        ADMISSION_REFUSED
    } admission;
    struct task start;
    TAILQ_ENTRY(operation) link, in_line;
};

/* Queues it. The caller may fill in the arguments until it returns to the loop. From the completion of a part of an
 * order, it becomes the next part, and so nothing comes between the two. */
struct operation *operation_submit(struct sandbox *sandbox, const struct operation_type *type,
                                   struct completion completion);
/* Hands one that has begun to a worker. */
void operation_dispatch(struct operation *operation);
/* For choose(). */
const struct operation_type *operation_refuse(struct operation *operation, const char *verb);

/* Blocks. Returns how many steps ran. On failure it undoes them, newest first. */
int steps_run(const struct step *steps, int64_t timeout, struct operation *operation, struct error *err);
void steps_undo(const struct step *steps, size_t count, struct operation *operation);

/* Blocks. Ends a guest, which may be NULL, and clears its slot, or else has that quarantined. */
void operation_clear_slot(struct operation *operation, struct guest *guest, const char *slot);
