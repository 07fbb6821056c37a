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
undo_function boot_begin, undo_boot;
step_function step_begin_run;
/* Make a guest for the sandbox, unless the operation has been given a warm one. */
extern const struct step boot_steps[];
/* Make one that waits in a pool, or only its disk. They need no sandbox, and the record has no id. */
extern const struct step warm_steps[], spare_steps[];
/* Whether such a guest would run by itself, and so waits frozen. */
bool waits_frozen(const struct engine *engine, bool with_memory);

/* capture.c: the sandbox's own guest, and `capture`, which capture_new() makes. */
struct snapshot *capture_new(const struct sandbox *sandbox, enum snapshot_kind kind, bool with_memory);
undo_function capture_begin;
step_function step_check_room, step_sync, step_park, step_detach, step_freeze, step_thaw, step_open_links;
step_function step_begin_snapshot, step_save_memory, step_save_disk, step_seal;
undo_function undo_park, undo_freeze, undo_thaw, undo_snapshot;
/* Saves a paused guest, which is flushed, parked and frozen already. */
extern const struct step still_steps[];
