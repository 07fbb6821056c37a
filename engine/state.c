#include "engine/state.h"

#include "common/base.h"

static const char *const names[STATE_COUNT] = {
    [STATE_INVALID] = "invalid",     [STATE_CREATING] = "creating",     [STATE_STARTING] = "starting",
    [STATE_RUNNING] = "running",     [STATE_PAUSING] = "pausing",       [STATE_PAUSED] = "paused",
    [STATE_RESUMING] = "resuming",   [STATE_SUSPENDING] = "suspending", [STATE_SUSPENDED] = "suspended",
    [STATE_RESTORING] = "restoring", [STATE_STOPPING] = "stopping",     [STATE_STOPPED] = "stopped",
    [STATE_FAILED] = "failed",       [STATE_DELETING] = "deleting",     [STATE_DELETED] = "deleted",
};

/* In any state that lasts, a sandbox can be changed, taken back to a snapshot, or deleted. */
#define LASTING(state)                                                                   \
    [EVENT_UPDATE] = (state), [EVENT_DONE] = (state), [EVENT_RESTORE] = STATE_RESTORING, \
    [EVENT_START] = STATE_STARTING, [EVENT_REWIND] = STATE_STOPPING, [EVENT_DELETE] = STATE_DELETING

static const enum sandbox_state next[STATE_COUNT][EVENT_COUNT] = {
    [STATE_CREATING] = {[EVENT_CREATE] = STATE_CREATING,
                        [EVENT_DONE] = STATE_RUNNING,
                        [EVENT_UNDONE] = STATE_DELETED,
                        [EVENT_DELETE] = STATE_DELETING},
    [STATE_RUNNING] = {LASTING(STATE_RUNNING), [EVENT_CHECKPOINT] = STATE_RUNNING, [EVENT_PAUSE] = STATE_PAUSING,
                       [EVENT_STOP] = STATE_STOPPING, [EVENT_CRASH] = STATE_FAILED},
    [STATE_PAUSED] = {LASTING(STATE_PAUSED), [EVENT_RESUME] = STATE_RESUMING, [EVENT_SUSPEND] = STATE_SUSPENDING,
                      [EVENT_STOP] = STATE_STOPPING, [EVENT_CRASH] = STATE_STOPPED},
    [STATE_SUSPENDED] = {LASTING(STATE_SUSPENDED), [EVENT_STOP] = STATE_STOPPING},
    [STATE_STOPPED] = {LASTING(STATE_STOPPED), [EVENT_UNDONE] = STATE_STOPPED},
    [STATE_FAILED] = {LASTING(STATE_FAILED), [EVENT_CRASH] = STATE_FAILED, [EVENT_UNDONE] = STATE_FAILED},

    [STATE_PAUSING] = {[EVENT_DONE] = STATE_PAUSED},
    [STATE_RESUMING] = {[EVENT_DONE] = STATE_RUNNING},
    [STATE_SUSPENDING] = {[EVENT_DONE] = STATE_SUSPENDED},
    [STATE_RESTORING] = {[EVENT_DONE] = STATE_RUNNING},
    [STATE_STOPPING] = {[EVENT_DONE] = STATE_STOPPED},
    [STATE_STARTING] = {[EVENT_DONE] = STATE_RUNNING},
    /* A deletion is never undone: what it cannot remove goes to quarantine. */
    [STATE_DELETING] = {[EVENT_DELETE] = STATE_DELETING, [EVENT_DONE] = STATE_DELETED, [EVENT_UNDONE] = STATE_DELETED},
};

bool state_is_resting(enum sandbox_state state)
{
    return state != STATE_CREATING && state != STATE_RUNNING && state != STATE_DELETING && state != STATE_DELETED;
}

enum sandbox_state state_next(enum sandbox_state state, enum sandbox_event event)
{
    return next[state][event];
}

const char *state_name(enum sandbox_state state)
{
    return names[state];
}

enum sandbox_state state_parse(const char *name)
{
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++)
        if (streq(names[state], name))
            return state;
    return STATE_INVALID;
}
