#include "engine/state.h"

#include "common/base.h"

static const struct {
    const char *name;
    enum sandbox_state next[EVENT_COUNT];
} states[STATE_COUNT] = {
    [STATE_INVALID] = {"invalid", {0}},
    [STATE_CREATING] = {"creating",
                        {[EVENT_CREATE] = STATE_CREATING,
                         [EVENT_DONE] = STATE_RUNNING,
                         [EVENT_UNDONE] = STATE_DELETED,
                         [EVENT_DELETE] = STATE_DELETING}},
    [STATE_STARTING] = {"starting", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_RUNNING] = {"running",
                       {[EVENT_UPDATE] = STATE_RUNNING,
                        [EVENT_DONE] = STATE_RUNNING,
                        [EVENT_UNDONE] = STATE_RUNNING,
                        [EVENT_DELETE] = STATE_DELETING}},
    [STATE_PAUSING] = {"pausing", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_PAUSED] = {"paused", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_RESUMING] = {"resuming", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_SUSPENDING] = {"suspending", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_SUSPENDED] = {"suspended", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_RESTORING] = {"restoring", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_STOPPING] = {"stopping", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_STOPPED] = {"stopped", {[EVENT_DELETE] = STATE_DELETING}},
    [STATE_FAILED] = {"failed", {[EVENT_DELETE] = STATE_DELETING}},
    /* A deletion is never undone: what it cannot remove goes to quarantine. */
    [STATE_DELETING] =
        {"deleting", {[EVENT_DELETE] = STATE_DELETING, [EVENT_DONE] = STATE_DELETED, [EVENT_UNDONE] = STATE_DELETED}},
    [STATE_DELETED] = {"deleted", {0}},
};

enum sandbox_state state_next(enum sandbox_state state, enum sandbox_event event)
{
    return states[state].next[event];
}

const char *state_name(enum sandbox_state state)
{
    return states[state].name;
}

enum sandbox_state state_parse(const char *name)
{
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++)
        if (streq(states[state].name, name))
            return state;
    return STATE_INVALID;
}
