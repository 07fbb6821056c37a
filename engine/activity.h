/* Who uses a sandbox, and what becomes of one that nobody does. Loop thread only.
 *
 * An idle policy is JSON, which is also the stored form: add to it, and change nothing.
 *
 *     "wake"       an array of the uses, "access" and "command", for which it wakes
 *     "stages"     an array of {"clock", "after", "action"}: when that clock has run for so long, the sandbox goes at
 *                  least as far as "none", "pause", "suspend", "stop" or "delete"
 *     "extension"  how long past the last access a busy guest can hold the clock "guest"; for ever if absent
 *
 * The clock "command" restarts when a process is started, "access" at any use, and "guest" also while the guest's CPUs
 * are busy, so it waits for a sample that shows them idle. All restart when the sandbox wakes, and stand still while a
 * stream to it is open. */
#pragma once

#include "engine/engine.h"

enum use {
    USE_ACCESS,
    USE_COMMAND /* Starting a process. */
};

/* Restarts its clocks. engine_dial() and engine_dial_port() count as access by themselves. */
void engine_note_use(const struct sandbox_record *sandbox, enum use use);
/* Whether that use would wake it, were it paused or suspended. */
bool engine_wakes_for(const struct sandbox_record *sandbox, enum use use);
/* Whether it runs, is on its way to that, or would be woken for this use. */
bool engine_admits(const struct sandbox_record *sandbox, enum use use);
/* Completes once it runs: after the operations that it has, and after a wake if need be. The outcome is EBUSY if it
 * stays at rest, and ENOENT if it is deleted. Never calls back before it returns. */
void engine_use(const struct sandbox_record *sandbox, enum use use, struct completion completion);

/* When its idle policy or its timeout acts next, if nobody uses it until then; or 0 if it has neither. */
int64_t engine_next_deadline(const struct sandbox_record *sandbox);
/* The stage of an idle policy that has only one, if that suspends or deletes by the clock "access". Else NULL. */
const json_t *idle_sole_stage(const json_t *idle);
