#include "engine/state.h"
#include "support.h"

TEST(state, operations_take_a_sandbox_from_creating_to_deleted)
{
    require_int(state_next(STATE_CREATING, EVENT_CREATE), STATE_CREATING);
    require_int(state_next(STATE_CREATING, EVENT_DONE), STATE_RUNNING);
    require_int(state_next(STATE_CREATING, EVENT_UNDONE), STATE_DELETED);
    require_int(state_next(STATE_RUNNING, EVENT_UPDATE), STATE_RUNNING);
    require_int(state_next(STATE_DELETING, EVENT_DONE), STATE_DELETED);
    require_int(state_next(STATE_DELETING, EVENT_UNDONE), STATE_DELETED);
    require_int(state_next(STATE_RUNNING, EVENT_CREATE), STATE_INVALID);
    require_int(state_next(STATE_DELETING, EVENT_UPDATE), STATE_INVALID);
}

/* The states that allow an event, each of which must lead to `during`. */
static const char *sources_of(enum sandbox_event event, enum sandbox_state during)
{
    static struct buf names;
    buf_clear(&names);
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++) {
        if (state_next(state, event) == STATE_INVALID)
            continue;
        require_int(state_next(state, event), during);
        buf_printf(&names, "%s ", state_name(state));
    }
    return buf_string(&names);
}

TEST(state, each_way_to_rest_and_back_starts_only_where_it_makes_sense)
{
    const struct {
        const char *from;
        enum sandbox_event event;
        enum sandbox_state during, after;
    } moves[] = {
        {"running ", EVENT_CHECKPOINT, STATE_RUNNING, STATE_RUNNING},
        {"running ", EVENT_PAUSE, STATE_PAUSING, STATE_PAUSED},
        {"paused ", EVENT_RESUME, STATE_RESUMING, STATE_RUNNING},
        {"paused ", EVENT_SUSPEND, STATE_SUSPENDING, STATE_SUSPENDED},
        {"running paused suspended ", EVENT_STOP, STATE_STOPPING, STATE_STOPPED},
        {"running paused suspended stopped failed ", EVENT_RESTORE, STATE_RESTORING, STATE_RUNNING},
        {"running paused suspended stopped failed ", EVENT_START, STATE_STARTING, STATE_RUNNING},
        {"running paused suspended stopped failed ", EVENT_REWIND, STATE_STOPPING, STATE_STOPPED},
    };
    for (size_t i = 0; i < ARRAY_SIZE(moves); i++) {
        require_text(sources_of(moves[i].event, moves[i].during), moves[i].from);
        require_int(state_next(moves[i].during, EVENT_DONE), moves[i].after);
        require_int(state_next(moves[i].during, EVENT_UNDONE), STATE_INVALID); /* Back to where it came from. */
    }
    require_int(state_next(STATE_RUNNING, EVENT_CRASH), STATE_FAILED);
    require_int(state_next(STATE_PAUSED, EVENT_CRASH), STATE_STOPPED);
}

TEST(state, whatever_lasts_can_be_deleted_and_then_stays_so)
{
    require_text(sources_of(EVENT_DELETE, STATE_DELETING),
                 "creating running paused suspended stopped failed deleting ");
    for (enum sandbox_event event = 0; event < EVENT_COUNT; event++) {
        require_int(state_next(STATE_DELETED, event), STATE_INVALID);
        require_int(state_next(STATE_INVALID, event), STATE_INVALID);
    }
}

TEST(state, an_operation_that_can_begin_can_end)
{
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++) {
        for (enum sandbox_event event = 0; event < EVENT_DONE; event++) {
            enum sandbox_state during = state_next(state, event);
            require(during == STATE_INVALID || state_next(during, EVENT_DONE) != STATE_INVALID);
        }
    }
}

TEST(state, the_stored_names_have_not_changed)
{
    cleanup_buf struct buf names = {0};
    for (enum sandbox_state state = STATE_CREATING; state < STATE_COUNT; state++) {
        require_int(state_parse(state_name(state)), state);
        buf_printf(&names, "%s ", state_name(state));
    }
    require_text(buf_string(&names), "creating starting running pausing paused resuming suspending suspended "
                                     "restoring stopping stopped failed deleting deleted ");
    require_int(state_parse("Running"), STATE_INVALID);
    require_int(state_parse(NULL), STATE_INVALID);
}
