#include "engine/operation.h"
#include "support.h"

#define TIMEOUT SECONDS(600)

static char trace[16]; /* A digit for each step that ran, and a letter for each undo. */
static int runs, failing_run;

static int run(struct operation *operation, struct error *err)
{
    require(clock_left(operation->deadline) > TIMEOUT / 2 && clock_left(operation->deadline) <= TIMEOUT);
    operation->deadline = 0; /* The next step must be given one of its own. */
    trace[strlen(trace)] = (char)('0' + ++runs);
    return runs == failing_run ? error_set(err, ENOSPC, "write") : 0;
}

static void undo_first(struct operation *operation)
{
    trace[strlen(trace)] = 'a';
}

static void undo_third(struct operation *operation)
{
    trace[strlen(trace)] = 'c';
}

static const struct step steps[] = {{"first", run, undo_first}, {"second", run, NULL}, {"third", run, undo_third}, {0}};

TEST(steps, run_in_order_and_can_be_undone_later)
{
    struct operation operation = {0};
    require_int(steps_run(NULL, TIMEOUT, &operation, NULL), 0);
    require_int(steps_run(steps, TIMEOUT, &operation, NULL), 3);
    require_text(trace, "123");
    steps_undo(steps, 3, &operation);
    require_text(trace, "123ca");
}

TEST(steps, a_failure_is_named_and_undone_with_all_before_it_newest_first)
{
    const char *const traces[] = {"1a", "12a", "123ca"};
    for (size_t i = 0; i < ARRAY_SIZE(traces); i++) {
        memset(trace, 0, sizeof(trace));
        runs = 0;
        failing_run = (int)i + 1;
        struct error err;
        cleanup_free char *message = xasprintf("%s: write: No space left on device", steps[i].name);
        require_error(steps_run(steps, TIMEOUT, &(struct operation){0}, &err), err, ENOSPC, message);
        require_text(trace, traces[i]);
    }
}
