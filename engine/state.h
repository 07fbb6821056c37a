/* The states of a sandbox, which are those of SPACE's API, and the one table of how it may move between them. */
#pragma once

#include <stdbool.h>

enum sandbox_state {
    STATE_INVALID,
    STATE_CREATING,
    STATE_STARTING,
    STATE_RUNNING,
    STATE_PAUSING,
    STATE_PAUSED,
    STATE_RESUMING,
    STATE_SUSPENDING,
    STATE_SUSPENDED,
    STATE_RESTORING,
    STATE_STOPPING,
    STATE_STOPPED,
    STATE_FAILED,
    STATE_DELETING,
    STATE_DELETED,
    STATE_COUNT,
};

/* An operation begins with its own event, and ends with EVENT_DONE or EVENT_UNDONE. Where the table has no move for
 * EVENT_UNDONE, the sandbox goes back to the state that it came from. */
enum sandbox_event {
    EVENT_CREATE,
    EVENT_UPDATE, /* Of its record alone. */
    EVENT_CHECKPOINT,
    EVENT_PAUSE,
    EVENT_RESUME,
    EVENT_SUSPEND,
    EVENT_RESTORE, /* A new guest from a snapshot's memory. */
    EVENT_STOP,
    EVENT_START,  /* A new guest from a disk. */
    EVENT_REWIND, /* To a snapshot, with no guest. */
    EVENT_CRASH,  /* Its guest is gone. */
    EVENT_DELETE,
    EVENT_DONE,
    EVENT_UNDONE,
    EVENT_COUNT,
};

/* STATE_INVALID if the event cannot happen in that state. */
enum sandbox_state state_next(enum sandbox_state state, enum sandbox_event event);

/* Whether it exists and does not run: all that E2B calls "paused". */
bool state_is_resting(enum sandbox_state state);

/* The names are stored, so they never change. */
const char *state_name(enum sandbox_state state);
enum sandbox_state state_parse(const char *name);
