#include "engine/state.h"
#include "support.h"

TEST(state, operations_take_a_sandbox_from_creating_to_deleted)
{
    require_int(state_next(STATE_CREATING, EVENT_CREATE), STATE_CREATING);
    require_int(state_next(STATE_CREATING, EVENT_DONE), STATE_RUNNING);
    require_int(state_next(STATE_CREATING, EVENT_UNDONE), STATE_DELETED);
    require_int(state_next(STATE_RUNNING, EVENT_UPDATE), STATE_RUNNING);
    require_int(state_next(STATE_RUNNING, EVENT_UNDONE), STATE_RUNNING);
    require_int(state_next(STATE_DELETING, EVENT_DONE), STATE_DELETED);
    require_int(state_next(STATE_DELETING, EVENT_UNDONE), STATE_DELETED);
    require_int(state_next(STATE_RUNNING, EVENT_CREATE), STATE_INVALID);
    require_int(state_next(STATE_DELETING, EVENT_UPDATE), STATE_INVALID);
}

TEST(state, whatever_exists_can_be_deleted_and_then_stays_so)
{
    for (enum sandbox_state state = STATE_CREATING; state < STATE_DELETED; state++)
        require_int(state_next(state, EVENT_DELETE), STATE_DELETING);
    for (enum sandbox_event event = 0; event < EVENT_COUNT; event++) {
        require_int(state_next(STATE_DELETED, event), STATE_INVALID);
        require_int(state_next(STATE_INVALID, event), STATE_INVALID);
    }
}

TEST(state, an_operation_that_can_begin_can_end_either_way)
{
    for (enum sandbox_state state = 0; state < STATE_COUNT; state++) {
        for (enum sandbox_event event = 0; event < EVENT_DONE; event++) {
            enum sandbox_state during = state_next(state, event);
            require(during == STATE_INVALID || state_next(during, EVENT_DONE) != STATE_INVALID);
            require(during == STATE_INVALID || state_next(during, EVENT_UNDONE) != STATE_INVALID);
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
