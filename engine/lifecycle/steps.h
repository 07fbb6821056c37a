/* The steps that operations share. */
#pragma once

#include "engine/operation.h"

#define QUICK SECONDS(30)
#define SLOW SECONDS(1800) /* For a step that moves all of a guest's memory. */

typedef int step_function(struct operation *operation, struct error *err);
typedef void undo_function(struct operation *operation);

static inline struct guest_ref ref_of(const struct operation *operation, struct guest *guest)
{
    return (struct guest_ref){operation->engine->runtime, guest};
}

/* boot.c: a new guest, in the slot that boot_begin() names. */
undo_function boot_begin;
step_function step_admit, step_make_disk, step_prepare, step_claim, step_begin_run;
undo_function undo_boot;

#define BOOT_STEPS                                                             \
    {"admit", step_admit, NULL}, {"make the disk", step_make_disk, undo_boot}, \
        {"prepare the guest", step_prepare, NULL},                             \
    {                                                                          \
        "claim the guest", step_claim, NULL                                    \
    }

/* capture.c: the sandbox's own guest, and `capture`, which capture_new() makes. */
struct snapshot *capture_new(const struct sandbox *sandbox, enum snapshot_kind kind, bool with_memory);
undo_function capture_begin;
step_function step_check_room, step_sync, step_park, step_detach, step_freeze, step_thaw, step_open_links;
step_function step_begin_snapshot, step_save_memory, step_save_disk, step_seal;
undo_function undo_park, undo_freeze, undo_thaw, undo_snapshot;
/* Saves a paused guest, which is flushed, parked and frozen already. */
extern const struct step still_steps[];
